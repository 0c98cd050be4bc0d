package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	copySamples = 15
	burstRounds = 3
)

// copiesBench times copies of a sandbox that has no data of its own.
type copiesBench struct {
	sampler copySampler
	rounds  int
}

func newCopiesBench(e environment) benchmark {
	return copiesBench{sampler: newCopySampler(e), rounds: min(copySamples, e.cfg.Samples)}
}

func (b copiesBench) run(ctx context.Context, report *Report) error {
	const (
		bypass = "JS SDK: create past the pool, first result"
		fork   = "JS SDK: fork(5) while idle, first results"
	)
	return b.sampler.withSDK(ctx, func(sdk sdkProcess) error {
		if err := sdk.do("open", nil); err != nil {
			return err
		}
		if err := sdk.do("cell", nil); err != nil {
			return err
		}
		for range b.rounds {
			if err := b.sampler.sample(ctx, sdk, bypass, "bypass", nil); err != nil {
				return err
			}
			if err := b.sampler.sample(ctx, sdk, fork, "fork", children); err != nil {
				return err
			}
		}
		b.sampler.addMultiples(report, "copies", multiple{bypass, 4}, multiple{fork, 12})
		return nil
	})
}

// burstBench times many more creates at once than the pool has sandboxes.
type burstBench struct {
	deployment *deployment
	sampler    copySampler
	creates    int
	rounds     int
}

func newBurstBench(e environment) benchmark {
	return burstBench{
		deployment: e.deployment,
		sampler:    newCopySampler(e),
		creates:    e.cfg.Burst,
		rounds:     min(burstRounds, e.cfg.Samples),
	}
}

func (b burstBench) run(ctx context.Context, report *Report) error {
	poolSize := poolForBurst(b.creates)
	name := fmt.Sprintf("JS SDK: %d creates at once on a pool of %d, first results", b.creates, poolSize)
	bursts := func(sdk sdkProcess) error {
		for range b.rounds {
			if err := b.sampler.sample(ctx, sdk, name, "create", b.creates); err != nil {
				return err
			}
			time.Sleep(settle) // for the teardowns
		}
		b.sampler.addMultiples(report, "burst", multiple{name, 220})
		return nil
	}
	return b.deployment.withPoolSize(ctx, poolSize, func() error { return b.sampler.withSDK(ctx, bursts) })
}

// largeCopiesBench measures forks and snapshots of a sandbox that uses much memory.
type largeCopiesBench struct {
	deployment *deployment
	world      world
	sampler    copySampler
	megabytes  int
	rounds     int
}

func newLargeCopiesBench(e environment) benchmark {
	return largeCopiesBench{
		deployment: e.deployment,
		world:      e.world,
		sampler:    newCopySampler(e),
		megabytes:  e.cfg.LargeMB,
		rounds:     e.cfg.StateSamples,
	}
}

func (b largeCopiesBench) run(ctx context.Context, report *Report) error {
	fork := fmt.Sprintf("JS SDK: fork(5) of %d MB again after 1 MB changed, first results", b.megabytes)
	snapshot := fmt.Sprintf("JS SDK: snapshot of %d MB again after 1 MB changed", b.megabytes)
	return b.sampler.withLargeSandbox(ctx, b.megabytes, func(sdk sdkProcess) error {
		if err := b.measureFirstFork(ctx, sdk, report); err != nil {
			return err
		}
		if err := b.sampleChanged(ctx, sdk, fork, "fork", children); err != nil {
			return err
		}
		// The store has none of the sandbox's memory yet.
		first, err := sdk.time("snapshot", nil)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("JS SDK: the first snapshot of %d MB", b.megabytes)
		report.addFigure(name, "ms", float64(first.Milliseconds()))
		if err := b.sampleChanged(ctx, sdk, snapshot, "snapshot", nil); err != nil {
			return err
		}
		b.sampler.addMultiples(report, "copies-large", multiple{fork, 20}, multiple{snapshot, 8})
		return nil
	})
}

// sampleChanged samples a step, each time after 1 MB has changed.
func (b largeCopiesBench) sampleChanged(ctx context.Context, sdk sdkProcess, name, step string, argument any) error {
	for range b.rounds {
		if err := sdk.do("run", changeCell); err != nil {
			return err
		}
		if err := b.sampler.sample(ctx, sdk, name, step, argument); err != nil {
			return err
		}
	}
	return nil
}

// measureFirstFork also measures how much memory the children share. The source reads its memory too, so that
// its pages count wherever the fork has left them.
func (b largeCopiesBench) measureFirstFork(ctx context.Context, sdk sdkProcess, report *Report) error {
	before, err := b.world.settledMemoryMB(ctx, b.deployment)
	if err != nil {
		return err
	}
	took, err := sdk.time("fork", children)
	if err != nil {
		return err
	}
	for _, step := range []string{"runInCopies", "run"} {
		if err := sdk.do(step, readCell); err != nil {
			return err
		}
	}
	after, err := b.world.settledMemoryMB(ctx, b.deployment)
	if err != nil {
		return err
	}
	memory := fmt.Sprintf("host memory that 5 copies of %d MB add, having read it", b.megabytes)
	report.addTarget(memory, "<= 400 MB", "MB", after-before, 400)
	fork := fmt.Sprintf("JS SDK: the first fork(5) of %d MB, first results", b.megabytes)
	report.addFigure(fork, "ms", float64(took.Milliseconds()))
	return sdk.do("discard", nil)
}

// idleCopiesBench measures the memory that each of many sandboxes adds to the host, after its first result.
type idleCopiesBench struct {
	deployment *deployment
	world      world
	sandboxes  int
}

func newIdleCopiesBench(e environment) benchmark {
	return idleCopiesBench{deployment: e.deployment, world: e.world, sandboxes: e.cfg.IdleCopies}
}

func (b idleCopiesBench) run(ctx context.Context, report *Report) (err error) {
	before, err := b.world.settledMemoryMB(ctx, b.deployment)
	if err != nil {
		return err
	}
	availableBefore := availableMB()
	idle := make([]*skerry.Sandbox, b.sandboxes)
	defer func() { err = errors.Join(err, killAll(ctx, idle...)) }()
	if err := b.deployment.createAll(ctx, idle, runtime.NumCPU()+1, b.deployment.options(partTimeout)); err != nil {
		return err
	}
	if err := runTrivialCells(ctx, idle); err != nil {
		return err
	}
	time.Sleep(idleAfter)
	after, err := b.world.settledMemoryMB(ctx, b.deployment)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("an idle %s, as one of %d", b.deployment.template.ID, b.sandboxes)
	n := float64(b.sandboxes)
	report.addTarget(name, "host memory <= 30 MB", "MB", (after-before)/n, 30)
	report.addFigure(name+": the fall in MemAvailable", "MB", (availableBefore-availableMB())/n)
	return nil
}
