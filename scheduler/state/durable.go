package state

import (
	"cmp"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// maxEvents is how many a sandbox keeps.
const maxEvents = 16

// setLast does nothing to an ordinary sandbox.
func setLast(s *Sandbox, id string, takenUnixMs int64, saved *nodepb.Saved) {
	if s.Durable() {
		s.Durability.Last = &schedulerpb.Checkpoint{Id: id, TakenUnixMs: takenUnixMs, Epoch: s.Epoch, Saved: saved}
	}
}

func (t *tables) addEvent(s *Sandbox, event *schedulerpb.Event) {
	event.UnixMs, event.Region = t.nowUnixMs, s.Home()
	s.Events = append(s.Events[max(0, len(s.Events)+1-maxEvents):], event)
}

func (t *tables) checkpointed(c *statepb.Checkpointed) ([]*Sandbox, error) {
	old := t.byID[c.Id]
	if old == nil {
		return nil, ErrNotFound
	}
	if !old.Durable() || !old.Running() || old.Epoch != c.Checkpoint.GetEpoch() {
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) { s.Durability.Last, s.Saved = c.Checkpoint, nil })}, nil
}

func (t *tables) strand(e *statepb.MarkForRestore) ([]*Sandbox, error) {
	old := t.byID[e.Id]
	if old == nil || old.Epoch != e.Epoch || old.Paused() || old.Durability.GetLast() == nil {
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		last := s.Durability.Last
		s.Pausing, s.InTransit, s.Suspended = nil, true, false
		s.Saved, s.SavedUnixMs, s.PausedUnixMs = last.Saved, last.TakenUnixMs, t.nowUnixMs
		e.Event.Checkpoint = last.Bare()
		t.rewind(s, e.Event, e.Tell)
	})}, nil
}

func (t *tables) setCustody(e *statepb.SetOwnership) ([]*Sandbox, error) {
	old := t.byID[e.Id]
	if old == nil {
		return nil, ErrNotFound
	}
	if old.Ownership.GetSerial() > e.Ownership.GetSerial() {
		return nil, ErrConflict
	}
	return []*Sandbox{t.annotate(old, func(s *Sandbox) {
		if d := s.Durability; d != nil {
			if e.Ownership.GetStandby() != old.Ownership.GetStandby() {
				d.Safe, d.ReplicatedRevision = nil, 0
			} else if old.Ownership.GetLeaving() { // the standby may take it to be on its way still
				d.ReplicatedRevision = 0
			}
			d.Safe, d.ReplicatedRevision = cmp.Or(e.Checkpoint, d.Safe), max(e.Revision, d.ReplicatedRevision)
		}
		s.Ownership = e.Ownership
	})}, nil
}

// depart returns the sandbox, if it has removed one.
func (t *tables) depart(d *statepb.Depart) []*Sandbox {
	isOutdated := func(serial uint64) bool { return serial < d.Serial || d.Serial == 0 && serial == d.KnownSerial }
	if trace := t.traces[d.Id]; trace != nil && isOutdated(trace.Serial) {
		t.leave(d.Id, trace.Tenant, d.Serial)
	}
	s := t.byID[d.Id]
	if s == nil || !isOutdated(s.Ownership.GetSerial()) {
		return nil
	}
	t.drop(s)
	t.leave(s.Id, s.Tenant, d.Serial)
	return []*Sandbox{s}
}

func (t *tables) leave(id, tenant string, serial uint64) {
	if serial == 0 { // it has ended, here or in a region that took it
		delete(t.traces, id)
		if t.lossByID[id] == nil {
			t.addLoss(&statepb.Loss{Id: id, Tenant: tenant})
		}
		return
	}
	t.traces[id] = &statepb.Tombstone{Id: id, Tenant: tenant, Serial: serial, Left: true}
	t.forgetLoss(id)
}

func (t *tables) forgetLoss(id string) {
	if t.lossByID[id] != nil {
		delete(t.lossByID, id)
		t.losses = slices.DeleteFunc(t.losses, func(loss *statepb.Loss) bool { return loss.Id == id })
	}
}

// Tended returns the sandboxes that are durable, in transit or leaving.
func (s *Store) Tended() []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.tended))
}

// All returns every sandbox.
func (s *Store) All() []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.byID))
}

// Trace returns nil unless a sandbox is off the record, and may still have a title.
func (s *Store) Tombstone(id string) *statepb.Tombstone {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.traces[id]
}

// Traces returns all of them.
func (s *Store) Tombstones() []*statepb.Tombstone {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.traces))
}

// Orders returns the operator's. They must not be modified.
func (s *Store) OperatorState() *schedulerpb.OperatorState {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.orders
}
