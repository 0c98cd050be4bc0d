package durable

import (
	"slices"
	"time"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// A Reconciler does whatever is due for each sandbox that is durable or on its way. All of that
// follows from the record, so a new leader carries on where the last one stopped.
type Reconciler struct {
	term         *term.Term
	peers        *peers.Peers
	lease        *leases.Region
	granter      *leases.Granter
	ownership    *Ownership
	checkpointer *checkpointer
	replicator   *replicator
	transit      *transit
	statuses     *Statuses
	wake         term.Signal
}

// observe spares a sandbox that has just lost its copy the wait for the next tick.
func (r *Reconciler) observe(entry *statepb.Entry, _ []*state.Sandbox) {
	if entry.GetAdopt() != nil || entry.GetMarkForRestore() != nil || entry.GetSuspend() != nil {
		r.wake.Send()
	}
}

// Run reconciles until the term ends.
func (r *Reconciler) Run() {
	// Each kind of work has its own workers, so that slow checkpoints do not delay a recovery.
	claims := r.term.NewWorkers(term.MaxCommands)
	resumes := r.term.NewWorkers(term.MaxCommands)
	saves := r.term.NewWorkers(term.MaxCommands)
	locks := &r.term.Locks
	for r.awaitWork() {
		r.statuses.retain(r.term.Record)
		all := r.term.Record.DurableOrMoving()
		anyRestoring := slices.ContainsFunc(all, copies.IsBeingRestored)
		for _, s := range all {
			switch next(s, r.factsOf(s, anyRestoring)) {
			case claim:
				claims.TryLocked(&locks.Ownership, s.Id, func() { r.claim(s.Id) })
			case resume:
				resumes.TryLocked(&locks.Sandbox, s.Id, func() { r.transit.resume(s.Id) })
			case checkpoint:
				saves.TryLocked(&locks.Sandbox, s.Id, func() { r.checkpoint(s.Id) })
			case replicate:
				saves.Try(s.Id, func() { _ = r.replicator.replicate(r.term.Context(), s.Id, inBackground) })
			case nothing:
			}
		}
	}
}

// awaitWork reports false once the term has ended.
func (r *Reconciler) awaitWork() bool {
	select {
	case <-r.term.Context().Done():
		return false
	case <-r.wake:
	case <-r.lease.Changed():
	case <-time.After(term.Tick):
	}
	return true
}

func (r *Reconciler) factsOf(s *state.Sandbox, anyRestoring bool) facts {
	f := facts{
		now:           time.Now(),
		status:        r.statuses.Get(s.Id),
		isOwned:       r.lease.CheckOwned(s) == nil,
		isInUse:       r.term.Locks.Sandbox.IsHeld(s.Id),
		isReplicating: r.term.Locks.Replication.IsHeld(s.Id),
		anyRestoring:  anyRestoring,
	}
	f.generation, f.canClaim = r.lease.Generation()
	f.canClaim = f.canClaim && !r.lease.IsSelfGranted()
	if destinations := r.peers.Destinations(s); len(destinations) > 0 {
		f.bestStandby = destinations[0]
	} else if standby := s.Ownership.GetStandby(); standby != "" {
		f.isStandbyBarred = !r.peers.Allows(s, standby)
	}
	return f
}

// claim and checkpoint look again, now that they hold their lock.

func (r *Reconciler) claim(id string) {
	s := r.term.Record.Get(id)
	if s == nil || !needsClaim(s, r.factsOf(s, false)) {
		return
	}
	if err := r.ownership.claim(r.term.Context(), s); err == nil && s.Durable() && !s.Paused() {
		r.granter.GrantNow(s.Node)
	}
}

func (r *Reconciler) checkpoint(id string) {
	s := r.term.Record.Get(id)
	if isCheckpointDue(s, r.statuses.Get(id), time.Now()) {
		_ = r.checkpointer.take(r.term.Context(), s, ifChanged) // the sandbox's status has the error
		r.wake.Send()
	}
}
