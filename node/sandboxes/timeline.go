package sandboxes

import (
	"context"

	"skerry.dev/skerry/proto/timelinepb"
)

// A Timeline keeps the steps of one copy, and takes a checkpoint after each. It is safe for concurrent use.
type Timeline interface {
	// StartsAnew reports whether the copy began in a state that comes from no step: that of a template, or of a
	// snapshot. Its guest may still be tracking for another timeline.
	StartsAnew() bool
	// Await returns once the checkpoint of every step so far has been taken, or given up. A call waits for
	// this before it reaches the guest. The first Await of a new timeline takes the checkpoint of step 0.
	// It fails only if ctx ends.
	Await(ctx context.Context) error
	// Add gives a finished step its number and its parent, and returns the number. It keeps both arguments, of
	// which diff may be nil. It does not wait for the checkpoint, and may be called after the copy has ended.
	Add(step *timelinepb.Step, diff *timelinepb.Diff) uint64
	// Follow names the copy's Recorder. It is called before the first Add.
	Follow(Recorder)
}

// A Recorder makes steps of a copy's calls, and adds them to its Timeline.
type Recorder interface {
	// Flush adds whatever has no step yet, such as commands that still run. The guest must not be frozen.
	Flush(ctx context.Context)
	// Settle adds the steps of the calls that have ended.
	Settle(ctx context.Context)
	// Pending returns the calls in flight that have no step yet, in the order in which they will be added.
	Pending() []*timelinepb.Step
}
