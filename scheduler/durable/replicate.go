package durable

import (
	"context"
	"errors"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// maxReplicateTries bounds how often a replication starts again because the sandbox has changed.
const maxReplicateTries = 8

// A replicator keeps standbys up to date. A region has a replica before an ownership record names
// it as the standby, and hears of each change before that is acknowledged. So a failover can undo
// nothing that a user was told.
type replicator struct {
	term      *term.Term
	peers     *peers.Peers
	lease     *leases.Region
	store     *storage.Store
	ownership *Ownership
	statuses  *Statuses
}

// A syncLevel says how far a standby has to be brought.
type syncLevel int

const (
	// inBackground is forCheckpoint at the best standby that can be had. If none takes it, the
	// sandbox keeps the one that is behind.
	inBackground syncLevel = iota
	// forChange needs only that a failover could not undo the record. If no standby can be told,
	// the sandbox goes without one.
	forChange
	// forCheckpoint needs a standby with the last checkpoint, if the sandbox may have a standby.
	forCheckpoint
)

// hasUsableReplica reports whether the standby's checkpoint may stand for the sandbox. One from
// before a pause, a resume or a rollback would undo that.
func hasUsableReplica(s *state.Sandbox) bool {
	d := s.Durability
	return d.Safe != nil && d.Safe.Epoch == s.Epoch && (!s.Paused() || d.Safe.Id == d.Last.GetId())
}

func isReplicated(s *state.Sandbox, level syncLevel) bool {
	d := s.Durability
	if s.Ownership.GetUnsettled() || !hasUsableReplica(s) || d.ReplicatedRevision < s.Revision {
		return false
	}
	return level == forChange || d.Safe.Id == d.Last.GetId()
}

// StandbyHasLastCheckpoint reports whether a durable sandbox's standby has all that this region has.
func StandbyHasLastCheckpoint(s *state.Sandbox) bool { return isReplicated(s, forCheckpoint) }

// replicate brings a sandbox's standby up to date, or finds it another.
func (r *replicator) replicate(ctx context.Context, id string, level syncLevel) error {
	s := r.term.Record.Get(id)
	if s == nil {
		return state.ErrNotFound
	}
	if !s.Durable() || level != inBackground && isReplicated(s, level) {
		return nil
	}
	// A change alone need not wait behind a checkpoint that is on its way.
	if level == forChange && hasUsableReplica(s) && r.putReplica(ctx, id, s.Ownership.Standby, nil) == nil {
		return nil
	}
	unlock, err := r.term.Locks.Replication.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	// Another call may change the sandbox meanwhile, which is no fault of a standby's.
	for range maxReplicateTries {
		if err := r.tryEachRegion(ctx, id, level); !errors.Is(err, state.ErrConflict) {
			return err
		}
	}
	return state.ErrConflict
}

func (r *replicator) tryEachRegion(ctx context.Context, id string, level syncLevel) error {
	s := r.term.Record.Get(id)
	if s == nil {
		return state.ErrNotFound
	}
	var problems []string
	for _, region := range r.peers.Destinations(s) {
		if region != s.Ownership.GetStandby() && !r.lease.MayAskFederation() {
			problems = append(problems, "region "+region+" cannot become its standby without the federation")
			continue
		}
		err := r.replicateTo(ctx, s, region, level)
		if err == nil {
			r.statuses.noteReplicated(id, len(problems) > 0)
			return nil
		}
		if ctx.Err() != nil || isOurOwn(err) {
			return err
		}
		problems = append(problems, failure.Message(err))
	}
	return r.goWithout(ctx, s, level, strings.Join(problems, "; "))
}

// isOurOwn reports whether an error comes from this region's record, so that another standby is no help.
func isOurOwn(err error) bool {
	own := []error{raftlog.ErrNotLeader, state.ErrConflict, state.ErrNotFound, state.ErrMoving}
	return slices.ContainsFunc(own, func(target error) bool { return errors.Is(err, target) })
}

// goWithout is for a sandbox that no region has taken a replica of.
func (r *replicator) goWithout(ctx context.Context, s *state.Sandbox, level syncLevel, problem string) error {
	mayHaveStandby := r.peers.AllowsAnyOther(s)
	if problem == "" && mayHaveStandby {
		problem = ErrNoDestination.Error()
	}
	r.statuses.noteNotReplicated(s.Id, problem)
	standby := s.Ownership.GetStandby()
	switch {
	case level == forCheckpoint && mayHaveStandby:
		return failure.Errorf(failure.Unavailable, "the checkpoint is in region %s only, since %s", r.term.Region, problem)
	case level != inBackground, standby != "" && !r.peers.Allows(s, standby):
		return r.dropStandby(ctx, s.Id)
	default:
		return nil
	}
}

// replicateTo makes a region the standby, with the last checkpoint.
func (r *replicator) replicateTo(ctx context.Context, s *state.Sandbox, region string, level syncLevel) error {
	last := s.Durability.Last
	if region == s.Ownership.GetStandby() {
		if isReplicated(s, level) {
			return nil
		}
		hasLast := hasUsableReplica(s) && s.Durability.Safe.Id == last.GetId()
		if hasLast && r.putReplica(ctx, s.Id, region, nil) == nil {
			return nil
		}
	}
	pin, ok := r.store.Pins.PinStored(last.GetSaved())
	if !ok {
		return state.ErrConflict
	}
	defer pin.Release()
	there, err := copyToRegion(ctx, r.store, r.peers, region, &schedulerpb.ReceiveRequest{
		Sandbox:     s,
		Saved:       last.Saved,
		TrustChunks: !r.statuses.Get(s.Id).isVerifying(),
		IgnoreQuota: true,
	})
	if err != nil {
		return err
	}
	checkpoint := last.Bare()
	checkpoint.Saved = there
	return r.putReplica(ctx, s.Id, region, checkpoint)
}

// putReplica gives a region the sandbox's record as it is now, and makes that region the standby.
// checkpoint is in that region's store, or nil if it is to keep the one that it has.
func (r *replicator) putReplica(ctx context.Context, id, region string, checkpoint *schedulerpb.Checkpoint) error {
	return r.ownership.withLock(ctx, id, func(s *state.Sandbox) error {
		err := checkReplicable(s, region, checkpoint)
		if err != nil {
			return err
		}
		runs := !s.Paused()
		if !runs { // now, since the answer may be lost
			r.statuses.noteStandbyKnowsItRuns(id, false)
		}
		if region != s.Ownership.Standby {
			if s, err = r.ownership.markUnsettled(s); err != nil {
				return err
			}
		}
		if err := sendReplica(ctx, r.peers, region, replicaOf(r.term, s, checkpoint)); err != nil {
			return err
		}
		replicated := &statepb.SetOwnership{Id: id, Revision: s.Revision}
		if checkpoint != nil {
			replicated.Checkpoint = checkpoint.Bare()
		}
		if s.Ownership.Unsettled {
			if s, err = r.nameStandby(ctx, s, region, checkpoint); err != nil {
				return err
			}
		}
		r.statuses.noteStandbyKnowsItRuns(id, runs)
		replicated.Ownership = s.Ownership
		_, err = r.ownership.commit(replicated)
		return err
	})
}

// checkReplicable fails if the sandbox has changed so that a replica would not stand for it.
func checkReplicable(s *state.Sandbox, region string, checkpoint *schedulerpb.Checkpoint) error {
	switch {
	case s.Ownership.GetLeaving():
		return state.ErrMoving
	case s.Ownership == nil:
		return ErrNoFederation
	case checkpoint == nil:
		if !hasUsableReplica(s) || region != s.Ownership.Standby {
			return state.ErrConflict
		}
	case checkpoint.Epoch != s.Epoch, s.Paused() && checkpoint.Id != s.Durability.Last.GetId():
		return state.ErrConflict
	}
	return nil
}

// nameStandby has the federation name a region that has a replica already.
func (r *replicator) nameStandby(
	ctx context.Context, s *state.Sandbox, region string, checkpoint *schedulerpb.Checkpoint,
) (*state.Sandbox, error) {
	s, err := r.ownership.change(ctx, s, r.term.Region, region)
	if err != nil {
		return nil, err
	}
	if s.Ownership.Standby != region { // an earlier request came first
		return nil, state.ErrConflict
	}
	// A forced failover cannot ask the federation, so the replica has to say who the standby is.
	return s, sendReplica(ctx, r.peers, region, replicaOf(r.term, s, checkpoint))
}

// dropStandby sees to it that no region can take a sandbox.
func (r *replicator) dropStandby(ctx context.Context, id string) error {
	return r.ownership.withLock(ctx, id, func(s *state.Sandbox) error {
		if s.Ownership.GetStandby() == "" && !s.Ownership.GetUnsettled() {
			return nil
		}
		s, err := r.ownership.markUnsettled(s)
		if err != nil {
			return err
		}
		s, err = r.ownership.change(ctx, s, r.term.Region, "")
		if err != nil {
			return err
		}
		if s.Ownership.Standby != "" { // an earlier request came first
			return state.ErrConflict
		}
		return nil
	})
}
