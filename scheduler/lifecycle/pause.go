package lifecycle

import (
	"context"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/timelines"
)

// A Pauser pauses sandboxes, and brings them back from a pause or a snapshot.
type Pauser struct {
	term       *term.Term
	nodes      *nodes.Client
	lease      *leases.Region
	store      *storage.Store
	saver      *copies.Saver
	replacer   *copies.Replacer
	durability Durability
	volumes    Volumes
	timelines  *timelines.Service
}

func errUnreachable(s *state.Sandbox) error {
	return failure.Errorf(failure.Unavailable, "the sandbox's node, %s, is unreachable; try again", s.Node)
}

// Pause returns once the sandbox is safe in the store. If the caller or the leader goes away
// after it has begun, Saver.FinishPauses finishes it.
func (p *Pauser) Pause(ctx context.Context, req *schedulerpb.PauseRequest) (*state.Sandbox, error) {
	s, err := p.lease.FindAvailable(req.Ref)
	if err != nil {
		return nil, err
	}
	if err := copies.CheckNoGPUs(s, "be paused"); err != nil {
		return nil, err
	}
	p.saver.Yield(s.Id)
	unlock, err := p.term.Locks.Sandbox.Lock(ctx, s.Id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if s, err = p.pause(ctx, req); err != nil {
		return nil, err
	}
	p.store.Labels.Await(ctx)
	return p.durability.Acknowledge(ctx, s)
}

func (p *Pauser) pause(ctx context.Context, req *schedulerpb.PauseRequest) (*state.Sandbox, error) {
	s := p.term.Record.Get(req.Ref.Id)
	if s != nil && state.PhaseOf(s) == state.Suspending {
		_, _ = p.saver.FinishPause(ctx, s) // the record then says how it went
		s = p.term.Record.Get(s.Id)
	}
	if s == nil {
		return nil, state.ErrNotFound
	}
	switch state.PhaseOf(s) {
	case state.PausingToMove, state.InTransit:
		return nil, state.ErrMoving
	case state.Paused:
		return nil, p.pausedAlready(ctx, s)
	case state.Suspending:
		return nil, errUnreachable(s)
	case state.Pausing:
		return p.saver.FinishPause(ctx, s)
	case state.Suspended:
		if !req.DiskOnly && !req.RequireHealthy { // what is saved will do
			return p.saver.PauseSuspended(s.Id, 0)
		}
	case state.Running:
		if p.nodes.IsUnreachable(s.Node) {
			return nil, errUnreachable(s)
		}
	}
	return p.saveAndPause(ctx, s, &nodepb.Capture{DiskOnly: req.DiskOnly, RequireHealthy: req.RequireHealthy})
}

// pausedAlready returns a conflict. A gateway takes that for success if the pause may be that of
// its own earlier attempt, so the pause has to be as safe as an acknowledged one.
func (p *Pauser) pausedAlready(ctx context.Context, s *state.Sandbox) error {
	if err := p.term.Log.Verify(); err != nil {
		return err
	}
	if err := p.durability.Replicate(ctx, s.Id); err != nil {
		return err
	}
	return failure.Errorf(failure.Conflict, "the sandbox is paused already")
}

func (p *Pauser) saveAndPause(ctx context.Context, s *state.Sandbox, how *nodepb.Capture) (*state.Sandbox, error) {
	if err := p.store.CheckQuota(s.Tenant); err != nil {
		return nil, err
	}
	s, err := p.wakeIfSuspended(ctx, s)
	if err != nil {
		return nil, err
	}
	s, err = p.saver.BeginPause(s, how, &statepb.BeginPause{})
	if err != nil {
		return nil, err
	}
	return p.saver.FinishPause(ctx, s)
}

// wakeIfSuspended is for a call that has to see a sandbox as its user does. The caller holds the
// Sandbox lock.
func (p *Pauser) wakeIfSuspended(ctx context.Context, s *state.Sandbox) (*state.Sandbox, error) {
	if !s.Suspended {
		return s, nil
	}
	reply, err := p.replacer.Replace(ctx, s, &nodepb.Place{From: s.Saved, PausedEpoch: s.Epoch, Displaced: true}, 0)
	if err == nil {
		// Its standby takes it to be paused, and would not know that a failover loses work.
		return p.durability.Acknowledge(ctx, reply.Sandbox)
	}
	if p.durability.MoveToStandby(ctx, s) {
		return nil, failure.Errorf(failure.Elsewhere, "it has moved to its standby, since no node here is left")
	}
	return nil, err
}

// capture saves a sandbox that runs as its user sees it. Of a paused one, it returns the pause.
func (p *Pauser) capture(ctx context.Context, id string, how *nodepb.Capture) (*copies.Capture, error) {
	s, unlock, err := p.saver.Acquire(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if s, err = p.wakeIfSuspended(ctx, s); err != nil {
		return nil, err
	}
	return p.saver.Capture(ctx, s, how)
}
