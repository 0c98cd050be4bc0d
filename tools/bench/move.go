package bench

import (
	"context"
	"errors"
	"time"
)

const (
	// probeEvery is the error of a move's pause, at most.
	probeEvery = 10 * time.Millisecond
	// restAfterMove lets the region that was left collect its garbage, so that each move copies all.
	restAfterMove = 4 * time.Second
)

// moveAbout moves the sandbox through the regions, if there are several. The pause is
// the longest that a cell takes meanwhile.
func (s *stateRun) moveAbout(ctx context.Context) error {
	regions, err := s.Client.Regions(ctx)
	for i := 1; i <= s.StateSamples && len(regions) > 1 && err == nil; i++ {
		moved := make(chan error, 1)
		go func() {
			_, err := s.sandbox.Migrate(ctx, regions[i%len(regions)].Name)
			moved <- err
		}()
		var longest time.Duration
		for ; len(moved) == 0 && err == nil; time.Sleep(probeEvery) {
			began := time.Now()
			err = runCell(ctx, s.sandbox, "1 + 1")
			longest = max(longest, time.Since(began))
		}
		err = errors.Join(err, <-moved)
		s.samples[movePause] = append(s.samples[movePause], longest)
		time.Sleep(restAfterMove)
	}
	return err
}
