package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	// rest lets the work that a sample leaves behind finish before the next is timed.
	rest = 100 * time.Millisecond
	// settle does the same for slower work, such as many teardowns.
	settle = 3 * time.Second
	// fillTimeout is long enough for the largest pool of a run, in every region.
	fillTimeout = 2 * time.Minute
)

var errPoolMissed = errors.New("a create missed a pool that was not empty; is something else using this deployment?")

// awaitPools returns once the nearest healthy region's pools are full, so that no refill disturbs the next sample.
func (d *deployment) awaitPools(ctx context.Context) error { return d.awaitFull(ctx, nearestNodes) }

// awaitAllPools is awaitPools for every region, since the regions may share this host.
func (d *deployment) awaitAllPools(ctx context.Context) error {
	err := d.awaitFull(ctx, allNodes)
	time.Sleep(4 * rest) // for teardowns, and each template's prestarted runtimes
	return err
}

func (d *deployment) awaitFull(ctx context.Context, pick func([]api.RegionStatus) []api.NodeStatus) error {
	deadline := time.Now().Add(fillTimeout)
	for {
		regions, err := d.admin.Status(ctx)
		if err != nil {
			return fmt.Errorf("waiting for full pools: %w", err)
		}
		time.Sleep(rest)
		if err := checkFull(pick(regions), d.template); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func checkFull(nodes []api.NodeStatus, t api.Template) error {
	if len(nodes) == 0 {
		return errors.New("no healthy region has a node")
	}
	i := slices.IndexFunc(nodes, func(node api.NodeStatus) bool { return node.Warm[t.ID] < t.PoolSize })
	if i < 0 {
		return nil
	}
	node := nodes[i]
	return fmt.Errorf("the pool of %s stays at %d of %d on %s, which has %d sandboxes and %d MB to give; "+
		"a full node empties its pools", t.ID, node.Warm[t.ID], t.PoolSize, node.Name, node.Sandboxes, node.FreeMemoryMB)
}

// poolForBurst returns the size of the pool that a burst of creates meets.
func poolForBurst(burst int) uint32 { return uint32(max(2, burst/10)) }

// withPoolSize changes the template's pool for as long as fn takes.
func (d *deployment) withPoolSize(ctx context.Context, size uint32, fn func() error) (err error) {
	original := d.template
	defer func() {
		d.template = original
		_, undoErr := d.admin.PutTemplate(context.WithoutCancel(ctx), original)
		err = errors.Join(err, undoErr)
	}()
	d.template.PoolSize = size
	if _, err := d.admin.PutTemplate(ctx, d.template); err != nil {
		return err
	}
	return fn()
}
