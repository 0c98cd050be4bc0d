package bench

import (
	"context"
	"errors"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	whileRefilling = "create, pool hit, while it refills"
	// refillBegun is how long the first create of a series takes to set off a refill, at most.
	refillBegun = 80 * time.Millisecond
	// refillGap lies between the other creates.
	refillGap = 25 * time.Millisecond
)

// refillBench times pool hits while it empties the pool faster than the node fills it.
type refillBench struct {
	deployment *deployment
	poolSize   uint32
	creates    int
	taken      samples
}

func newRefillBench(e environment) benchmark {
	return refillBench{
		deployment: e.deployment,
		poolSize:   poolForBurst(e.cfg.Burst),
		creates:    e.cfg.Samples,
		taken:      samples{},
	}
}

func (b refillBench) run(ctx context.Context, report *Report) error {
	err := b.deployment.withPoolSize(ctx, b.poolSize, func() error {
		for len(b.taken[whileRefilling]) < b.creates {
			if err := b.emptyPool(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	m := Summarise(whileRefilling, b.taken[whileRefilling])
	report.Measures = append(report.Measures, m)
	report.addTarget(whileRefilling, "p99 <= 4 x p50", "ms", m.P99, 4*m.P50)
	return nil
}

// emptyPool takes every sandbox of a full pool, and times all the creates but the first.
func (b refillBench) emptyPool(ctx context.Context) (err error) {
	if err := b.deployment.awaitAllPools(ctx); err != nil {
		return err
	}
	made := make([]*skerry.Sandbox, b.poolSize)
	defer func() { err = errors.Join(err, killAll(ctx, made...)) }()
	made[0], err = b.deployment.create(ctx, roundTimeout)
	if err != nil {
		return err
	}
	time.Sleep(refillBegun)
	for i := 1; i < len(made); i++ {
		began := time.Now()
		made[i], err = b.deployment.create(ctx, roundTimeout)
		if err != nil {
			return err
		}
		b.taken.add(whileRefilling, time.Since(began))
		if !made[i].FromPool {
			return errPoolMissed
		}
		time.Sleep(refillGap)
	}
	return nil
}
