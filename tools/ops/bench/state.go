package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/ops/bare"
	"skerry.dev/skerry/tools/ops/shell"
)

// The measures of stateBench, beside bareRestore.
const (
	bareCheckpoint = "bare checkpoint"
	bareResult     = "bare restore, first result"
	bareFork       = "bare checkpoint, 5 restores, first results"
	forkFive       = "fork(5), first results"
	pause          = "pause"
	resumeFrozen   = "resume while frozen, first result"
	resumeStored   = "resume from the cache, first result"
	secondPause    = "bytes stored by a second pause"
	agentMemory    = "the node agent's own memory"
)

// stateBench times forks, pauses and resumes, beside the same work on the bare runtime.
type stateBench struct {
	deployment *deployment
	baseline   baseline
	inUseMB    []int
	rounds     int
}

func newStateBench(e environment) benchmark {
	return stateBench{deployment: e.deployment, baseline: e.baseline, inUseMB: e.cfg.InUseMB, rounds: e.cfg.StateSamples}
}

func (b stateBench) run(ctx context.Context, report *Report) error {
	for _, mb := range b.inUseMB {
		if err := b.measure(ctx, report, mb); err != nil {
			return fmt.Errorf("with %d MB in use: %w", mb, err)
		}
	}
	return nil
}

func (b stateBench) measure(ctx context.Context, report *Report, inUseMB int) (err error) {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	twin, err := b.baseline.restore(ctx)
	if err != nil {
		return err
	}
	defer twin.Destroy()
	sandbox, err := b.deployment.create(ctx, partTimeout)
	if err != nil {
		return err
	}
	// A sandbox that is left paused would have no timeout to clean it up.
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		err = errors.Join(err, sandbox.Kill(ctx))
	}()

	s := stateSeries{deployment: b.deployment, baseline: b.baseline, sandbox: sandbox, twin: twin, taken: samples{}}
	if err := s.fill(ctx, inUseMB); err != nil {
		return err
	}
	firstMB, err := s.pauseAndChange(ctx)
	if err != nil {
		return err
	}
	secondMB, err := s.pauseAndChange(ctx)
	if err != nil {
		return err
	}
	for range b.rounds {
		if err := s.round(ctx); err != nil {
			return err
		}
	}

	suffix := fmt.Sprintf(" (%d MB)", inUseMB)
	p50 := report.addMeasures(s.taken, suffix,
		bareCheckpoint, bareRestore, bareResult, bareFork, forkFive, pause, resumeFrozen, resumeStored)
	report.addTarget(forkFive+suffix, "p50 <= 1.1 x the same, bare", "ms", p50[forkFive], 1.1*p50[bareFork])
	if b.deployment.runtime == nodepb.Firecracker {
		report.addTarget(forkFive+suffix, "p50 <= 40 ms", "ms", p50[forkFive], 40)
	}
	report.addTarget(resumeFrozen+suffix, "p50 <= 10 ms", "ms", p50[resumeFrozen], 10)
	report.addTarget(resumeStored+suffix, "p50 <= 1.5 x the same, bare", "ms", p50[resumeStored], 1.5*p50[bareResult])
	if inUseMB >= 100 {
		report.addTarget(secondPause+suffix, "<= 10% of the first, after 1 MB changed", "MB", secondMB, firstMB/10)
	}
	peak, err := b.deployment.agentPeakMB(ctx)
	if err != nil {
		return err
	}
	report.addTarget(agentMemory+suffix, "peak RSS <= 150 MB", "MB", float64(peak), 150)
	return nil
}

// A stateSeries has a sandbox of the deployment and its twin on the bare runtime, with the same memory in use.
type stateSeries struct {
	deployment *deployment
	baseline   baseline
	sandbox    *skerry.Sandbox
	twin       *instance.Instance
	taken      samples
}

// fill uses random bytes, so that neither compression nor sharing can hide any of them.
func (s stateSeries) fill(ctx context.Context, megabytes int) error {
	cell := fmt.Sprintf("import os; data = [bytearray(os.urandom(1 << 20)) for _ in range(%d)]", megabytes)
	if _, err := shell.Evaluate(ctx, &http.Client{Transport: s.twin.Guest()}, cell); err != nil {
		return err
	}
	return runCell(ctx, s.sandbox, cell)
}

