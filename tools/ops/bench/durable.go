package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

const (
	idleInterval = time.Second
	busyInterval = 10 * time.Second

	// A busy sandbox runs this once a second. It rewrites 1 MB of its 16, and a file of 64 KB.
	busyCell = `import os, random
held = globals().get("held") or [bytearray(1 << 20) for _ in range(16)]
random.choice(held)[:] = os.urandom(1 << 20)
with open("busy", "wb") as file: file.write(os.urandom(1 << 16))`
)

// durableBench measures the CPU that idle durable sandboxes cost, and whether the checkpoints of busy ones keep up.
type durableBench struct {
	deployment *deployment
	world      world
	idle, busy int           // sandboxes
	window     time.Duration // for which each kind is watched
}

func newDurableBench(e environment) benchmark {
	return durableBench{
		deployment: e.deployment,
		world:      e.world,
		idle:       e.cfg.IdleDurable,
		busy:       e.cfg.BusyDurable,
		window:     e.cfg.DurableFor,
	}
}

func (b durableBench) run(ctx context.Context, report *Report) error {
	if err := b.deployment.awaitAllPools(ctx); err != nil {
		return err
	}
	atRest, err := b.world.coreShare(ctx, b.window/4)
	if err != nil {
		return err
	}
	report.addFigure("the deployment's share of a core, with only its pools", "%", atRest)
	if err := b.measureIdle(ctx, report); err != nil {
		return err
	}
	return b.measureBusy(ctx, report)
}

// start fills a slice with durable sandboxes that have each run a cell. The caller kills them, also after an error.
func (b durableBench) start(ctx context.Context, into []*skerry.Sandbox, interval time.Duration) error {
	opts := b.deployment.options(partTimeout)
	opts.Metadata = map[string]string{api.MetadataDurable: interval.String()}
	if err := b.deployment.createAll(ctx, into, runtime.NumCPU(), opts); err != nil {
		return err
	}
	if err := runTrivialCells(ctx, into); err != nil {
		return err
	}
	return b.deployment.awaitAllPools(ctx)
}

func (b durableBench) measureIdle(ctx context.Context, report *Report) (err error) {
	sandboxes := make([]*skerry.Sandbox, b.idle)
	defer func() { err = errors.Join(err, killAll(ctx, sandboxes...)) }()
	if err := b.start(ctx, sandboxes, idleInterval); err != nil {
		return err
	}
	time.Sleep(idleAfter)
	share, err := b.world.coreShare(ctx, b.window)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%d idle durable sandboxes, at %s", b.idle, idleInterval)
	report.addTarget(name, "the whole deployment <= 20% of a core", "%", share, 20)
	return nil
}

func (b durableBench) measureBusy(ctx context.Context, report *Report) (err error) {
	sandboxes := make([]*skerry.Sandbox, b.busy)
	defer func() { err = errors.Join(err, killAll(ctx, sandboxes...)) }()
	if err := b.start(ctx, sandboxes, busyInterval); err != nil {
		return err
	}
	var work errgroup.Group
	ages := make([]float64, len(sandboxes))
	for i, sandbox := range sandboxes {
		work.Go(func() (err error) {
			ages[i], err = b.keepBusy(ctx, sandbox)
			return err
		})
	}
	share, err := b.world.coreShare(ctx, b.window)
	if err := errors.Join(err, work.Wait()); err != nil {
		return err
	}
	name := fmt.Sprintf("%d busy durable sandboxes, at %s", b.busy, busyInterval)
	// A checkpoint is as old as the interval when the next one begins.
	limit := 1.2 * busyInterval.Seconds()
	report.addTarget(name, "no safe checkpoint is older than 1.2 x that", "s", slices.Max(ages), limit)
	report.addFigure(name+": the deployment's share of a core", "%", share)
	return nil
}

// keepBusy returns the greatest age of the sandbox's safe checkpoint, in seconds. It leaves out
// the time for which the sandbox was idle beforehand, since that needs no checkpoint.
func (b durableBench) keepBusy(ctx context.Context, sandbox *skerry.Sandbox) (oldest float64, _ error) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for began := time.Now(); time.Since(began) < b.window; <-tick.C {
		if err := runCell(ctx, sandbox, busyCell); err != nil {
			return 0, err
		}
		now, err := b.deployment.client.Get(ctx, sandbox.SandboxID)
		if err != nil {
			return 0, err
		}
		if now.Durability == nil {
			return 0, fmt.Errorf("%s is not durable", sandbox.SandboxID)
		}
		oldest = max(oldest, min(now.Durability.CheckpointAgeSeconds, time.Since(began).Seconds()))
	}
	return oldest, nil
}
