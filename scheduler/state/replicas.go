package state

import (
	"errors"
	"maps"
	"slices"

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

// SerialOf returns the serial that the sandbox's ownership record had when the replica was made.
func SerialOf(r *Replica) uint64 { return r.GetSandbox().GetOwnership().GetSerial() }

func (t *tables) putReplica(r *Replica) error {
	id := r.Sandbox.GetId()
	old := t.replicas[id]
	switch {
	case t.byID[id] != nil, t.tombstones[id].GetSerial() > SerialOf(r), isOlder(r, old):
		return ErrOutdated
	case slices.Contains(t.operator.Forced, r.Owner):
		return ErrOutdated
	case r.Checkpoint == nil && (old == nil || old.Owner != r.Owner || old.Checkpoint.Epoch != r.Sandbox.Epoch):
		return ErrNoCheckpoint
	case r.Checkpoint == nil:
		r.Checkpoint = old.Checkpoint
	}
	localizeTimeline(r)
	t.removeReplica(id)
	t.addReplica(r)
	return nil
}

func isOlder(r, than *Replica) bool {
	if SerialOf(r) != SerialOf(than) {
		return SerialOf(r) < SerialOf(than)
	}
	return r.Sandbox.GetRevision() < than.GetSandbox().GetRevision()
}

func (t *tables) addReplica(r *Replica) {
	t.replicas[r.Sandbox.Id] = r
	t.use(1, r.Checkpoint.Saved.GetId())
	t.timelines.add(r.Sandbox, true)
}

func (t *tables) removeReplica(id string) {
	if r := t.replicas[id]; r != nil {
		delete(t.replicas, id)
		t.use(-1, r.Checkpoint.Saved.GetId())
		t.timelines.drop(r.Sandbox, true)
	}
}

func (t *tables) dropReplica(d *statepb.DropReplica) {
	if r := t.replicas[d.Id]; r != nil && SerialOf(r) == d.Serial {
		t.removeReplica(d.Id)
		if d.Ended {
			t.losses.add(&statepb.Loss{Id: d.Id, Tenant: r.Sandbox.Tenant})
		}
	}
}

func (t *tables) adopt(a *statepb.Adopt) ([]*Sandbox, error) {
	r := t.replicas[a.Id]
	if r == nil || SerialOf(r) > a.Ownership.GetSerial() {
		return nil, ErrConflict
	}
	s, rewound := adopt(r, a, t.nowUnixMs)
	if t.byKey[keyOf(s)] != nil {
		s.Idempotency = nil
	}
	if rewound {
		t.addRewindIncident(s)
	}
	t.announce.adopted(r, s, a.Planned, rewound)
	t.add(s)
	t.removeReplica(a.Id)
	t.losses.forget(a.Id)
	delete(t.tombstones, a.Id)
	return []*Sandbox{s}, nil
}

// Replica returns nil unless the region stores one of the sandbox.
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
