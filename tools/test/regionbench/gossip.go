package main

import (
	"context"
	"slices"
	"time"
)

// measureGossip makes each node a member of its own.
func (r *region) measureGossip(ctx context.Context, s settings) error {
	began := time.Now()
	publishers, err := r.addNodes(ctx, s.members, 1)
	if err != nil {
		return err
	}
	row("until the leader has all ready", "%.1f s, for %d nodes", time.Since(began).Seconds(), s.members)
	allKnow := func() bool {
		return !slices.ContainsFunc(publishers, func(c publisher) bool { return c.Size() != len(publishers)+len(r.voters) })
	}
	if _, err := await(ctx, "each member knows all", allKnow); err != nil {
		return err
	}
	row("until each knows all", "%.1f s", time.Since(began).Seconds())

	r.measureRest(min(s.duration, 5*time.Second))
	looks, wrong := 0, 0
	for began := time.Now(); time.Since(began) < s.duration && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		looks++
		if !allKnow() || r.readyNodes(ctx) != len(publishers) {
			wrong++
		}
	}
	row("a live member was taken for dead", "in %d of %d looks", wrong, looks)

	publishers[0].stop()
	began = time.Now()
	publishers = publishers[1:]
	leaderKnows := func() bool { return r.readyNodes(ctx) == len(publishers) }
	if _, err := await(ctx, "the leader misses a node", leaderKnows); err != nil {
		return err
	}
	row("from a death until the leader knows", "%.1f s", time.Since(began).Seconds())
	if _, err := await(ctx, "each member misses it", allKnow); err != nil {
		return err
	}
	row("until all do", "%.1f s", time.Since(began).Seconds())
	return nil
}
