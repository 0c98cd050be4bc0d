package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// probeEvery is the gap between cells during a move, and so the greatest error of the measured pause.
	probeEvery = 10 * time.Millisecond
	// restAfterMove lets the region that was left collect its garbage, so that each move copies all.
	restAfterMove = 4 * time.Second
)

// moveBench moves a sandbox that uses much memory from region to region.
type moveBench struct {
	deployment *deployment
	megabytes  int
	moves      int
}

func newMoveBench(e environment) benchmark {
	return moveBench{deployment: e.deployment, megabytes: e.cfg.LargeMB, moves: e.cfg.StateSamples}
}

func (b moveBench) run(ctx context.Context, report *Report) (err error) {
	regions, err := b.deployment.client.Regions(ctx)
	if err != nil {
		return err
	}
	if len(regions) < 2 {
		return errors.New("a move needs two regions")
	}
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	sandbox, err := b.deployment.create(ctx, partTimeout)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, killAll(ctx, sandbox)) }()
	if err := runCell(ctx, sandbox, fmt.Sprintf(fillCell, b.megabytes)); err != nil {
		return err
	}

	whole := fmt.Sprintf("a move of %d MB to another region", b.megabytes)
	paused := "the pause in " + whole
	taken := samples{}
	for i := range b.moves {
		began := time.Now()
		longest, err := move(ctx, sandbox, regions[(i+1)%len(regions)].Name)
		if err != nil {
			return err
		}
		taken.add(whole, time.Since(began))
		taken.add(paused, longest)
		if err := runCell(ctx, sandbox, readCell); err != nil {
			return err
		}
		time.Sleep(restAfterMove)
	}
	p50 := report.addMeasures(taken, "", whole, paused)
	report.addTarget(paused, "p50 <= 300 ms", "ms", p50[paused], 300)
	return nil
}

// move returns the longest that a cell takes while the sandbox moves.
func move(ctx context.Context, sandbox *skerry.Sandbox, region string) (longest time.Duration, err error) {
	moved := make(chan error, 1)
	go func() {
		_, err := sandbox.Migrate(ctx, region)
		moved <- err
	}()
	for len(moved) == 0 && err == nil {
		began := time.Now()
		err = runTrivialCell(ctx, sandbox)
		longest = max(longest, time.Since(began))
		time.Sleep(probeEvery)
	}
	return longest, errors.Join(err, <-moved)
}
