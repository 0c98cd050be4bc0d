package bench

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	sdkBypass = "JS SDK: create past the pool, first result"
	sdkFork   = "JS SDK: fork(5) while idle, first results"

	copySamples = 15
	burstRounds = 3
	// pythonSamples go with each sample of a copy, since one alone is noisy.
	pythonSamples = 3
)

// Cells for a sandbox that holds much memory, in rows of one page. Its bytes are
// random, so that neither compression nor sharing can hide any of them.
const (
	fillCell = `import numpy
rng = numpy.random.default_rng()
pages = rng.integers(2**64, size=(%d * 256, 512), dtype="uint64")
total = pages.sum()`
	readCell   = `assert pages.sum() == total`
	changeCell = `at = rng.integers(len(pages) - 255); pages[at : at + 256] += 1`
)

// A copyRun times copies through the JS SDK, in turn with the host's Python.
type copyRun struct {
	*run
	sdk   sdkProcess
	taken samples
}

func (r *run) withCopyRun(ctx context.Context, fn func(copyRun) error) error {
	return r.withSDK(ctx, func(sdk sdkProcess) error {
		// Node.js loads and compiles the SDK in these.
		for range min(sdkWarmUp, r.Samples) {
			if err := sdk.do("lifecycle", nil); err != nil {
				return err
			}
		}
		return fn(copyRun{r, sdk, samples{}})
	})
}

// sample times a step on a calm host, and then kills the copies that it has made.
func (c copyRun) sample(ctx context.Context, name, step string, argument any) error {
	if err := c.awaitAllCalm(ctx); err != nil {
		return err
	}
	for range pythonSamples {
		if err := c.taken.time(hostPython, exec.CommandContext(ctx, python, "-c", "print(1)").Run); err != nil {
			return err
		}
	}
	took, err := c.sdk.take(step, argument)
	if err != nil {
		return err
	}
	c.taken.add(name, took)
	return c.sdk.do("discard", nil)
}

// A multiple limits a measure's median, in medians of the host's Python.
type multiple struct {
	name  string
	limit float64
}

func (c copyRun) addMultiples(part string, multiples ...multiple) {
	unit := c.addMeasures(c.taken, " ("+part+")", hostPython)[hostPython]
	for _, m := range multiples {
		p50 := c.addMeasures(c.taken, "", m.name)[m.name]
		c.addTarget(m.name, fmt.Sprintf("p50 <= %g x the host's Python", m.limit), "x", p50/unit, m.limit)
	}
}

// measureCopies times copies of a sandbox that holds nothing of its own.
func (r *run) measureCopies(ctx context.Context) error {
	return r.withCopyRun(ctx, func(c copyRun) error {
		if err := errors.Join(c.sdk.do("open", nil), c.sdk.do("cell", nil)); err != nil {
			return err
		}
		for range min(copySamples, r.Samples) {
			if err := c.sample(ctx, sdkBypass, "bypass", nil); err != nil {
				return err
			}
			if err := c.sample(ctx, sdkFork, "fork", children); err != nil {
				return err
			}
		}
		c.addMultiples("copies", multiple{sdkBypass, 4}, multiple{sdkFork, 12})
		return nil
	})
}

func (r *run) measureBurst(ctx context.Context) error {
	return r.withPool(ctx, func() error {
		name := fmt.Sprintf("JS SDK: %d creates at once on a pool of %d, first results", r.Burst, r.template.PoolSize)
		return r.withCopyRun(ctx, func(c copyRun) error {
			for range min(burstRounds, r.Samples) {
				if err := c.sample(ctx, name, "create", r.Burst); err != nil {
					return err
				}
				time.Sleep(settle) // for the teardowns
			}
			c.addMultiples("burst", multiple{name, 220})
			return nil
		})
	})
}

// measureLargeCopies measures copies of a sandbox that holds LargeMB.
func (r *run) measureLargeCopies(ctx context.Context) error {
	fork := fmt.Sprintf("JS SDK: fork(5) of %d MB again after 1 MB changed, first results", r.LargeMB)
	snapshot := fmt.Sprintf("JS SDK: snapshot of %d MB again after 1 MB changed", r.LargeMB)
	return r.withCopyRun(ctx, func(c copyRun) error {
		if err := c.openLarge(); err != nil {
			return err
		}
		if err := c.measureSharing(ctx); err != nil {
			return err
		}
		if err := c.sampleChanged(ctx, fork, "fork", children); err != nil {
			return err
		}
		// The store has none of it yet.
		first, err := c.sdk.take("snapshot", nil)
		if err != nil {
			return err
		}
		c.addFigure(fmt.Sprintf("JS SDK: the first snapshot of %d MB", r.LargeMB), "ms", float64(first.Milliseconds()))
		if err := c.sampleChanged(ctx, snapshot, "snapshot", nil); err != nil {
			return err
		}
		c.addMultiples("copies-large", multiple{fork, 20}, multiple{snapshot, 8})
		return nil
	})
}

func (c copyRun) openLarge() error {
	return errors.Join(c.sdk.do("open", nil), c.sdk.do("run", fmt.Sprintf(fillCell, c.LargeMB)))
}

// sampleChanged samples a step, each time after 1 MB has changed.
func (c copyRun) sampleChanged(ctx context.Context, name, step string, argument any) error {
	for range c.StateSamples {
		if err := c.sdk.do("run", changeCell); err != nil {
			return err
		}
		if err := c.sample(ctx, name, step, argument); err != nil {
			return err
		}
	}
	return nil
}

// measureSharing takes the first fork. The source reads its memory too, so that
// its pages count wherever the fork has left them.
func (c copyRun) measureSharing(ctx context.Context) error {
	before, err := c.settledMemoryMB(ctx)
	if err != nil {
		return err
	}
	first, err := c.sdk.take("fork", children)
	if err != nil {
		return err
	}
	if err := errors.Join(c.sdk.do("runInCopies", readCell), c.sdk.do("run", readCell)); err != nil {
		return err
	}
	after, err := c.settledMemoryMB(ctx)
	if err != nil {
		return err
	}
	c.addTarget(fmt.Sprintf("host memory that 5 copies of %d MB add, having read it", c.LargeMB), "<= 400 MB", "MB", after-before, 400)
	c.addFigure(fmt.Sprintf("JS SDK: the first fork(5) of %d MB, first results", c.LargeMB), "ms", float64(first.Milliseconds()))
	return c.sdk.do("discard", nil)
}

// measureIdleCopies measures what each of many sandboxes adds to the host, after its first result.
func (r *run) measureIdleCopies(ctx context.Context) (err error) {
	before, err := r.settledMemoryMB(ctx)
	if err != nil {
		return err
	}
	availableBefore := availableMB()
	idle := make([]*skerry.Sandbox, r.IdleCopies)
	defer func() { err = errors.Join(err, killAll(ctx, idle)) }()
	if err := r.createAll(ctx, idle, runtime.NumCPU()+1, skerry.CreateOptions{Template: r.template.ID}); err != nil {
		return err
	}
	if err := inEach(idle, func(sandbox *skerry.Sandbox) error { return cell(ctx, sandbox) }); err != nil {
		return err
	}
	time.Sleep(idleAfter)
	after, err := r.settledMemoryMB(ctx)
	if err != nil {
		return err
	}
	name, n := fmt.Sprintf("an idle %s, as one of %d", r.template.ID, len(idle)), float64(len(idle))
	r.addTarget(name, "host memory <= 30 MB", "MB", (after-before)/n, 30)
	r.addFigure(name+": the fall in MemAvailable", "MB", (availableBefore-availableMB())/n)
	return nil
}
