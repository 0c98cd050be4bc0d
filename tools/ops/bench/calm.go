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
	// fillTimeout is long enough for the largest pool of a run, in every region.
	fillTimeout = 2 * time.Minute
)

// awaitCalm returns once the nearest healthy region's pools are full.
func (r *run) awaitCalm(ctx context.Context) error { return r.awaitFull(ctx, nearestNodes) }

// awaitAllCalm is awaitCalm for every region, since they may share this host.
func (r *run) awaitAllCalm(ctx context.Context) error {
	err := r.awaitFull(ctx, func(regions []api.RegionStatus) (nodes []api.NodeStatus) {
		for i := range regions {
			nodes = append(nodes, nearestNodes(regions[i:i+1])...)
		}
		return nodes
	})
	time.Sleep(4 * rest) // for teardowns, and each template's shell
	return err
}

func (r *run) awaitFull(ctx context.Context, among func([]api.RegionStatus) []api.NodeStatus) error {
	for giveUp := time.Now().Add(fillTimeout); ; {
		regions, err := r.Admin.Status(ctx)
		if err != nil {
			return fmt.Errorf("waiting for full pools: %w", err)
		}
		time.Sleep(rest)
		if err := checkFull(among(regions), r.template); err == nil || time.Now().After(giveUp) {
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
	return fmt.Errorf("the pool of %s stays at %d of %d on %s, which has %d sandboxes and %d MB to give; a full node empties its pools",
		t.ID, nodes[i].Warm[t.ID], t.PoolSize, nodes[i].Name, nodes[i].Sandboxes, nodes[i].FreeMemoryMB)
}
