package state

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// A Replica is never modified either.
type Replica = schedulerpb.Replica

// Why a replica is refused.
var (
	ErrNoCheckpoint = errors.New("the standby has no checkpoint of the sandbox")
	ErrOutdated     = errors.New("the standby knows of a later state of the sandbox, or has it itself")
)

// SerialOf returns that of the title, when the replica was made.
func SerialOf(r *Replica) uint64 { return r.GetSandbox().GetOwnership().GetSerial() }

func (t *tables) putReplica(r *Replica) error {
	id := r.Sandbox.GetId()
	old := t.replicas[id]
	switch {
	case t.byID[id] != nil, t.traces[id].GetSerial() > SerialOf(r), slices.Contains(t.orders.Forced, r.Owner):
		return ErrOutdated
	case cmp.Or(cmp.Compare(SerialOf(r), SerialOf(old)), cmp.Compare(r.Sandbox.GetRevision(), old.GetSandbox().GetRevision())) < 0:
		return ErrOutdated
	case r.Checkpoint == nil && (old == nil || old.Owner != r.Owner || old.Checkpoint.Epoch != r.Sandbox.Epoch):
		return ErrNoCheckpoint
	case r.Checkpoint == nil:
		r.Checkpoint = old.Checkpoint
	}
	t.removeReplica(id)
	t.addReplica(r)
	return nil
}

func (t *tables) addReplica(r *Replica) {
	t.replicas[r.Sandbox.Id] = r
	t.use(1, r.Checkpoint.Saved.GetId())
}

func (t *tables) removeReplica(id string) {
	if r := t.replicas[id]; r != nil {
		delete(t.replicas, id)
		t.use(-1, r.Checkpoint.Saved.GetId())
	}
}

func (t *tables) dropReplica(d *statepb.DropReplica) {
	if r := t.replicas[d.Id]; r != nil && SerialOf(r) == d.Serial {
		t.removeReplica(d.Id)
		if d.Ended {
			t.addLoss(&statepb.Loss{Id: d.Id, Tenant: r.Sandbox.Tenant})
		}
	}
}

// adopt leaves a paused sandbox paused, and any other in transit.
func (t *tables) adopt(a *statepb.Adopt) ([]*Sandbox, error) {
	r := t.replicas[a.Id]
	if r == nil || SerialOf(r) > a.Ownership.GetSerial() {
		return nil, ErrConflict
	}
	s := proto.CloneOf(r.Sandbox)
	hasRunSince := !s.Paused() || s.InTransit
	if !s.Paused() {
		s.PausedUnixMs, s.InTransit, s.Suspended = t.nowUnixMs, true, false
	}
	s.Region, s.Ownership, s.Epoch, s.Node, s.Confirmed = a.Region, a.Ownership, a.Epoch, "", true
	s.Saved, s.SavedUnixMs, s.Revision = r.Checkpoint.Saved, r.Checkpoint.TakenUnixMs, s.Revision+1
	if s.Rewind != nil { // the standby's checkpoint may be older than the one that it went back to
		s.Rewind = s.RewindTo(s.SavedUnixMs, s.Rewind.Cause)
	}
	setLast(s, r.Checkpoint.Id, r.Checkpoint.TakenUnixMs, r.Checkpoint.Saved)
	if t.byKey[tenantKey{s.Tenant, s.Idempotency.GetKey()}] != nil {
		s.Idempotency = nil
	}
	event := &schedulerpb.Event{Kind: schedulerpb.Event_KIND_MOVED, From: r.Owner}
	if !a.Planned {
		event.Kind, event.Checkpoint = schedulerpb.Event_KIND_REGION_LOST, r.Checkpoint.Bare()
	}
	if !a.Planned && hasRunSince {
		t.rewind(s, event, a.Tell)
	} else {
		t.addEvent(s, event)
	}
	t.add(s)
	t.removeReplica(a.Id)
	t.forgetLoss(a.Id)
	delete(t.traces, a.Id)
	return []*Sandbox{s}, nil
}

// Replica returns nil unless the region holds one of the sandbox.
func (s *Store) Replica(id string) *Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.replicas[id]
}

// Replicas returns all of them.
func (s *Store) Replicas() []*Replica {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.replicas))
}
