package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/lease"
)

const (
	// locateWait is how long an answer is held back, so that an arrival is told at once.
	locateWait = 250 * time.Millisecond
	locatePoll = 5 * time.Millisecond
)

func (s *scheduler) Locate(ctx context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.Location, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		state, reason := l.whereabouts(req.Id)
		if state != schedulerpb.Location_STATE_COMING || time.Since(began) > locateWait || ctx.Err() != nil || !l.sleep(locatePoll) {
			return &schedulerpb.Location{State: state, Reason: reason}, nil
		}
	}
}

func (l *leader) whereabouts(id string) (_ schedulerpb.Location_State, reason string) {
	const (
		here   = schedulerpb.Location_STATE_HERE
		coming = schedulerpb.Location_STATE_COMING
		stuck  = schedulerpb.Location_STATE_STUCK
	)
	// In the order in which it passes from one to the next.
	replica, sandbox, trace, loss := l.record.Replica(id), l.record.Get(id), l.record.Tombstone(id), l.record.Loss(id)
	isCutOff := l.tenure.lapsedFor(l.clock()) > lease.Term/2 && !l.tenure.get().alone
	switch {
	case sandbox != nil && l.checkSettled(sandbox) == nil:
		return here, ""
	case sandbox != nil && isCutOff && l.checkHeld(sandbox) != nil:
		return stuck, noLease
	case sandbox != nil:
		return coming, cmp.Or(l.cares.get(id).moving.problem, "it is being moved or restored")
	case replica != nil && (isCutOff || !l.directory.Current().FailsOverFrom(replica.Owner) && !replica.Sandbox.Ownership.Leaving):
		return stuck, fmt.Sprintf("it holds a checkpoint, but cannot take over from %s until an operator runs `skerry region failover --force`", replica.Owner)
	case replica != nil:
		return coming, fmt.Sprintf("it takes over once the lease of %s has lapsed, if it has room", replica.Owner)
	case trace.GetLeft():
		return schedulerpb.Location_STATE_LEFT, ""
	case trace != nil && !trace.Certain && !l.mayAskFederation():
		return stuck, noLease
	case trace != nil, loss != nil:
		return here, ""
	}
	return schedulerpb.Location_STATE_UNKNOWN, ""
}
