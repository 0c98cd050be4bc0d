package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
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

func (r *run) measureDurable(ctx context.Context) error {
	if err := r.awaitAllCalm(ctx); err != nil {
		return err
	}
	atRest, err := r.worldCoreShare(ctx, r.DurableFor/4)
	if err != nil {
		return err
	}
	r.addFigure("the deployment's share of a core, with only its pools", "%", atRest)
	if err := r.withDurable(ctx, r.IdleDurable, idleInterval, r.measureIdleDurable); err != nil {
		return err
	}
	return r.withDurable(ctx, r.BusyDurable, busyInterval, r.measureBusyDurable)
}

// withDurable keeps n durable sandboxes for as long as fn takes.
func (r *run) withDurable(ctx context.Context, n int, interval time.Duration, fn func(context.Context, []*skerry.Sandbox) error) (err error) {
	sandboxes := make([]*skerry.Sandbox, n)
	defer func() { err = errors.Join(err, killAll(ctx, sandboxes)) }()
	opts := skerry.CreateOptions{Template: r.template.ID, Metadata: map[string]string{api.MetadataDurable: interval.String()}}
	if err := r.createAll(ctx, sandboxes, runtime.NumCPU(), opts); err != nil {
		return err
	}
	if err := inEach(sandboxes, func(sandbox *skerry.Sandbox) error { return cell(ctx, sandbox) }); err != nil {
		return err
	}
	if err := r.awaitAllCalm(ctx); err != nil {
		return err
	}
	return fn(ctx, sandboxes)
}

func (r *run) measureIdleDurable(ctx context.Context, sandboxes []*skerry.Sandbox) error {
	time.Sleep(idleAfter)
	share, err := r.worldCoreShare(ctx, r.DurableFor)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("%d idle durable sandboxes, at %s", len(sandboxes), idleInterval)
	r.addTarget(name, "the whole deployment <= 20% of a core", "%", share, 20)
	return nil
}

func (r *run) measureBusyDurable(ctx context.Context, sandboxes []*skerry.Sandbox) error {
	var (
		work   errgroup.Group
		mu     sync.Mutex
		oldest float64
	)
	for _, sandbox := range sandboxes {
		work.Go(func() error {
			age, err := r.keepBusy(ctx, sandbox)
			mu.Lock()
			defer mu.Unlock()
			oldest = max(oldest, age)
			return err
		})
	}
	share, err := r.worldCoreShare(ctx, r.DurableFor)
	if err := errors.Join(err, work.Wait()); err != nil {
		return err
	}
	name := fmt.Sprintf("%d busy durable sandboxes, at %s", len(sandboxes), busyInterval)
	// A checkpoint is as old as the interval when the next one begins.
	r.addTarget(name, "no safe checkpoint is older than 1.2 x that", "s", oldest, 1.2*busyInterval.Seconds())
	r.addFigure(name+": the deployment's share of a core", "%", share)
	return nil
}

// keepBusy returns the greatest age of the sandbox's safe checkpoint, in seconds. It leaves out
// the time for which the sandbox was idle beforehand, since that needs no checkpoint.
func (r *run) keepBusy(ctx context.Context, sandbox *skerry.Sandbox) (oldest float64, _ error) {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for began := time.Now(); time.Since(began) < r.DurableFor; <-tick.C {
		if err := runCell(ctx, sandbox, busyCell); err != nil {
			return 0, err
		}
		now, err := r.Client.Get(ctx, sandbox.SandboxID)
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
