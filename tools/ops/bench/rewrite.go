package bench

import (
	"context"
	"fmt"
	"time"
)

// Each of these cells overwrites every page that fillCell has made.
var rewrites = []struct{ order, cell string }{
	{"in order", `pages[:] = pages[0] + 1`},
	{"in random order", `pages[order] = pages[0] + 1`},
}

// rewriteBench times the worst case of copy-on-write: after a fork, both sides overwrite all their memory.
type rewriteBench struct {
	deployment *deployment
	sampler    copySampler
	megabytes  int
	rounds     int
}

func newRewriteBench(e environment) benchmark {
	return rewriteBench{
		deployment: e.deployment,
		sampler:    newCopySampler(e),
		megabytes:  e.cfg.LargeMB,
		rounds:     e.cfg.StateSamples,
	}
}

func (b rewriteBench) run(ctx context.Context, report *Report) error {
	return b.sampler.withLargeSandbox(ctx, b.megabytes, func(sdk sdkProcess) error {
		if err := sdk.do("run", "order = rng.permutation(len(pages))"); err != nil {
			return err
		}
		for _, rewrite := range rewrites {
			name := fmt.Sprintf("rewrite %d MB %s", b.megabytes, rewrite.order)
			if err := b.measure(ctx, sdk, report, name, rewrite.cell); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b rewriteBench) measure(ctx context.Context, sdk sdkProcess, report *Report, name, cell string) error {
	writers := []struct{ name, step string }{
		{name + ": a fork's child", "runInCopies"},
		{name + ": its source", "run"},
		{name + ": the source again", "run"},
	}
	taken := samples{}
	for range b.rounds {
		if err := sdk.do("fork", 1); err != nil {
			return err
		}
		time.Sleep(settle) // a runtime may load the child's memory in the background
		for _, writer := range writers {
			if err := sdk.sample(taken, writer.name, writer.step, cell); err != nil {
				return err
			}
		}
		if err := sdk.do("discard", nil); err != nil {
			return err
		}
		if err := b.deployment.awaitAllPools(ctx); err != nil {
			return err
		}
	}
	for _, writer := range writers {
		report.addMeasures(taken, "", writer.name)
	}
	return nil
}
