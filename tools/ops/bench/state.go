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

// The measures of forks and pauses, beside bareRestore.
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

const (
	children     = 5
	stateTimeout = time.Hour
)

// A stateRun has a sandbox of the deployment and one of the lab, with the same memory in use.
type stateRun struct {
	*run
	sandbox *skerry.Sandbox
	twin    *instance.Instance
	samples map[string][]time.Duration
}

func (r *run) measureStates(ctx context.Context) error {
	for _, mb := range r.InUseMB {
		if err := r.measureState(ctx, r.host, mb, r.Report); err != nil {
			return fmt.Errorf("with %d MB in use: %w", mb, err)
		}
	}
	return nil
}

func (r *run) measureState(ctx context.Context, host *instance.Host, inUseMB int, report *Report) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	s := &stateRun{run: r, samples: map[string][]time.Duration{}}
	if s.twin, err = host.Restore(ctx, r.snapshot, instance.ForUser); err != nil {
		return err
	}
	defer s.twin.Destroy()
	if s.sandbox, err = r.Client.Create(ctx, skerry.CreateOptions{Template: r.template.ID, Timeout: stateTimeout}); err != nil {
		return err
	}
	// One that is left paused would have no timeout to clean it up.
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		err = errors.Join(err, s.sandbox.Kill(ctx))
	}()

	// Random, so that neither compression nor sharing can hide any of it.
	fill := fmt.Sprintf("import os; data = [bytearray(os.urandom(1 << 20)) for _ in range(%d)]", inUseMB)
	if _, err := shell.Evaluate(ctx, &http.Client{Transport: s.twin.Guest()}, fill); err != nil {
		return err
	}
	if err := runCell(ctx, s.sandbox, fill); err != nil {
		return err
	}
	first, second, err := s.pauseTwice(ctx)
	for i := 0; i < r.StateSamples && err == nil; i++ {
		err = s.round(ctx)
	}
	if err != nil {
		return err
	}

	suffix := fmt.Sprintf(" (%d MB)", inUseMB)
	p50 := report.addMeasures(s.samples, suffix, bareCheckpoint, bareRestore, bareResult, bareFork, forkFive, pause, resumeFrozen, resumeStored)
	report.addTarget(forkFive+suffix, "p50 <= 1.1 x the same, bare", "ms", p50[forkFive], 1.1*p50[bareFork])
	if r.Runtime == nodepb.Firecracker {
		report.addTarget(forkFive+suffix, "p50 <= 40 ms", "ms", p50[forkFive], 40)
	}
	report.addTarget(resumeFrozen+suffix, "p50 <= 10 ms", "ms", p50[resumeFrozen], 10)
	report.addTarget(resumeStored+suffix, "p50 <= 1.5 x the same, bare", "ms", p50[resumeStored], 1.5*p50[bareResult])
	if inUseMB >= 100 {
		report.addTarget(secondPause+suffix, "<= 10% of the first, after 1 MB changed", "MB", float64(second)/(1<<20), float64(first)/(10<<20))
	}
	peak, err := r.agentPeakMB(ctx)
	report.addTarget(agentMemory+suffix, "peak RSS <= 150 MB", "MB", float64(peak), 150)
	return err
}

func runCell(ctx context.Context, sandbox *skerry.Sandbox, code string) error {
	result, err := sandbox.RunCode(ctx, code)
	if err == nil && result.Error != "" {
		return errors.New(result.Error)
	}
	return err
}

func (r *run) agentPeakMB(ctx context.Context) (peak int64, _ error) {
	regions, err := r.Admin.Status(ctx)
	for _, node := range nearestNodes(regions) {
		peak = max(peak, node.AgentPeakMB)
	}
	return peak, err
}

// pauseTwice returns the bytes that each pause stores.
func (s *stateRun) pauseTwice(ctx context.Context) (first, second int64, err error) {
	for _, stored := range []*int64{&first, &second} {
		*stored, err = s.sandbox.Pause(ctx, skerry.PauseOptions{})
		if err != nil {
			return 0, 0, err
		}
		if _, err := s.resume(ctx, true); err != nil {
			return 0, 0, err
		}
		if err := runCell(ctx, s.sandbox, `if data: open("/dev/urandom", "rb", 0).readinto(data[len(data) // 2])`); err != nil {
			return 0, 0, err
		}
	}
	return first, second, nil
}

func (s *stateRun) resume(ctx context.Context, bypass bool) (*skerry.Sandbox, error) {
	return s.Client.Connect(ctx, s.sandbox.SandboxID, skerry.ConnectOptions{Timeout: stateTimeout, BypassPool: bypass})
}

func (s *stateRun) add(name string, took time.Duration) {
	s.samples[name] = append(s.samples[name], took)
}

func (s *stateRun) round(ctx context.Context) error {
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

// awaitQuiet also lets the host free the memory of the last sample, and the store
// collect its garbage.
func (s *stateRun) awaitQuiet(ctx context.Context) error {
	time.Sleep(10 * rest)
	return s.awaitCalm(ctx)
}

func (s *stateRun) forkBare(ctx context.Context) error {
	snapshot, checkpoint, err := s.Lab.Checkpoint(ctx, s.twin, s.snapshot)
	if err != nil {
		return err
	}
	defer os.RemoveAll(snapshot.Dir)
	s.add(bareCheckpoint, checkpoint)
	all, err := s.Lab.Restore(ctx, snapshot, children, bare.Answers)
	s.add(bareFork, checkpoint+all)
	if err = errors.Join(err, s.awaitQuiet(ctx)); err != nil {
		return err
	}
	accepted, err := s.Lab.Restore(ctx, snapshot, 1, bare.Accepts)
	s.add(bareRestore, accepted)
	if err = errors.Join(err, s.awaitQuiet(ctx)); err != nil {
		return err
	}
	answered, err := s.Lab.Restore(ctx, snapshot, 1, bare.Answers)
	s.add(bareResult, answered)
	return err
}

func (s *stateRun) fork(ctx context.Context) error {
	began := time.Now()
	forked, err := s.sandbox.Fork(ctx, children, roundTimeout)
	var answers errgroup.Group
	for _, child := range forked {
		answers.Go(func() error {
			if child.Err != nil {
				return child.Err
			}
			return cell(ctx, child.Sandbox)
		})
	}
	err = errors.Join(err, answers.Wait())
	s.add(forkFive, time.Since(began))
	for _, child := range forked {
		if child.Err == nil {
			err = errors.Join(err, child.Kill(ctx))
		}
	}
	return err
}

func (s *stateRun) pause(ctx context.Context) error {
	began := time.Now()
	if _, err := s.sandbox.Pause(ctx, skerry.PauseOptions{}); err != nil {
		return err
	}
	s.add(pause, time.Since(began))
	time.Sleep(10 * rest) // garbage is collected a second later
	return s.awaitQuiet(ctx)
}

func (s *stateRun) resumeFrozen(ctx context.Context) error {
	if err := s.pause(ctx); err != nil {
		return err
	}
	began := time.Now()
	resumed, err := s.resume(ctx, false)
	if err != nil {
		return err
	}
	if !resumed.FromPool {
		return errors.New("a paused sandbox did not stay frozen; is its node short of memory?")
	}
	err = cell(ctx, resumed)
	s.add(resumeFrozen, time.Since(began))
	return err
}

func (s *stateRun) resumeStored(ctx context.Context) error {
	if err := s.pause(ctx); err != nil {
		return err
	}
	began := time.Now()
	resumed, err := s.resume(ctx, true)
	if err != nil {
		return err
	}
	err = cell(ctx, resumed)
	s.add(resumeStored, time.Since(began))
	return err
}
