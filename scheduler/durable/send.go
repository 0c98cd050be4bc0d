package durable

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// These are the two calls with which an owner gives another region a sandbox. Standby answers them.

// ErrNoDestination is why a sandbox that may be in other regions can go to none.
var ErrNoDestination = errors.New("every other region that it may be in is down or draining")

// copyToRegion has a region fetch a snapshot that is pinned here, with its sandbox's timeline, and returns what
// it is there.
func copyToRegion(
	ctx context.Context, store *storage.Store, others *peers.Peers, region string, req *schedulerpb.ReceiveRequest,
) (*nodepb.Saved, error) {
	s := req.Sandbox
	ref := &nodepb.StoredRef{Tenant: s.Tenant, Id: req.Saved.Id}
	offer := &nodepb.Offer{Ref: ref, Region: region, Timeline: s.Timeline}
	source, err := store.Offer(ctx, req.Saved.Node, offer)
	if err != nil {
		return nil, err
	}
	req.Source = source
	req.WithTimeline = s.Timeline != nil
	if req.WithTimeline && s.Paused() { // if it has gone back in time, it has later steps than its pause
		req.Saved = proto.CloneOf(req.Saved)
		req.Saved.Position = s.Timeline.At(req.Saved.Position).Position
	}
	req.Parts = store.Parts.BuildsOf(req.Saved)
	req.Sandbox = &state.Sandbox{Id: s.Id, Tenant: s.Tenant, Metadata: s.Metadata}
	return peers.Call(ctx, others, region, req, schedulerpb.SchedulerClient.Receive)
}

// sendReplica has a region commit a replica.
func sendReplica(ctx context.Context, others *peers.Peers, region string, replica *state.Replica) error {
	_, err := peers.Call(ctx, others, region, replica, schedulerpb.SchedulerClient.Hold)
	return err
}

// replicaOf leaves out all that refers to the owner's store.
func replicaOf(t *term.Term, s *state.Sandbox, checkpoint *schedulerpb.Checkpoint) *state.Replica {
	s = proto.CloneOf(s)
	s.Saved = nil
	s.SavedUnixMs = 0
	s.Pausing = nil
	if s.Durable() {
		s.Durability = &schedulerpb.Durability{IntervalMs: s.Durability.IntervalMs}
	}
	events := t.Record.Events.Handover(s.Tenant, s.Id)
	return &state.Replica{Sandbox: s, Owner: t.Region, Checkpoint: checkpoint, Events: events}
}