// pauseAndChange pauses the sandbox, restores it, and overwrites 1 MB. It returns what the pause stored.
func (s stateSeries) pauseAndChange(ctx context.Context) (storedMB float64, _ error) {
	stored, err := s.sandbox.Pause(ctx, skerry.PauseOptions{})
	if err != nil {
		return 0, err
	}
	if _, err := s.resume(ctx, true); err != nil {
		return 0, err
	}
	err = runCell(ctx, s.sandbox, `if data: open("/dev/urandom", "rb", 0).readinto(data[len(data) // 2])`)
	return float64(stored) / (1 << 20), err
}

func (s stateSeries) resume(ctx context.Context, bypassPool bool) (*skerry.Sandbox, error) {
	opts := skerry.ConnectOptions{Timeout: partTimeout, BypassPool: bypassPool}
	return s.deployment.client.Connect(ctx, s.sandbox.SandboxID, opts)
}

func (s stateSeries) round(ctx context.Context) error {
	for _, step := range []func(context.Context) error{s.forkBare, s.fork, s.resumeFrozen, s.resumeStored} {
		if err := s.awaitQuiet(ctx); err != nil {
			return err
		}
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitQuiet lets the host free the memory of the last sample, the store collect its garbage, and the pools fill.
func (s stateSeries) awaitQuiet(ctx context.Context) error {
	time.Sleep(time.Second)
	return s.deployment.awaitPools(ctx)
}

func (s stateSeries) forkBare(ctx context.Context) error {
	lab := s.baseline.lab
	snapshot, checkpoint, err := lab.Checkpoint(ctx, s.twin, s.baseline.snapshot)
	if err != nil {
		return err
	}
	defer os.RemoveAll(snapshot.Dir)
	s.taken.add(bareCheckpoint, checkpoint)
	restores, err := lab.Restore(ctx, snapshot, children, bare.Answers)
	if err != nil {
		return err
	}
	s.taken.add(bareFork, checkpoint+restores)

	if err := s.awaitQuiet(ctx); err != nil {
		return err
	}
	accepted, err := lab.Restore(ctx, snapshot, 1, bare.Accepts)
	if err != nil {
		return err
	}
	s.taken.add(bareRestore, accepted)

	if err := s.awaitQuiet(ctx); err != nil {
		return err
	}
	answered, err := lab.Restore(ctx, snapshot, 1, bare.Answers)
	s.taken.add(bareResult, answered)
	return err
}

func (s stateSeries) fork(ctx context.Context) error {
	began := time.Now()
	forked, err := s.sandbox.Fork(ctx, children, roundTimeout)
	var answers errgroup.Group
	for _, child := range forked {
		answers.Go(func() error {
			if child.Err != nil {
				return child.Err
			}
			return runTrivialCell(ctx, child.Sandbox)
		})
	}
	err = errors.Join(err, answers.Wait())
	s.taken.add(forkFive, time.Since(began))
	for _, child := range forked {
		if child.Err == nil {
			err = errors.Join(err, child.Kill(ctx))
		}
	}
	return err
}

func (s stateSeries) resumeFrozen(ctx context.Context) error {
	resumed, err := s.pauseAndResume(ctx, resumeFrozen, false)
	if err == nil && !resumed.FromPool {
		return errors.New("a paused sandbox did not stay frozen; is its node short of memory?")
	}
	return err
}

func (s stateSeries) resumeStored(ctx context.Context) error {
	_, err := s.pauseAndResume(ctx, resumeStored, true)
	return err
}

// pauseAndResume times a pause, and then a resume up to its first result as the named measure.
func (s stateSeries) pauseAndResume(ctx context.Context, name string, bypassPool bool) (*skerry.Sandbox, error) {
	began := time.Now()
	if _, err := s.sandbox.Pause(ctx, skerry.PauseOptions{}); err != nil {
		return nil, err
	}
	s.taken.add(pause, time.Since(began))
	time.Sleep(time.Second) // the store's garbage is collected a second later
	if err := s.awaitQuiet(ctx); err != nil {
		return nil, err
	}

	began = time.Now()
	resumed, err := s.resume(ctx, bypassPool)
	if err != nil {
		return nil, err
	}
	err = runTrivialCell(ctx, resumed)
	s.taken.add(name, time.Since(began))
	return resumed, err
}
