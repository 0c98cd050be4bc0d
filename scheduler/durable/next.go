package durable

import (
	"time"

	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// An action is one step that the Reconciler takes for a sandbox.
type action int

const (
	nothing action = iota
	// claim has the federation confirm that the sandbox is this region's, or say whose it is.
	claim
	// resume starts a copy of a sandbox that is in transit.
	resume
	// checkpoint saves the sandbox in this region.
	checkpoint
	// replicate brings the standby up to date, or changes it.
	replicate
)

// facts are all that next needs besides the sandbox's record.
type facts struct {
	now    time.Time
	status Status

	// canClaim says that the region has a lease from the federation, of that generation.
	canClaim   bool
	generation uint64
	// isOwned says that no other region can be answering for the sandbox.
	isOwned bool

	// isInUse says that a call or a repair is working on the sandbox.
	isInUse bool
	// isReplicating says that its checkpoint is on the way to a standby.
	isReplicating bool
	// anyRestoring says that some sandbox of the region is still coming back from a failure.
	anyRestoring bool

	// bestStandby is empty if no region could be the standby now. Then isStandbyBarred says
	// that the sandbox has one in which it may no longer be.
	bestStandby     string
	isStandbyBarred bool
}

// next decides what is due for a sandbox. The cases are in the order of urgency.
func next(s *state.Sandbox, f facts) action {
	isBeingCreated := !s.Confirmed && !state.HasCheckpoint(s)
	hasJustArrived := s.Ownership.GetStandby() == "" && len(s.Events) > 0
	switch {
	// A claim would get it a lease, while its create may yet give up on the node and start another copy.
	case isBeingCreated && s.Ownership == nil && f.isInUse:
		return nothing
	case needsClaim(s, f):
		return claim
	case !f.isOwned:
		return nothing
	case state.PhaseOf(s) == state.InTransit && f.status.Moving.IsOver(f.now):
		return resume
	case state.PhaseOf(s) == state.InTransit:
		return nothing
	case isBeingCreated: // the create does the rest itself
		return nothing
	case hasJustArrived && f.anyRestoring: // a new standby can wait until the others are back
		return nothing
	case isCheckpointDue(s, f.status, f.now) && !f.isInUse && !f.isReplicating:
		return checkpoint
	case needsReplication(s, f) && f.status.replicating.IsOver(f.now):
		return replicate
	default:
		return nothing
	}
}

// needsClaim reports whether a sandbox's ownership record has to be made or confirmed, and can be.
func needsClaim(s *state.Sandbox, f facts) bool {
	// While it is replicating, the request that a sandbox was marked for may be under way.
	lacksAnswer := s.Ownership.GetLeaving() || s.Ownership.GetUnsettled() && !f.isReplicating
	isFromEarlierLease := s.Durable() && (s.Ownership == nil || s.Ownership.Generation < f.generation)
	return f.canClaim && (lacksAnswer || isFromEarlierLease)
}

// isCheckpointDue takes a nil sandbox too.
func isCheckpointDue(s *state.Sandbox, status Status, now time.Time) bool {
	if !s.Durable() || !s.Running() || !status.saving.IsOver(now) {
		return false
	}
	last := max(status.CheckedAt.UnixMilli(), s.Durability.Last.GetTakenUnixMs())
	return now.Add(term.Tick).UnixMilli() >= last+s.Durability.IntervalMs // or the next tick would be late
}

func needsReplication(s *state.Sandbox, f facts) bool {
	switch {
	case !state.HasCheckpoint(s), s.InTransit:
		return false
	case f.bestStandby == "":
		return f.isStandbyBarred
	default:
		return f.bestStandby != s.Ownership.GetStandby() || !isReplicated(s, inBackground)
	}
}
