package durable

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// transit gets a sandbox that is in transit running again: here, or in a region that it hands
// the sandbox over to. Its methods are called with the Sandbox lock held.
type transit struct {
	term      *term.Term
	nodes     *nodes.Client
	peers     *peers.Peers
	lease     *leases.Region
	store     *storage.Store
	placer    *copies.Placer
	replacer  *copies.Replacer
	ownership *Ownership
	statuses  *Statuses
}

// resume runs a sandbox, here if it can. It does nothing to one that is not in transit.
func (tr *transit) resume(id string) {
	s, ok := tr.find(id)
	if !ok {
		return
	}
	ctx, cancel := context.WithTimeout(tr.term.Context(), moveTimeout)
	defer cancel()
	// A scheduler that has just started may only not have heard its nodes yet.
	if !tr.placer.HasRoomFor(s.Tenant, s.Saved) && tr.nodes.HasHadTimeToHear() && tr.lease.MayAskFederation() {
		tr.sendAway(ctx, s)
	}
	var err error
	if s, ok := tr.find(id); ok {
		_, err = tr.runOn(ctx, s, "")
	}
	if err != nil && !tr.term.IsOver() {
		tr.term.Logger.Warn("starting a sandbox that is in transit; it is tried again", "sandbox", id, "error", err)
	}
	tr.statuses.NoteMove(id, err)
}

// find returns a sandbox that is in transit, and certainly this region's.
func (tr *transit) find(id string) (_ *state.Sandbox, ok bool) {
	s := tr.term.Record.Get(id)
	return s, s != nil && state.PhaseOf(s) == state.InTransit && tr.lease.CheckOwned(s) == nil
}

// runOn starts a copy in this region, if it can on the node named.
func (tr *transit) runOn(ctx context.Context, s *state.Sandbox, node string) (*schedulerpb.ResumeResponse, error) {
	from := proto.CloneOf(s.Saved)
	from.Node = cmp.Or(node, from.Node)
	return tr.replacer.Replace(ctx, s, &nodepb.Place{From: from, PausedEpoch: s.Epoch}, 0)
}

// hasNoNodes reports whether nothing can be read from the region's store.
func (tr *transit) hasNoNodes() bool { return len(tr.nodes.WithStore()) == 0 }

// standbyCanRun reports whether a sandbox that has no node here could go to its standby.
func (tr *transit) standbyCanRun(s *state.Sandbox) bool {
	return tr.peers.HasWorkingStandby(s) && tr.lease.MayAskFederation()
}

// sendAway hands over a sandbox that no node here can run.
func (tr *transit) sendAway(ctx context.Context, s *state.Sandbox) {
	if tr.hasNoNodes() {
		// The standby's checkpoint may be older than ours. That will do only for a sandbox that
		// has gone back in time anyway.
		event := state.LastEvent(s)
		if tr.standbyCanRun(s) && event != nil && event.Checkpoint.GetId() == s.Durability.Last.GetId() {
			_, _ = tr.handOver(ctx, s, s.Ownership.Standby, nil)
		}
		return
	}
	pin, ok := tr.store.Pins.PinStored(s.Saved)
	if !ok {
		return
	}
	defer pin.Release()
	for _, region := range tr.peers.Destinations(s) {
		req := &schedulerpb.ReceiveRequest{Sandbox: s, Saved: s.Saved, ToRun: true, IgnoreQuota: true}
		if there, err := copyToRegion(ctx, tr.store, tr.peers, region, req); err == nil {
			_, _ = tr.handOver(ctx, s, region, there)
			return
		}
	}
}

// handOver gives a paused sandbox to a region, and waits until that has it. there is its pause in
// that region's store. If it is nil, the region is the standby, and goes on from its own checkpoint.
func (tr *transit) handOver(
	ctx context.Context, paused *state.Sandbox, region string, there *nodepb.Saved,
) (*schedulerpb.ResumeResponse, error) {
	err := tr.ownership.withLock(ctx, paused.Id, func(s *state.Sandbox) error { return tr.giveUp(ctx, s, region, there) })
	if err != nil {
		return nil, err
	}
	reply, err := askToResolve(ctx, tr.peers, region, paused.Id)
	if err != nil || reply.Sandbox == nil {
		return nil, failure.Errorf(failure.Elsewhere, "it has left, and its arrival is not confirmed")
	}
	return reply, nil
}

// giveUp returns nil only if another region now owns the sandbox. The caller holds the Ownership lock.
func (tr *transit) giveUp(ctx context.Context, s *state.Sandbox, region string, there *nodepb.Saved) error {
	var err error
	if s.Ownership.GetSerial() == 0 {
		if s, err = tr.ownership.change(ctx, s, tr.term.Region, ""); err != nil {
			return err
		}
	}
	if s, err = tr.ownership.markLeaving(s); err != nil {
		return err
	}
	err = sendReplica(ctx, tr.peers, region, tr.lastReplica(s, there))
	if err == nil {
		_, err = tr.ownership.change(ctx, s, region, "")
	}
	if errors.Is(err, state.ErrNotFound) && tr.term.Record.Tombstone(s.Id).GetLeft() {
		tr.ownership.notify(s.Ownership.Standby, s.Id)
		return nil
	}
	if now := tr.term.Record.Get(s.Id); now.GetOwnership().GetLeaving() {
		_ = tr.ownership.claim(ctx, now) // or the Reconciler does
	}
	return cmp.Or(err, state.ErrConflict)
}

// lastReplica returns the one from which another region goes on.
func (tr *transit) lastReplica(s *state.Sandbox, there *nodepb.Saved) *state.Replica {
	if there != nil {
		pause := &schedulerpb.Checkpoint{Id: s.Saved.GetId(), TakenUnixMs: s.PausedUnixMs}
		sent := cmp.Or(s.Durability.GetLast(), pause).Bare()
		sent.Saved = there
		return replicaOf(tr.term, s, sent)
	}
	safe := s.Durability.Safe
	replica := replicaOf(tr.term, s, nil)
	replica.Sandbox.Epoch = safe.GetEpoch()
	if event := state.LastEvent(replica.Sandbox); event != nil && safe.GetId() != s.Durability.Last.GetId() {
		event.Checkpoint = safe
	}
	return replica
}
