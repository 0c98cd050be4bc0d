package durable

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// receivedKept is how long a snapshot from another region waits for the replica that names it.
const receivedKept = 30 * time.Second

var errNotAllowed = failure.Errorf(failure.Unavailable, "the sandbox may not be there")

// Standby takes other regions' sandboxes, as their standby or as the destination of a move. Each
// comes as a snapshot (Receive), and then as a replica that names the snapshot (PutReplica).
type Standby struct {
	term   *term.Term
	nodes  *nodes.Client
	peers  *peers.Peers
	store  *storage.Store
	placer *copies.Placer
	// received has the snapshots that no replica names yet, by ID.
	received term.Map[*storage.Pin]
}

// Receive copies a snapshot from the calling region's store into this one's.
func (sb *Standby) Receive(ctx context.Context, caller string, req *schedulerpb.ReceiveRequest) (*nodepb.Saved, error) {
	if req.Sandbox == nil || req.Saved == nil || req.Source.GetRegion() != caller {
		return nil, failure.Errorf(failure.Conflict, "the request is not whole, or not the caller's own")
	}
	node, err := sb.admit(ctx, req)
	if err != nil {
		return nil, err
	}
	// It gets an ID of our own, since one that has been garbage must never come back.
	ref := &nodepb.StoredRef{Tenant: req.Sandbox.Tenant, Id: ids.Random()}
	earlier := sb.earlierOf(caller, req)
	logKey := sb.pin(ref.Id, req, earlier.GetTimelineKey())
	receive := &nodepb.Receive{Tenant: ref.Tenant, Source: req.Source, TrustChunks: req.TrustChunks}
	if logKey != earlier.GetTimelineKey() || req.Saved.Position.GetLatest() != earlier.GetPosition().GetLatest() {
		receive.TimelineKey = logKey
	}
	saved, err := sb.fetch(ctx, node, ref, receive, req)
	sb.release(req.Base.GetId())
	if err != nil {
		sb.release(ref.Id)
		return nil, err
	}
	time.AfterFunc(receivedKept, func() { sb.release(ref.Id) })
	saved.Position, saved.TimelineKey = req.Saved.Position, logKey
	return saved, nil
}

// earlierOf returns the last snapshot that has brought the sandbox's timeline here, or nil.
func (sb *Standby) earlierOf(caller string, req *schedulerpb.ReceiveRequest) *nodepb.Saved {
	if !req.WithTimeline {
		return nil
	}
	if replica := sb.term.Record.Replica(req.Sandbox.Id); req.Base == nil && replica.GetOwner() == caller {
		return replica.Checkpoint.GetSaved()
	}
	return req.Base
}

// pin keeps a snapshot that is about to be received. It returns the key of the log that is to have the
// sandbox's timeline, if there is one. That is the earlier log, unless it may have been garbage meanwhile.
func (sb *Standby) pin(id string, req *schedulerpb.ReceiveRequest, earlierKey string) (logKey string) {
	pins, image := sb.store.Pins, req.Saved.Spec.GetImage()
	if !req.WithTimeline {
		sb.received.Set(id, pins.PinNew(id, image))
		return ""
	}
	logKey = id
	if earlierKey != "" {
		defer pins.PinTimeline(timelinepb.New(earlierKey)).Release()
		isHeld := sb.received.Get(req.Base.GetId()) != nil
		if isHeld || sb.term.Record.Uses(timelinepb.LogID(earlierKey, 0)) {
			logKey = earlierKey
		}
	}
	sb.received.Set(id, pins.PinReceived(id, image, logKey))
	return logKey
}

// admit returns a node that could run the sandbox.
func (sb *Standby) admit(ctx context.Context, req *schedulerpb.ReceiveRequest) (node string, _ error) {
	s := req.Sandbox
	replica := sb.term.Record.Replica(s.Id)
	if !sb.peers.Allows(s, sb.term.Region) {
		return "", errNotAllowed
	}
	if sb.term.Record.OperatorState().Draining && (req.ToRun || replica == nil) {
		return "", failure.Errorf(failure.Unavailable, "it is draining")
	}
	if err := sb.checkQuota(req); err != nil {
		return "", err
	}
	if err := sb.store.Parts.Receive(ctx, req); err != nil {
		return "", err
	}
	// The node that took the last one knows which layers the store has.
	from := proto.CloneOf(req.Saved)
	from.Node = cmp.Or(req.Base.GetNode(), replica.GetCheckpoint().GetSaved().GetNode())
	node, err := sb.placer.FindNode(s.Tenant, from)
	if err != nil {
		return "", err
	}
	return node, sb.store.Parts.Install(ctx, node, from) // now, so that a failover does not wait for them
}

func (sb *Standby) checkQuota(req *schedulerpb.ReceiveRequest) error {
	switch {
	case req.IgnoreQuota:
		return nil
	case req.ToRun:
		return sb.placer.Begin(&nodepb.Place{Tenant: req.Sandbox.Tenant}).CheckQuota(req.Sandbox.Id, req.Saved.Spec)
	default:
		return sb.store.CheckQuota(req.Sandbox.Tenant)
	}
}

func (sb *Standby) fetch(
	ctx context.Context, node string, ref *nodepb.StoredRef, receive *nodepb.Receive, req *schedulerpb.ReceiveRequest,
) (*nodepb.Saved, error) {
	reply, err := sb.nodes.CompleteJob(ctx, node, &nodepb.Job{Id: ref.Id, Kind: &nodepb.Job_Receive{Receive: receive}})
	if err != nil {
		return nil, err
	}
	if !req.ToRun {
		return reply.Saved, nil
	}
	return reply.Saved, sb.store.Unpack(ctx, node, ref, req.Base.GetId())
}

func (sb *Standby) release(id string) {
	if pin, ok := sb.received.Delete(id); ok {
		pin.Release()
	}
}

// PutReplica commits a replica of the calling region's. One without a checkpoint keeps the last one's.
func (sb *Standby) PutReplica(caller string, replica *state.Replica) error {
	if replica.Sandbox.GetOwnership() == nil || replica.Owner != caller {
		return failure.Errorf(failure.Conflict, "the replica is not whole, or not the caller's own")
	}
	if !sb.peers.Allows(replica.Sandbox, sb.term.Region) {
		return errNotAllowed
	}
	if replica.Checkpoint != nil {
		saved := replica.Checkpoint.Saved
		pin, ok := sb.received.Delete(saved.GetId())
		if !ok { // this is a repeat, or it was an earlier leader that received the snapshot
			pin, ok = sb.store.Pins.PinStored(saved)
		}
		if !ok {
			return failure.Errorf(failure.Unavailable, "it has not kept the checkpoint; try again")
		}
		defer pin.Release()
		defer sb.store.Pins.NoteCheckpoint(saved)
	}
	_, err := sb.term.Commit(&statepb.Entry{Kind: &statepb.Entry_PutReplica{PutReplica: replica}})
	if errors.Is(err, state.ErrOutdated) || errors.Is(err, state.ErrNoCheckpoint) {
		return failure.New(failure.Conflict, err)
	}
	return err
}
