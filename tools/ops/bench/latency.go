package bench

import (
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/bare"
)

// The measures.
const (
	bareColdStart = "bare cold start"
	bareRestore   = "bare restore"
	poolHit       = "create, pool hit"
	withPolicy    = "create, pool hit, with a policy"
	lifecycle     = "create, first result, kill"
	poolEmpty     = "create, pool empty"
	trivialCell   = "trivial cell"
)

var errMissed = errors.New("a create missed a pool that was not empty; is something else using this deployment?")

type latencyRun struct {
	*run
	samples
}

func (r *run) measureLatency(ctx context.Context) error {
	l := latencyRun{r, samples{}}
	for range r.Samples {
		if err := l.round(ctx); err != nil {
			return err
		}
	}
	if err := l.cells(ctx); err != nil {
		return err
	}
	p50 := r.addMeasures(l.samples, "", bareColdStart, bareRestore, poolHit, withPolicy, lifecycle, poolEmpty, trivialCell)
	r.addTarget(poolHit, "p50 <= 1/100 of a bare cold start", "ms", p50[poolHit], p50[bareColdStart]/100)
	r.addTarget(withPolicy, "p50 <= that without one + 1 ms", "ms", p50[withPolicy], p50[poolHit]+1)
	r.addTarget(lifecycle, "p50 <= 1/10 of a bare cold start", "ms", p50[lifecycle], p50[bareColdStart]/10)
	r.addTarget(poolEmpty, "p50 <= 1.2 x a bare restore", "ms", p50[poolEmpty], p50[bareRestore]*1.2)
	r.addTarget(trivialCell, "p50 <= 2 ms", "ms", p50[trivialCell], 2)
	if r.Runtime == nodepb.Firecracker {
		r.addTarget(poolEmpty, "p50 <= 15 ms", "ms", p50[poolEmpty], 15)
	}
	return nil
}

func (r latencyRun) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	for _, step := range []func(context.Context) error{r.fromPool, r.withPolicy, r.pastPool, r.restoreBare, r.startBare} {
		if err := r.awaitCalm(ctx); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r latencyRun) fromPool(ctx context.Context) error {
	began := time.Now()
	sandbox, err := r.create(ctx, false)
	if err != nil {
		return err
	}
	r.add(poolHit, time.Since(began))
	err = errors.Join(cell(ctx, sandbox), sandbox.Kill(ctx))
	r.add(lifecycle, time.Since(began))
	if err == nil && !sandbox.FromPool {
		err = errMissed
	}
	return err
}

// withPolicy has an allowlist, a rule whose value has to be sealed, and an identity token.
func (r latencyRun) withPolicy(ctx context.Context) error {
	opts := skerry.CreateOptions{Template: r.template.ID, Timeout: roundTimeout}
	opts.IAM.Tokens = map[string]api.IAMToken{"cloud": {Audience: "sts.test", TokenType: api.TokenJWTSVID}}
	opts.Network.AllowOut, opts.Network.Rules = allowlist(), map[string][]api.Rule{
		siteName: {{Transform: api.Transform{Headers: map[string]string{"X-Key": "literal", "Authorization": "${e2b.identity.tokens.cloud}"}}}},
	}
	began := time.Now()
	sandbox, err := r.Client.Create(ctx, opts)
	if err != nil {
		return err
	}
	r.add(withPolicy, time.Since(began))
	return errors.Join(cell(ctx, sandbox), sandbox.Kill(ctx))
}

func (r latencyRun) pastPool(ctx context.Context) error {
	began := time.Now()
	sandbox, err := r.create(ctx, true)
	if err != nil {
		return err
	}
	r.add(poolEmpty, time.Since(began))
	return errors.Join(cell(ctx, sandbox), sandbox.Kill(ctx))
}

func (r latencyRun) restoreBare(ctx context.Context) error {
	took, err := r.Lab.Restore(ctx, r.snapshot, 1, bare.Accepts)
	r.add(bareRestore, took)
	return err
}

func (r latencyRun) startBare(ctx context.Context) error {
	took, err := r.Lab.ColdStart(ctx)
	r.add(bareColdStart, took)
	return err
}

func (r latencyRun) cells(ctx context.Context) error {
	sandbox, err := r.create(ctx, false)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	err = r.awaitCalm(ctx)
	for i := 0; i < r.Samples && err == nil; i++ {
		began := time.Now()
		err = cell(ctx, sandbox)
		r.add(trivialCell, time.Since(began))
	}
	return errors.Join(err, sandbox.Kill(ctx))
}
