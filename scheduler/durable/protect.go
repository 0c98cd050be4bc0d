package durable

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// standbyWait is how long a durable create waits for a standby. It outlasts another region's election.
	standbyWait  = 10 * time.Second
	standbyRetry = 500 * time.Millisecond
)

// A Protector is what users' calls wait for, so that no failover can undo what they were told.
type Protector struct {
	term         *term.Term
	lease        *leases.Region
	granter      *leases.Granter
	saver        *copies.Saver
	labels       *storage.Labels
	ownership    *Ownership
	checkpointer *checkpointer
	replicator   *replicator
	transit      *transit
	statuses     *Statuses
}

// Siblings are the children of one fork.
type Siblings struct {
	// Snapshot is what they start from. It is their first checkpoint.
	Snapshot *nodepb.Saved
	// first goes to the standby ahead of the others, which then find its layers there.
	first term.Once
}

// Protect gives a new durable sandbox its ownership record, its lease, its first checkpoint and
// its standby. siblings is nil unless it is a fork's child. The caller holds the Sandbox lock.
func (p *Protector) Protect(ctx context.Context, id string, siblings *Siblings) error {
	if !p.lease.IsSelfGranted() {
		if err := p.ownership.lockAndClaim(ctx, id); err != nil {
			return err
		}
	}
	s := p.term.Record.Get(id)
	if !s.Running() {
		return state.ErrConflict
	}
	if err := p.lease.Await(ctx); err != nil {
		return err
	}
	p.granter.GrantNow(s.Node)
	if err := p.takeFirstCheckpoint(ctx, s, siblings); err != nil {
		return err
	}
	return p.awaitStandby(ctx, id)
}

func (p *Protector) takeFirstCheckpoint(ctx context.Context, s *state.Sandbox, siblings *Siblings) error {
	if siblings == nil {
		return p.checkpointer.take(ctx, s, always)
	}
	if err := p.checkpointer.commit(s, siblings.Snapshot, time.Now(), always); err != nil {
		return err
	}
	siblings.first.Do(func() { _ = p.replicator.replicate(ctx, s.Id, forChange) }) // awaitStandby tries again
	return nil
}

// awaitStandby fails unless another region has the sandbox's checkpoint, or it may be in no other.
func (p *Protector) awaitStandby(ctx context.Context, id string) error {
	began := time.Now()
	for {
		err := p.replicator.replicate(ctx, id, forCheckpoint)
		if failure.ReasonOf(err) != failure.Unavailable {
			return err
		}
		if time.Since(began) > standbyWait || ctx.Err() != nil || !p.term.Sleep(standbyRetry) {
			why := cmp.Or(p.statuses.Get(id).replicating.Problem, failure.Message(err))
			return failure.Errorf(failure.Unavailable, "a durable sandbox needs a standby, and has none since %s. "+
				"To accept that it is lost with this region, give it the metadata %s=%s",
				why, api.MetadataRegions, p.term.Region)
		}
	}
}

// Replicate returns nil once no failover could undo what is on record of a sandbox.
func (p *Protector) Replicate(ctx context.Context, id string) error {
	return p.replicator.replicate(ctx, id, forChange)
}

// AllowCalls returns nil once calls may go to a sandbox's copy. A resume that was never
// acknowledged may have left the standby with a paused replica, and a failover to that would
// lose the calls' work without telling anybody.
func (p *Protector) AllowCalls(ctx context.Context, s *state.Sandbox) error {
	if !s.Durable() || s.Paused() || s.Ownership.GetStandby() == "" {
		return nil
	}
	if hasUsableReplica(s) || p.statuses.Get(s.Id).standbyKnowsItRuns {
		return nil
	}
	_, err := p.Acknowledge(ctx, s)
	return err
}

// Acknowledge ends every call that has changed a sandbox. It replicates the change, and returns
// the sandbox as its user is to see it. It does nothing to an ordinary one.
func (p *Protector) Acknowledge(ctx context.Context, s *state.Sandbox) (*state.Sandbox, error) {
	if !s.Durable() {
		return s, nil
	}
	err := p.Replicate(ctx, s.Id)
	if errors.Is(err, ErrNoFederation) {
		return nil, failure.Errorf(failure.InDoubt, "the change is on record, but a failover could still undo it")
	}
	if err != nil {
		return nil, err
	}
	// It is shown as this call left it, with what the standby has now.
	shown := proto.CloneOf(s)
	now := cmp.Or(p.term.Record.Get(s.Id), s)
	shown.Ownership, shown.Durability = now.Ownership, now.Durability
	return p.statuses.Present(shown), nil
}

// Checkpoint returns once the standby has a sandbox as it is now.
func (p *Protector) Checkpoint(ctx context.Context, ref *schedulerpb.Ref) (*state.Sandbox, error) {
	s, err := p.lease.FindAvailable(ref)
	if err != nil {
		return nil, err
	}
	if !s.Durable() {
		return nil, failure.Errorf(failure.Conflict,
			"the sandbox is not durable; create it with the metadata skerry.durable, such as 10s, or take a snapshot")
	}
	s, unlock, err := p.saver.Acquire(ctx, s.Id)
	if err != nil {
		return nil, err
	}
	if s.Running() { // a pause is a checkpoint already
		err = p.checkpointer.take(ctx, s, asked)
	}
	unlock()
	if err != nil {
		return nil, err
	}
	err = p.replicator.replicate(ctx, s.Id, forCheckpoint)
	p.labels.Note(s.Tenant, s.Id) // unlike a periodic checkpoint, this one is acknowledged
	if err != nil {
		return nil, err
	}
	return p.Acknowledge(ctx, s)
}

// MoveToStandby is for a suspended sandbox that no node here can wake. It reports whether the
// sandbox has gone to its standby. The caller holds the Sandbox lock.
func (p *Protector) MoveToStandby(ctx context.Context, s *state.Sandbox) bool {
	if !s.Durable() || !p.transit.hasNoNodes() || !p.transit.standbyCanRun(s) || !StandbyHasLastCheckpoint(s) {
		return false
	}
	_, err := p.transit.handOver(ctx, s, s.Ownership.Standby, nil)
	return err == nil
}
