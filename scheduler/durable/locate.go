package durable

import (
	"cmp"
	"context"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// locateWait is how long an answer is delayed for a sandbox that is coming, so that a gateway
	// hears of its arrival at once.
	locateWait = 250 * time.Millisecond
	// locateRecheck is for what changes without an entry in the log, such as the region's lease.
	locateRecheck = 50 * time.Millisecond
)

// A Locator tells gateways what this region knows of a sandbox that they have lost track of.
type Locator struct {
	term     *term.Term
	lease    *leases.Region
	statuses *Statuses
}

// Locate waits a moment for a sandbox that is on its way here.
func (l *Locator) Locate(ctx context.Context, id string) *schedulerpb.Location {
	began := time.Now()
	for {
		changed := l.term.Record.Changed()
		location := l.locationOf(id)
		isFinal := location.State != schedulerpb.Location_STATE_COMING || time.Since(began) >= locateWait
		if isFinal || ctx.Err() != nil || !l.term.SleepUntil(changed, locateRecheck) {
			return location
		}
	}
}

func (l *Locator) locationOf(id string) *schedulerpb.Location {
	// These are read in the order in which a sandbox passes from one to the next.
	record := l.term.Record
	replica, s, tombstone, loss := record.Replica(id), record.Get(id), record.Tombstone(id), record.Loss(id)
	switch {
	case s != nil:
		return l.locationOfOwn(s)
	case replica != nil:
		return l.locationOfReplica(replica)
	case tombstone.GetLeft():
		return &schedulerpb.Location{State: schedulerpb.Location_STATE_LEFT}
	case tombstone != nil && !tombstone.Certain && !l.lease.MayAskFederation():
		return stuck(failure.Message(leases.ErrNoLease))
	case tombstone != nil, loss != nil: // this region can say that it has ended
		return &schedulerpb.Location{State: schedulerpb.Location_STATE_HERE}
	default:
		return &schedulerpb.Location{State: schedulerpb.Location_STATE_UNKNOWN}
	}
}

func (l *Locator) locationOfOwn(s *state.Sandbox) *schedulerpb.Location {
	switch {
	case l.lease.CheckAvailable(s) == nil:
		return &schedulerpb.Location{State: schedulerpb.Location_STATE_HERE}
	case l.lease.IsCutOff() && l.lease.CheckOwned(s) != nil:
		return stuck(failure.Message(leases.ErrNoLease))
	default:
		return coming(cmp.Or(l.statuses.Get(s.Id).Moving.Problem, "it is being moved or restored"))
	}
}

func (l *Locator) locationOfReplica(r *state.Replica) *schedulerpb.Location {
	needsOperator := !l.term.Directory.Current().FailsOverFrom(r.Owner) && !r.Sandbox.Ownership.Leaving
	if needsOperator || l.lease.IsCutOff() {
		return stuck("it holds a checkpoint, but cannot take over from " + r.Owner +
			" until an operator runs `skerry region failover --force`")
	}
	return coming("it takes over once the lease of " + r.Owner + " has lapsed, if it has room")
}

func stuck(reason string) *schedulerpb.Location {
	return &schedulerpb.Location{State: schedulerpb.Location_STATE_STUCK, Reason: reason}
}

func coming(reason string) *schedulerpb.Location {
	return &schedulerpb.Location{State: schedulerpb.Location_STATE_COMING, Reason: reason}
}
