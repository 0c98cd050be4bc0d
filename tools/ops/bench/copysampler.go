package bench

import (
	"context"
	"fmt"
)

const (
	// children is how many sandboxes a fork makes.
	children = 5
	// pythonSamples go with each sample of a copy, since one alone is noisy.
	pythonSamples = 3
)

// Cells for a sandbox that uses much memory, in rows of one page. Its bytes are
// random, so that neither compression nor sharing can hide any of them.
const (
	fillCell = `import numpy
rng = numpy.random.default_rng()
pages = rng.integers(2**64, size=(%d * 256, 512), dtype="uint64")
total = pages.sum()`
	readCell   = `assert pages.sum() == total`
	changeCell = `at = rng.integers(len(pages) - 255); pages[at : at + 256] += 1`
)

// A copySampler times steps of the JS SDK that copy sandboxes, in turn with the host's Python.
type copySampler struct {
	deployment *deployment
	sdk        jsSDK
	warmUp     int // rounds
	taken      samples
}

func newCopySampler(e environment) copySampler {
	return copySampler{deployment: e.deployment, sdk: e.sdk, warmUp: min(sdkWarmUp, e.cfg.Samples), taken: samples{}}
}

// withSDK starts the SDK, warms it up, and keeps it for as long as fn takes.
func (s copySampler) withSDK(ctx context.Context, fn func(sdkProcess) error) error {
	return s.sdk.with(ctx, func(sdk sdkProcess) error {
		for range s.warmUp {
			if err := sdk.do("lifecycle", nil); err != nil {
				return err
			}
		}
		return fn(sdk)
	})
}

// withLargeSandbox is withSDK, with a sandbox open that uses so much memory.
func (s copySampler) withLargeSandbox(ctx context.Context, megabytes int, fn func(sdkProcess) error) error {
	return s.withSDK(ctx, func(sdk sdkProcess) error {
		if err := sdk.do("open", nil); err != nil {
			return err
		}
		if err := sdk.do("run", fmt.Sprintf(fillCell, megabytes)); err != nil {
			return err
		}
		return fn(sdk)
	})
}

// sample times a step once the pools are full, and then kills the copies that the step has made.
func (s copySampler) sample(ctx context.Context, sdk sdkProcess, name, step string, argument any) error {
	if err := s.deployment.awaitAllPools(ctx); err != nil {
		return err
	}
	for range pythonSamples {
		if err := sampleHostPython(ctx, s.taken); err != nil {
			return err
		}
	}
	if err := sdk.sample(s.taken, name, step, argument); err != nil {
		return err
	}
	return sdk.do("discard", nil)
}

// A multiple limits a measure's median, in medians of the host's Python.
type multiple struct {
	name  string
	limit float64
}

func (s copySampler) addMultiples(report *Report, part string, multiples ...multiple) {
	unit := report.addMeasures(s.taken, " ("+part+")", hostPython)[hostPython]
	for _, m := range multiples {
		p50 := report.addMeasures(s.taken, "", m.name)[m.name]
		report.addTarget(m.name, fmt.Sprintf("p50 <= %g x the host's Python", m.limit), "x", p50/unit, m.limit)
	}
}
