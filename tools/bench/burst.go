package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/bare"
)

const (
	whileRefilling = "create, pool hit, while it refills"
	// refillBegun is when the first of a series has surely set off a refill, and refillGap
	// lies between the others.
	refillBegun = 80 * time.Millisecond
	refillGap   = 25 * time.Millisecond
	burstRounds = 3
)

// withPool gives the template a pool of a tenth of the burst, for as long as fn takes.
func (r *run) withPool(ctx context.Context, fn func() error) error {
	was := r.template
	r.template.PoolSize = uint32(max(2, r.Burst/10))
	_, err := r.Admin.PutTemplate(ctx, r.template)
	if err == nil {
		err = fn()
	}
	r.template = was
	_, undoErr := r.Admin.PutTemplate(context.WithoutCancel(ctx), was)
	return errors.Join(err, undoErr)
}

func killAll(ctx context.Context, sandboxes []*skerry.Sandbox) (err error) {
	for _, sandbox := range sandboxes {
		if sandbox != nil {
			err = errors.Join(err, sandbox.Kill(context.WithoutCancel(ctx)))
		}
	}
	return err
}

// measureRefill empties the pool faster than it fills.
func (r *run) measureRefill(ctx context.Context) error {
	taken := samples{}
	series := func() (err error) {
		made := make([]*skerry.Sandbox, r.template.PoolSize)
		if err = r.awaitAllCalm(ctx); err == nil {
			made[0], err = r.create(ctx, false)
			time.Sleep(refillBegun)
		}
		for i := 1; i < len(made) && err == nil; i++ {
			err = taken.time(whileRefilling, func() (err error) { made[i], err = r.create(ctx, false); return err })
			if time.Sleep(refillGap); err == nil && !made[i].FromPool {
				err = errMissed
			}
		}
		return errors.Join(err, killAll(ctx, made))
	}
	if err := r.withPool(ctx, func() (err error) {
		for len(taken[whileRefilling]) < r.Samples && err == nil {
			err = series()
		}
		return err
	}); err != nil {
		return err
	}
	m := Summarise(whileRefilling, taken[whileRefilling])
	r.Measures = append(r.Measures, m)
	r.addTarget(whileRefilling, "p99 <= 4 x p50", "ms", m.P99, 4*m.P50)
	return nil
}

func (r *run) measureBurst(ctx context.Context) error {
	taken := samples{}
	var ours, theirs string
	err := r.withPool(ctx, func() error {
		misses := r.Burst - int(r.template.PoolSize)
		ours, theirs = fmt.Sprintf("%d creates at once, pool of %d", r.Burst, r.template.PoolSize), fmt.Sprintf("%d bare restores", misses)
		for range min(burstRounds, r.Samples) {
			if err := r.awaitAllCalm(ctx); err != nil {
				return err
			}
			took, err := r.Lab.RestoreInTurn(ctx, r.snapshot, misses, runtime.NumCPU()+1, bare.Accepts)
			if taken.add(theirs, took); err != nil {
				return err
			} else if err := r.awaitAllCalm(ctx); err != nil {
				return err
			}
			made := make([]*skerry.Sandbox, r.Burst)
			err = taken.time(ours, func() error { return r.createAll(ctx, made, len(made), r.template.ID) })
			if err := errors.Join(err, killAll(ctx, made)); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	p50 := r.addMeasures(taken, "", theirs, ours)
	r.addTarget(ours, "none fails; p50 <= 1.2 x the bare restores", "ms", p50[ours], 1.2*p50[theirs])
	return nil
}

// createAll fills a slice, and fails unless all are in one region.
func (r *run) createAll(ctx context.Context, into []*skerry.Sandbox, atOnce int, template string) error {
	var creates errgroup.Group
	creates.SetLimit(atOnce)
	var first sync.Once
	var region string
	for i := range into {
		creates.Go(func() (err error) {
			if into[i], err = r.Client.Create(ctx, skerry.CreateOptions{Template: template, Timeout: stateTimeout}); err != nil {
				return err
			} else if first.Do(func() { region = into[i].Region }); into[i].Region != region {
				return fmt.Errorf("sandboxes went to both %s and %s", region, into[i].Region)
			}
			return nil
		})
	}
	return creates.Wait()
}
