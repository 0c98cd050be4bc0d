package copies

import (
	"cmp"
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// A Saver is one term's. It is safe for concurrent use.
type Saver struct {
	Term      *term.Term
	Nodes     *nodes.Client
	Store     *storage.Store
	Recoverer *Recoverer
	// MaxRetention, if not zero, is the longest that a sandbox stays paused.
	MaxRetention time.Duration

	yielding sync.Map // a context.CancelCauseFunc by the sandbox's ID
}

// Acquire takes the Sandbox lock, and returns the sandbox running, paused or suspended. It
// finishes a pause that is under way.
func (sv *Saver) Acquire(ctx context.Context, id string) (_ *state.Sandbox, unlock func(), _ error) {
	unlock, err := sv.Term.Locks.Sandbox.Lock(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	s := sv.Term.Record.Get(id)
	if s.GetPausing() != nil {
		_, err = sv.FinishPause(ctx, s)
		s = sv.Term.Record.Get(id)
	}
	switch {
	case s == nil || s.Pausing != nil:
		unlock()
		return nil, nil, cmp.Or(err, state.ErrNotFound)
	case s.InTransit || s.Ownership.GetLeaving():
		unlock()
		return nil, nil, state.ErrMoving
	}
	return s, unlock, nil
}

// A Capture is a saved state of a sandbox, which is not garbage until its Pin is released.
type Capture struct {
	// Saved is nil if a checkpoint was skipped, since the sandbox had not run.
	Saved *nodepb.Saved
	// Of is the sandbox as it was on record.
	Of  *state.Sandbox
	Pin *storage.Pin
	// Fresh says that it was taken for this call, and is not the sandbox's pause.
	Fresh bool
}

// Capture saves a running sandbox, which runs on. Of a paused one, it returns the pause. The
// caller holds the Sandbox lock.
func (sv *Saver) Capture(ctx context.Context, s *state.Sandbox, how *nodepb.Capture) (*Capture, error) {
	if s.Paused() {
		pin, ok := sv.Store.Pins.PinStored(s.Saved)
		if !ok {
			return nil, state.ErrNotFound
		}
		return &Capture{Saved: s.Saved, Of: s, Pin: pin}, nil
	}

	job := captureJob(s, how)
	pin := sv.Store.Pins.PinNew(job.Id, nil)
	pin.SetStored(how.Purpose != nodepb.Capture_PURPOSE_FORK)
	saved, err := sv.runCapture(ctx, s, job)
	if err != nil {
		pin.Release()
		return nil, err
	}
	if saved == nil {
		pin.SetStored(false)
	}
	return &Capture{Saved: saved, Of: s, Pin: pin, Fresh: true}, nil
}

func (sv *Saver) runCapture(ctx context.Context, s *state.Sandbox, job *nodepb.Job) (*nodepb.Saved, error) {
	reply, err := sv.Store.Capture(ctx, s.Node, job)
	switch {
	case err != nil:
		sv.Term.Go(func() { sv.Nodes.Drop(s.Node, job.Id) })
		return nil, err
	case reply.Outcome == nodepb.Outcome_OUTCOME_STALE:
		return nil, sv.Recoverer.endedBeforeSave(s, reply.Detail)
	case reply.Outcome != nodepb.Outcome_OUTCOME_DONE:
		return nil, failure.Errorf(failure.Unavailable,
			"the sandbox could not be saved, and keeps running. Node %s: %s", s.Node, reply.Detail)
	}
	return reply.Saved, nil
}

// captureJob fills in which copy is to be captured.
func captureJob(s *state.Sandbox, how *nodepb.Capture) *nodepb.Job {
	how.SandboxId, how.Epoch, how.Tenant = s.Id, s.Epoch, s.Tenant
	// The ID is never a gateway's, which a repeat would bring back after it was found to be garbage.
	return &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Capture{Capture: how}}
}
