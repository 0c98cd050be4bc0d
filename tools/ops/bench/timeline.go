package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// The measures of timelineBench, beside hostPython.
const (
	cellAlone    = "trivial cells back to back, each"
	cellAsStep   = "the same with a timeline"
	rewind       = "rewind"
	rewindResult = "rewind, first result"
)

const (
	// timelineRounds alternate between the series, so that all of them meet the same load.
	timelineRounds = 10
	// measureWait is more than a region takes to learn the size of a timeline.
	measureWait = 8 * time.Second
)

// timelineBench times steps and rewinds, and finds what a long timeline takes in the store.
type timelineBench struct {
	deployment *deployment
	steps      int
}

func newTimelineBench(e environment) benchmark {
	return timelineBench{deployment: e.deployment, steps: e.cfg.Steps}
}

func (b timelineBench) run(ctx context.Context, report *Report) (err error) {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	plain, err := b.deployment.create(ctx, partTimeout)
	if err != nil {
		return err
	}
	opts := b.deployment.options(partTimeout)
	opts.Metadata = map[string]string{api.MetadataTimeline: "on"}
	recorded, err := b.deployment.client.Create(ctx, opts)
	defer func() {
		err = errors.Join(err, killAll(ctx, plain, recorded))
		if recorded != nil {
			err = errors.Join(err, b.deployment.client.Timeline(recorded.SandboxID).Delete(context.WithoutCancel(ctx)))
		}
	}()
	if err != nil {
		return err
	}
	before, err := b.storedBytes(ctx)
	if err != nil {
		return err
	}

	taken := samples{}
	perRound := max(b.steps/timelineRounds, 2)
	for range timelineRounds {
		if err := b.sampleSteps(ctx, taken, plain, recorded, perRound); err != nil {
			return err
		}
	}
	time.Sleep(measureWait)
	after, err := b.storedBytes(ctx)
	if err != nil {
		return err
	}
	steps := timelineRounds * (perRound + 1)
	if err := b.sampleRewinds(ctx, taken, recorded, uint64(steps)); err != nil {
		return err
	}

	p50 := report.addMeasures(taken, "", hostPython, cellAlone, cellAsStep, rewind, rewindResult)
	added := p50[cellAsStep] - p50[cellAlone]
	report.addTarget("what a step adds to a cell", "p50 <= 3 x "+hostPython, "ms", added, 3*p50[hostPython])
	report.addTarget(rewind, "p50 <= 6 x "+hostPython, "ms", p50[rewind], 6*p50[hostPython])
	report.addFigure("what a step adds, against "+hostPython, "x", added/p50[hostPython])
	report.addFigure("a rewind, against "+hostPython, "x", p50[rewind]/p50[hostPython])
	report.addFigure(fmt.Sprintf("stored bytes of %d steps", steps), "MB", float64(after-before)/1e6)
	return nil
}

// sampleSteps runs cells back to back, so that each waits for the checkpoint of the one before.
func (b timelineBench) sampleSteps(ctx context.Context, taken samples, plain, recorded *skerry.Sandbox, n int) error {
	for _, series := range []struct {
		name    string
		sandbox *skerry.Sandbox
	}{{cellAlone, plain}, {cellAsStep, recorded}} {
		cell := func() error { return runTrivialCell(ctx, series.sandbox) }
		err := errors.Join(sampleHostPython(ctx, taken), cell()) // which has no checkpoint to wait for
		for i := 0; i < n && err == nil; i++ {
			err = taken.time(series.name, cell)
		}
		if err != nil {
			return err
		}
		time.Sleep(settle / 10) // the last checkpoint must not slow the next series
	}
	return nil
}

// sampleRewinds goes back by one step more each time.
func (b timelineBench) sampleRewinds(ctx context.Context, taken samples, sandbox *skerry.Sandbox, last uint64) error {
	for back := range uint64(2 * timelineRounds) {
		time.Sleep(settle / 3) // the node prepares a runtime for the next restore
		began := time.Now()
		err := taken.time(rewind, func() error {
			_, err := b.deployment.client.Timeline(sandbox.SandboxID).Rewind(ctx, last-1-back)
			return err
		})
		if err := errors.Join(err, runTrivialCell(ctx, sandbox)); err != nil {
			return err
		}
		taken.add(rewindResult, time.Since(began))
	}
	return nil
}

// storedBytes adds up what all tenants are charged for.
func (b timelineBench) storedBytes(ctx context.Context) (total int64, _ error) {
	usage, _, err := b.deployment.admin.Usage(ctx, "")
	for _, u := range usage {
		total += int64(u.StoredBytes)
	}
	return total, err
}
