package bench

import (
	"context"
	"errors"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	whileRefilling = "create, pool hit, while it refills"
	// refillBegun is when the first of a series has surely set off a refill, and refillGap
	// lies between the others.
	refillBegun = 80 * time.Millisecond
	refillGap   = 25 * time.Millisecond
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
			time.Sleep(refillGap)
			if err == nil && !made[i].FromPool {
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
