package copies

import (
	"context"
	"errors"
)

// ErrYielded is the cause of a checkpoint that has been given up for a pause.
var ErrYielded = errors.New("the sandbox is to be paused")

// UntilYield returns a context that Yield ends. The caller holds the Sandbox lock until it has called done.
func (sv *Saver) UntilYield(ctx context.Context, id string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	sv.yielding.Store(id, cancel)
	return ctx, func() {
		sv.yielding.Delete(id)
		cancel(nil)
	}
}

// Yield ends the work under UntilYield, if there is any, so that a pause can have the Sandbox lock.
func (sv *Saver) Yield(id string) {
	if cancel, found := sv.yielding.Load(id); found {
		cancel.(context.CancelCauseFunc)(ErrYielded)
	}
}
