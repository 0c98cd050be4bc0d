package node

import (
	"context"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

// A snapshot wakes every process, so what a sandbox has done since one can be measured
// only from a moment after it. A process may have done something in that moment. So a
// sandbox that has gone quiet gets one more checkpoint, and those after it are skipped.

const (
	// stirring is how long processes take to go back to sleep after a snapshot.
	stirring = 150 * time.Millisecond
	// On a busy host they take longer, though next to no CPU. If that passed for work, idle
	// sandboxes would be saved at every interval, and so keep the host busy.
	maxStirrings   = 10
	maxStirringCPU = 10 * time.Millisecond
	// maxSkipped bounds how long work that passed for stirring stays unsaved.
	maxSkipped = 5 * time.Minute
)

// A stillness is what a sandbox had done just after a checkpoint.
type stillness struct {
	checkpoint string
	taken      time.Time
	calls      uint64
	// wasStill says that it had not run since the checkpoint before.
	wasStill bool

	measured chan struct{} // closed once activity or err is set
	activity uint64
	err      error
}

// checkpoint returns neither a snapshot nor an error if there is nothing new to save.
func (c *capture) checkpoint(ctx context.Context) (*nodepb.Saved, error) {
	s := c.sandbox
	last := s.stillness.Swap(nil)
	isLatest := last != nil && last.checkpoint == c.req.UnlessSameAs
	if isLatest {
		// On a busy node one checkpoint follows another at once. Without this wait none would
		// ever be skipped, and the node would stay busy.
		select {
		case <-last.measured:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	// Counted before the snapshot, so that no call can fall in between.
	calls, atRest := s.calls.Passed()
	activity, err := s.instance.Activity(ctx)
	still := isLatest && last.err == nil && err == nil && atRest && last.calls == calls && last.activity == activity
	if still && last.wasStill && time.Since(last.taken) < maxSkipped {
		s.stillness.Store(last)
		return nil, nil
	}
	defer c.archive.Drop(c.ref.Id) // it is restored only once this copy is gone
	return c.store(ctx, nil, func() {
		if !atRest {
			return
		}
		next := &stillness{checkpoint: c.ref.Id, taken: time.Now(), calls: calls, wasStill: still, measured: make(chan struct{})}
		s.stillness.Store(next)
		go func() {
			defer close(next.measured)
			next.activity, next.err = s.settledActivity()
		}()
	})
}

// settledActivity returns what the sandbox has done by a moment after its checkpoint.
func (s *sandbox) settledActivity() (uint64, error) {
	time.Sleep(stirring)
	first, err := s.instance.Activity(s.ctx)
	if err != nil {
		return 0, err
	}
	previous := first
	for range maxStirrings {
		time.Sleep(stirring)
		activity, err := s.instance.Activity(s.ctx)
		if err != nil || activity == previous {
			return activity, err
		}
		if activity-first > uint64(maxStirringCPU) {
			break
		}
		previous = activity
	}
	return first, nil // it is at work
}
