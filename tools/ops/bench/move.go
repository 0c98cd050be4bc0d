package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	// probeEvery is the error of a move's pause, at most.
	probeEvery = 10 * time.Millisecond
	// restAfterMove lets the region that was left collect its garbage, so that each move copies all.
	restAfterMove = 4 * time.Second
)

// measureMove moves a sandbox that holds LargeMB through the regions.
func (r *run) measureMove(ctx context.Context) (err error) {
	regions, err := r.Client.Regions(ctx)
	if err != nil {
		return err
	}
	if len(regions) < 2 {
		return errors.New("a move needs two regions")
	}
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	sandbox, err := r.Client.Create(ctx, skerry.CreateOptions{Template: r.template.ID, Timeout: stateTimeout})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sandbox.Kill(context.WithoutCancel(ctx))) }()
	if err := runCell(ctx, sandbox, fmt.Sprintf(fillCell, r.LargeMB)); err != nil {
		return err
	}

	whole := fmt.Sprintf("a move of %d MB to another region", r.LargeMB)
	paused := "the pause in " + whole
	taken := samples{}
	for i := range r.StateSamples {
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
	p50 := r.addMeasures(taken, "", whole, paused)
	r.addTarget(paused, "p50 <= 300 ms", "ms", p50[paused], 300)
	return nil
}

// move returns the longest that a cell takes while the sandbox moves.
func move(ctx context.Context, sandbox *skerry.Sandbox, region string) (longest time.Duration, err error) {
	moved := make(chan error, 1)
	go func() {
		_, err := sandbox.Migrate(ctx, region)
		moved <- err
	}()
	for ; len(moved) == 0 && err == nil; time.Sleep(probeEvery) {
		began := time.Now()
		err = cell(ctx, sandbox)
		longest = max(longest, time.Since(began))
	}
	return longest, errors.Join(err, <-moved)
}
