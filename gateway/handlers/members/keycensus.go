package members

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
)

// A keyCensus asks every scheduler which keys it and its nodes have.
type keyCensus struct {
	directory func() *directorypb.Directory
	client    *http.Client
}

// A keyCount names the members that lack a version of the keyring, by why.
type keyCount struct{ tooOld, slow, silent []string }

// await returns the members that still lack a version. It waits only for those that answer.
func (k keyCensus) await(ctx context.Context, version uint64) []string {
	began := time.Now()
	for {
		count := k.take(ctx, version)
		waited := time.Since(began)
		isDone := len(count.slow) == 0 && waited > stepGrace
		if isDone || waited > stepTimeout || ctx.Err() != nil {
			behind := append([]string{}, slices.Concat(count.slow, count.silent)...)
			slices.Sort(behind)
			return behind
		}
		time.Sleep(stepPoll)
	}
}

func (k keyCensus) take(ctx context.Context, version uint64) (count keyCount) {
	ctx, cancel := context.WithTimeout(ctx, readinessTimeout)
	defer cancel()
	var mu sync.Mutex
	var asking sync.WaitGroup
	nodes := nodeKeys{}
	d := k.directory()
	for _, region := range d.Regions {
		for _, member := range region.Schedulers {
			if d.Removed(string(identity.Scheduler), region.Name, member.Name) {
				continue
			}
			asking.Go(func() {
				scheduler := schedulerpb.NewFitnessClient(k.client, "https://"+member.Address)
				reply, err := scheduler.GetFitness(ctx, &schedulerpb.ReadinessRequest{WithKeys: true})
				status := reply.GetKeys()
				answers := err == nil
				mu.Lock()
				defer mu.Unlock()
				count.add(member.Name, answers && status == nil, answers, answers && status.GetVersion() >= version)
				nodes.merge(d, region.Name, status.GetNodes())
			})
		}
	}
	asking.Wait()
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		node := nodes[name]
		count.add(name, node.TooOld, node.Reachable, node.Version >= version)
	}
	return count
}

// nodeKeys has the best that any scheduler has heard of each node, by its name.
type nodeKeys map[string]*schedulerpb.KeyStatus_Node

func (best nodeKeys) merge(d *directorypb.Directory, region string, heard []*schedulerpb.KeyStatus_Node) {
	for _, node := range heard {
		known := best[node.Name]
		isBetter := !known.GetReachable() || node.Reachable && node.Version > known.Version
		if isBetter && !d.Removed(string(identity.Node), region, node.Name) {
			best[node.Name] = node
		}
	}
}

func (c *keyCount) add(name string, isTooOld, answers, hasKeys bool) {
	switch {
	case isTooOld:
		c.tooOld = append(c.tooOld, name)
	case hasKeys:
	case answers:
		c.slow = append(c.slow, name)
	default:
		c.silent = append(c.silent, name)
	}
}
