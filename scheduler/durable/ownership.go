package durable

import (
	"cmp"
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// auditEvery is how often replicas and tombstones are compared with their ownership records, in
// case word of a change was lost.
const auditEvery = 15 * time.Second

// ErrNoFederation is why a sandbox's owner or standby cannot change now.
var ErrNoFederation = failure.Errorf(failure.Unavailable,
	"the federation is unavailable, and it decides where a sandbox belongs; try again")

// Ownership changes the federation's ownership records, and keeps the region's own record of
// each sandbox in step.
//
// It marks, and then asks: before it asks for a change, it marks the sandbox as unsettled or
// leaving. If it never hears the answer, any leader claims the sandbox again. That bars the change
// if it has not been made, and reveals it if it has.
type Ownership struct {
	term       *term.Term
	nodes      *nodes.Client
	peers      *peers.Peers
	lease      *leases.Region
	pins       *storage.Pins
	federation Federation
}

// OwnershipStateOf returns what a region keeps of an ownership record that names it as the owner.
func OwnershipStateOf(record *directorypb.Ownership) *schedulerpb.OwnershipState {
	return &schedulerpb.OwnershipState{Serial: record.Serial, Generation: record.Generation, Standby: record.Standby}
}

// withLock calls fn with a sandbox as it is once its Ownership lock is held. The methods that
// take a sandbox need that lock.
func (o *Ownership) withLock(ctx context.Context, id string, fn func(*state.Sandbox) error) error {
	unlock, err := o.term.Locks.Ownership.Lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	s := o.term.Record.Get(id)
	if s == nil {
		return state.ErrNotFound
	}
	return fn(s)
}

// ask is the federation's compare-and-swap. It returns the record as it now is, changed or not.
func (o *Ownership) ask(ctx context.Context, change *directorypb.OwnershipChange) (*directorypb.Ownership, error) {
	if !o.lease.MayAskFederation() {
		return nil, ErrNoFederation
	}
	record, err := o.federation.ChangeOwnership(ctx, change)
	if err != nil && !connect.IsWireError(err) {
		return nil, ErrNoFederation
	}
	return record, err
}

// read returns a record with a serial of zero if there is none.
func (o *Ownership) read(id string) (*directorypb.Ownership, error) {
	if !o.lease.MayAskFederation() {
		return nil, ErrNoFederation
	}
	records, err := o.federation.Ownerships(o.term.Context(), []string{id})
	return cmp.Or(records[id], &directorypb.Ownership{}), err
}

// claim makes a sandbox's ownership record, or confirms it as this region knows it.
func (o *Ownership) claim(ctx context.Context, s *state.Sandbox) error {
	_, err := o.change(ctx, s, o.term.Region, s.Ownership.GetStandby())
	return err
}

// lockAndClaim is claim, for a caller without the lock.
func (o *Ownership) lockAndClaim(ctx context.Context, id string) error {
	return o.withLock(ctx, id, func(s *state.Sandbox) error { return o.claim(ctx, s) })
}

// change asks for a new owner and standby, and makes the region's record agree with whatever the
// answer is. It returns the sandbox, or state.ErrNotFound if that is no longer this region's.
func (o *Ownership) change(ctx context.Context, s *state.Sandbox, owner, standby string) (*state.Sandbox, error) {
	// An ordinary sandbox leaves a tombstone only if it is marked. Without one, nobody would end
	// an ownership record that this region has not heard of.
	if s.Ownership == nil && !s.Durable() {
		if _, err := o.commit(&statepb.SetOwnership{Id: s.Id, Ownership: &schedulerpb.OwnershipState{}}); err != nil {
			return nil, err
		}
	}
	known := s.Ownership.GetSerial()
	record, err := o.ask(ctx, &directorypb.OwnershipChange{Id: s.Id, Serial: known, Owner: owner, Standby: standby})
	switch {
	case err != nil:
		return nil, err
	case record.Serial == known:
		return nil, failure.Errorf(failure.Unavailable, "region %s has no lease from the federation; try again", owner)
	case record.Owner != o.term.Region:
		if err := o.depart(s.Id, known, record); err != nil {
			return nil, err
		}
		return nil, state.ErrNotFound
	}
	updated, err := o.commit(&statepb.SetOwnership{Id: s.Id, Ownership: OwnershipStateOf(record)})
	if err != nil {
		return nil, err
	}
	if old := s.Ownership.GetStandby(); old != record.Standby {
		o.notify(old, s.Id)
	}
	return updated, nil
}

// markUnsettled is called before another standby is asked for.
func (o *Ownership) markUnsettled(s *state.Sandbox) (*state.Sandbox, error) {
	return o.edit(s, func(own *schedulerpb.OwnershipState) { own.Unsettled = true })
}

// markLeaving is called before another owner is asked for.
func (o *Ownership) markLeaving(s *state.Sandbox) (*state.Sandbox, error) {
	return o.edit(s, func(own *schedulerpb.OwnershipState) { own.Leaving = true })
}

// edit changes only this region's record.
func (o *Ownership) edit(s *state.Sandbox, edit func(*schedulerpb.OwnershipState)) (*state.Sandbox, error) {
	edited := proto.CloneOf(s.Ownership)
	edit(edited)
	return o.commit(&statepb.SetOwnership{Id: s.Id, Ownership: edited})
}

func (o *Ownership) commit(set *statepb.SetOwnership) (*state.Sandbox, error) {
	return o.term.Update(&statepb.Entry{Kind: &statepb.Entry_SetOwnership{SetOwnership: set}})
}

// notify has a region, if one is named, look at a sandbox's ownership record. If it does not
// hear, its audit does the same.
func (o *Ownership) notify(region, id string) {
	if region != "" {
		o.term.Go(func() { _, _ = askToResolve(o.term.Context(), o.peers, region, id) })
	}
}

// askToResolve calls Failover.Resolve in another region.
func askToResolve(ctx context.Context, others *peers.Peers, region, id string) (*schedulerpb.ResumeResponse, error) {
	return peers.Call(ctx, others, region, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Review)
}

// depart discards what this region has of a sandbox that another owns, or that has ended.
func (o *Ownership) depart(id string, knownSerial uint64, record *directorypb.Ownership) error {
	depart := &statepb.Depart{Id: id, Serial: record.GetSerial(), KnownSerial: knownSerial}
	removed, err := o.term.Commit(&statepb.Entry{Kind: &statepb.Entry_Depart{Depart: depart}})
	for _, s := range removed {
		if !s.Ownership.GetLeaving() {
			o.term.Logger.Warn("discarding a stale copy of a sandbox", "sandbox", id, "owner", record.GetOwner())
		}
		o.pins.NoteGarbage()
		if s.Node != "" {
			o.nodes.StopSoon(s)
		}
	}
	return err
}
