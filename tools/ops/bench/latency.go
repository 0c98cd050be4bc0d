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

// The measures of latencyBench.
const (
	bareColdStart = "bare cold start"
	bareRestore   = "bare restore"
	poolHit       = "create, pool hit"
	withPolicy    = "create, pool hit, with a policy"
	lifecycle     = "create, first result, kill"
	poolEmpty     = "create, pool empty"
	trivialCell   = "trivial cell"
)

// latencyBench times creates, cells and kills through the Go client.
type latencyBench struct {
	deployment *deployment
	baseline   baseline
	rounds     int
	taken      samples
}

func newLatencyBench(e environment) benchmark {
	return latencyBench{deployment: e.deployment, baseline: e.baseline, rounds: e.cfg.Samples, taken: samples{}}
}

func (b latencyBench) run(ctx context.Context, report *Report) error {
	for range b.rounds {
		if err := b.round(ctx); err != nil {
			return err
		}
	}
	if err := b.sampleCells(ctx); err != nil {
		return err
	}
	p50 := report.addMeasures(b.taken, "",
		bareColdStart, bareRestore, poolHit, withPolicy, lifecycle, poolEmpty, trivialCell)
	report.addTarget(withPolicy, "p50 <= that without one + 1 ms", "ms", p50[withPolicy], p50[poolHit]+1)
	report.addTarget(lifecycle, "p50 <= 1/10 of a bare cold start", "ms", p50[lifecycle], p50[bareColdStart]/10)
	report.addTarget(poolEmpty, "p50 <= 1.2 x a bare restore", "ms", p50[poolEmpty], p50[bareRestore]*1.2)
	report.addTarget(trivialCell, "p50 <= 2 ms", "ms", p50[trivialCell], 2)
	if b.deployment.runtime == nodepb.Firecracker {
		report.addTarget(poolEmpty, "p50 <= 15 ms", "ms", p50[poolEmpty], 15)
	}
	return nil
}

// round takes one sample of each kind of start.
func (b latencyBench) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	steps := []func(context.Context) error{b.fromPool, b.withPolicy, b.pastPool, b.restoreBare, b.startBare}
	for _, step := range steps {
		if err := b.deployment.awaitPools(ctx); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// createUseAndKill times a create as the named measure, and then runs a cell and kills the sandbox.
func (b latencyBench) createUseAndKill(
	ctx context.Context, name string, opts skerry.CreateOptions,
) (*skerry.Sandbox, error) {
	began := time.Now()
	sandbox, err := b.deployment.client.Create(ctx, opts)
	if err != nil {
		return nil, err
	}
	b.taken.add(name, time.Since(began))
	err = runTrivialCell(ctx, sandbox)
	return sandbox, errors.Join(err, sandbox.Kill(ctx))
}

func (b latencyBench) fromPool(ctx context.Context) error {
	began := time.Now()
	sandbox, err := b.createUseAndKill(ctx, poolHit, b.deployment.options(roundTimeout))
	if err != nil {
		return err
	}
	b.taken.add(lifecycle, time.Since(began))
	if !sandbox.FromPool {
		return errPoolMissed
	}
	return nil
}

// withPolicy asks for an allowlist, a rule whose value has to be sealed, and an identity token.
func (b latencyBench) withPolicy(ctx context.Context) error {
	headers := map[string]string{"X-Key": "literal", "Authorization": "${e2b.identity.tokens.cloud}"}
	opts := b.deployment.options(roundTimeout)
	opts.IAM.Tokens = map[string]api.IAMToken{"cloud": {Audience: "sts.test", TokenType: api.TokenJWTSVID}}
	opts.Network.AllowOut = allowlist()
	opts.Network.Rules = map[string][]api.Rule{siteName: {{Transform: api.Transform{Headers: headers}}}}
	_, err := b.createUseAndKill(ctx, withPolicy, opts)
	return err
}

func (b latencyBench) pastPool(ctx context.Context) error {
	opts := b.deployment.options(roundTimeout)
	opts.BypassPool = true
	_, err := b.createUseAndKill(ctx, poolEmpty, opts)
	return err
}

func (b latencyBench) restoreBare(ctx context.Context) error {
	took, err := b.baseline.lab.Restore(ctx, b.baseline.snapshot, 1, bare.Accepts)
	b.taken.add(bareRestore, took)
	return err
}

func (b latencyBench) startBare(ctx context.Context) error {
	took, err := b.baseline.lab.ColdStart(ctx)
	b.taken.add(bareColdStart, took)
	return err
}

// sampleCells runs cells back to back in one sandbox.
func (b latencyBench) sampleCells(ctx context.Context) (err error) {
	sandbox, err := b.deployment.create(ctx, roundTimeout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	defer func() { err = errors.Join(err, sandbox.Kill(ctx)) }()
	if err := b.deployment.awaitPools(ctx); err != nil {
		return err
	}
	for range b.rounds {
		if err := b.taken.time(trivialCell, func() error { return runTrivialCell(ctx, sandbox) }); err != nil {
			return err
		}
	}
	return nil
}
