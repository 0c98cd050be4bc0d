package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/tools/ops/bench"
)

const (
	pageSize          = 100
	nodesPerPublisher = 250
)

// measureSize times the same calls at a tenth of the size and at all of it.
func (r *region) measureSize(ctx context.Context, s settings) error {
	var all []string
	var small []bench.Measure
	for _, part := range []int{10, 1} {
		nodes, sandboxes := s.nodes/part, s.sandboxes/part
		fmt.Printf(" %d nodes, %d sandboxes\n", nodes, sandboxes)
		if _, err := r.addNodes(ctx, nodes, nodesPerPublisher); err != nil {
			return err
		}
		missing := sandboxes - len(all)
		began := time.Now()
		used := r.meter()
		before := r.largestRSS()
		made, _, err := r.load(ctx, s.inFlight, func(begun int) bool { return begun < missing })
		all = append(all, made...)
		if err != nil {
			return err
		}
		leader, _, _ := used(float64(missing) / 1e6)
		row("filling it", "%.0f a second, %.0f µs of the leader's CPU each",
			float64(missing)/time.Since(began).Seconds(), leader)
		after := r.largestRSS()
		row("a scheduler's resident memory", "%d MB; %d bytes for each new sandbox", after>>20, (after-before)/int64(missing))
		r.measureRest(min(s.duration, 5*time.Second))

		calls, err := r.timeCalls(ctx, &all, min(1000, sandboxes/20))
		if err != nil {
			return err
		}
		for i, m := range calls {
			if small == nil {
				row(m.Name, "p50 %.2f ms, p99 %.2f ms", m.P50, m.P99)
			} else {
				row(m.Name, "p50 %.2f ms, p99 %.2f ms; %.2f x the p50 at a tenth", m.P50, m.P99, m.P50/small[i].P50)
			}
		}
		small = calls
	}
	if err := r.checkRecord(ctx, len(all)); err != nil {
		return err
	}
	leader := r.leader()
	if leader == nil {
		return errors.New("the region has lost its leader by itself")
	}
	// Not waited for, since freeing its memory takes a while.
	began := time.Now()
	if err := leader.cmd.Process.Kill(); err != nil {
		return err
	}
	if _, err := r.place(ctx); err != nil {
		return err
	}
	row("from killing the leader to a placement", "%.2f s", time.Since(began).Seconds())
	return nil
}

func (r *region) largestRSS() (bytes int64) {
	for _, v := range r.voters {
		bytes = max(bytes, bench.Resident(v.cmd.Process.Pid))
	}
	return bytes
}

func (r *region) measureRest(d time.Duration) {
	used := r.meter()
	time.Sleep(d)
	leader, follower, simulation := used(d.Seconds() / 100)
	row("CPU at rest, of one core", "leader %.0f%%, a follower %.0f%%, gateway and nodes %.0f%%",
		leader, follower, simulation)
}

// timeCalls makes them one at a time, about sandboxes that are chosen at random.
func (r *region) timeCalls(ctx context.Context, all *[]string, samples int) (measures []bench.Measure, _ error) {
	var found *schedulerpb.Sandbox
	calls := []struct {
		name string
		call func() error
	}{
		{"a placement", func() error {
			id, err := r.place(ctx)
			*all = append(*all, id)
			return err
		}},
		{"a get", func() (err error) {
			ref := &schedulerpb.Ref{Tenant: tenant, Id: (*all)[rand.N(len(*all))]}
			found, err = regionclient.Call(ctx, r.Region, regionclient.LongTimeouts, ref, schedulerpb.SchedulerClient.Get)
			return err
		}},
		{"a page of 100", func() error {
			req := &schedulerpb.ListRequest{
				Tenant: tenant,
				Limit:  pageSize,
				After:  &schedulerpb.Position{StartedUnixMs: found.StartedUnixMs, Id: found.Id},
			}
			_, err := regionclient.Call(ctx, r.Region, regionclient.LongTimeouts, req, schedulerpb.SchedulerClient.List)
			return err
		}},
	}
	took := make([][]time.Duration, len(calls))
	for range samples {
		for i, c := range calls {
			began := time.Now()
			if err := c.call(); err != nil {
				return nil, err
			}
			took[i] = append(took[i], time.Since(began))
		}
	}
	for i, c := range calls {
		measures = append(measures, bench.Summarise(c.name, took[i]))
	}
	return measures, nil
}
