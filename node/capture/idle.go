package capture

import (
	"context"
	"time"
)

// A snapshot wakes every process, so what a sandbox has done since one can be measured
// only from a moment after it. A process may have done something in that moment. So a
// sandbox that has gone quiet gets one more checkpoint, and those after it are skipped.

const (
	// wakeTime is how long processes take to go back to sleep after a snapshot.
	wakeTime = 150 * time.Millisecond
	// On a busy host they take longer, though next to no CPU. If that passed for work, idle
	// sandboxes would be saved at every interval, and so keep the host busy.
	maxWakeTimes = 10
	maxWakeCPU   = 10 * time.Millisecond
	// maxSkipped bounds how long work that passed for waking stays unsaved.
	maxSkipped = 5 * time.Minute
)

// A subject is what an idleTracker can see of a sandbox.
type subject struct {
	// life ends with the copy.
	life context.Context
	// calls counts clients' calls so far, and reports whether each has ended.
	calls func() (count uint64, atRest bool)
	// activity changes whenever users' code runs, and grows with its CPU time in nanoseconds.
	activity func(context.Context) (uint64, error)
}

// An idleTracker decides which of a copy's checkpoints can be skipped. Calls must not overlap.
type idleTracker struct {
	last *baseline // nil if the next checkpoint has to be taken
}

// A baseline is what a sandbox had done just after a checkpoint.
type baseline struct {
	checkpoint string
	taken      time.Time
	calls      uint64
	// wasIdle says that it had not run since the checkpoint before.
	wasIdle bool

	measured chan struct{} // closed once activity or err is set
	activity uint64
	err      error
}

// saveUnlessIdle calls save to take the checkpoint with an ID, unless the one on record has all
// that the sandbox has done. save calls taken as soon as it has the snapshot.
func (t *idleTracker) saveUnlessIdle(
	ctx context.Context, s subject, id, onRecord string, save func(taken func()) error,
) error {
	last := t.last
	t.last = nil
	isLatest := last != nil && last.checkpoint == onRecord
	if isLatest {
		// On a busy node one checkpoint follows another at once. Without this wait none would
		// ever be skipped, and the node would stay busy.
		select {
		case <-last.measured:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	// Counted before the snapshot, so that no call can fall in between.
	callCount, atRest := s.calls()
	activity, err := s.activity(ctx)
	isComparable := isLatest && last.err == nil && err == nil
	isIdle := isComparable && atRest && last.calls == callCount && last.activity == activity
	if isIdle && last.wasIdle && time.Since(last.taken) < maxSkipped {
		t.last = last
		return nil
	}
	return save(func() {
		if !atRest {
			return
		}
		next := &baseline{checkpoint: id, taken: time.Now(), calls: callCount, wasIdle: isIdle, measured: make(chan struct{})}
		t.last = next
		go func() {
			defer close(next.measured)
			next.activity, next.err = s.activityOnceAsleep()
		}()
	})
}

// activityOnceAsleep returns what the sandbox has done by a moment after its checkpoint.
func (s subject) activityOnceAsleep() (uint64, error) {
	time.Sleep(wakeTime)
	first, err := s.activity(s.life)
	if err != nil {
		return 0, err
	}
	previous := first
	for range maxWakeTimes {
		time.Sleep(wakeTime)
		activity, err := s.activity(s.life)
		if err != nil || activity == previous {
			return activity, err
		}
		if activity-first > uint64(maxWakeCPU) {
			break
		}
		previous = activity
	}
	return first, nil // it is at work
}
