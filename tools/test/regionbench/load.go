package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/tools/ops/bench"
)

// place makes the calls that a gateway does for a create.
func (r *region) place(ctx context.Context) (id string, _ error) {
	timeoutMs := time.Hour.Milliseconds()
	req := &schedulerpb.CreateRequest{
		Id:               ids.NewSandbox(regionName),
		Tenant:           tenant,
		TemplateId:       api.TemplateBase,
		TimeoutMs:        timeoutMs,
		KeyId:            "key-of-the-benchmark",
		Lifecycle:        &schedulerpb.Lifecycle{TimeoutMs: timeoutMs},
		LastResort:       true,
		DirectoryVersion: r.directory.Current().Version,
	}
	_, err := regionclient.Call(ctx, r.Region, regionclient.LongTimeouts, req, schedulerpb.SchedulerClient.Create)
	if err != nil {
		return "", fmt.Errorf("a create failed: %w", err)
	}
	r.Confirm(req.Id)
	return req.Id, nil
}

// load keeps creates in flight for as long as more says, which is told how many have begun.
func (r *region) load(
	ctx context.Context, inFlight int, more func(begun int) bool,
) (made []string, took []time.Duration, _ error) {
	group, failed := errgroup.WithContext(ctx)
	var begun atomic.Int64
	each, times := make([][]string, inFlight), make([][]time.Duration, inFlight)
	for i := range inFlight {
		group.Go(func() error {
			for more(int(begun.Add(1)) - 1) {
				began := time.Now()
				id, err := r.place(failed)
				if err != nil {
					return err
				}
				each[i] = append(each[i], id)
				times[i] = append(times[i], time.Since(began))
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	_, err := await(ctx, "all are confirmed", func() bool { return len(r.Confirming()) == 0 })
	return slices.Concat(each...), slices.Concat(times...), err
}

// checkRecord fails unless the region and its nodes both have n sandboxes.
func (r *region) checkRecord(ctx context.Context, n int) error {
	req := &schedulerpb.UsageRequest{Tenant: tenant}
	usage, err := regionclient.Call(ctx, r.Region, regionclient.LongTimeouts, req, schedulerpb.SchedulerClient.GetUsage)
	if err != nil {
		return err
	}
	recorded, onNodes := 0, 0
	for _, u := range usage.Tenants {
		recorded += int(u.Sandboxes)
	}
	for _, node := range r.nodes {
		node.mu.Lock()
		onNodes += len(node.copies)
		node.mu.Unlock()
	}
	if recorded != n || onNodes != n {
		return fmt.Errorf("%d creates succeeded, but the record has %d and the nodes %d", n, recorded, onNodes)
	}
	return nil
}

// cpuTimes returns the leader's so far, the followers' together, and our own.
func (r *region) cpuTimes(leader *voter) (used [3]time.Duration) {
	for _, v := range r.voters {
		if v == leader {
			used[0] = bench.CPUTime(v.cmd.Process.Pid)
		} else {
			used[1] += bench.CPUTime(v.cmd.Process.Pid)
		}
	}
	used[2] = bench.CPUTime(os.Getpid())
	return used
}

// meter returns a function that gives the CPU times since, divided by a number.
func (r *region) meter() func(by float64) (leader, follower, simulation float64) {
	leader := r.leader()
	before := r.cpuTimes(leader)
	return func(by float64) (float64, float64, float64) {
		after := r.cpuTimes(leader)
		used := func(i int) float64 { return (after[i] - before[i]).Seconds() / by }
		return used(0), used(1) / 2, used(2)
	}
}

func (r *region) measureRate(ctx context.Context, s settings) error {
	const nodes, alone = 100, 500
	if _, err := r.addNodes(ctx, nodes, nodes); err != nil {
		return err
	}
	_, took, err := r.load(ctx, 1, func(begun int) bool { return begun < alone })
	if err != nil {
		return err
	}
	m := bench.Summarise("", took)
	row("one at a time", "p50 %.2f ms, p99 %.2f ms", m.P50, m.P99)

	began := time.Now()
	used := r.meter()
	made, took, err := r.load(ctx, s.inFlight, func(int) bool { return time.Since(began) < s.duration })
	if err != nil {
		return err
	}
	m = bench.Summarise("", took)
	row(fmt.Sprint(s.inFlight, " at once"), "%.0f a second, p50 %.1f ms, p99 %.1f ms",
		float64(len(made))/time.Since(began).Seconds(), m.P50, m.P99)
	leader, follower, simulation := used(float64(len(made)) / 1e6)
	row("CPU time for one", "leader %.0f µs, a follower %.0f µs, gateway and nodes %.0f µs", leader, follower, simulation)
	return r.checkRecord(ctx, alone+len(made))
}
