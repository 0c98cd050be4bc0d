package state

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/statepb"
)

// tombstoneOf is for a sandbox that has been removed, and whose ownership record has yet to be ended.
func tombstoneOf(s *Sandbox) *statepb.Tombstone {
	o := s.Ownership
	return &statepb.Tombstone{
		Id:      s.Id,
		Tenant:  s.Tenant,
		Serial:  o.GetSerial(),
		Standby: o.GetStandby(),
		Certain: !o.GetLeaving() && !o.GetUnsettled() && o.GetStandby() == "",
	}
}

// depart returns the sandbox, if it has removed one.
func (t *tables) depart(d *statepb.Depart) []*Sandbox {
	isOutdated := func(serial uint64) bool {
		if d.Serial == 0 {
			return serial == d.KnownSerial
		}
		return serial < d.Serial
	}
	if tombstone := t.tombstones[d.Id]; tombstone != nil && isOutdated(tombstone.Serial) {
		t.leave(d.Id, tombstone.Tenant, d.Serial)
	}
	s := t.byID[d.Id]
	if s == nil || !isOutdated(s.Ownership.GetSerial()) {
		return nil
	}
	t.drop(s)
	t.events.LetGo(s.Tenant, s.Id) // even if it has ended since, it did so in a region that took it
	t.leave(s.Id, s.Tenant, d.Serial)
	return []*Sandbox{s}
}

// leave notes that another region owns a sandbox, or with a serial of zero that none does.
func (t *tables) leave(id, tenant string, serial uint64) {
	if serial == 0 { // it has ended, here or in a region that took it
		delete(t.tombstones, id)
		if t.losses.byID[id] == nil {
			t.losses.add(&statepb.Loss{Id: id, Tenant: tenant})
		}
		return
	}
	t.tombstones[id] = &statepb.Tombstone{Id: id, Tenant: tenant, Serial: serial, Left: true}
	t.losses.forget(id)
	t.timelines.dropEnded(id)
	t.events.LetGo(tenant, id)
}

// DurableOrMoving returns the sandboxes that are durable, in transit or leaving the region.
func (s *Store) DurableOrMoving() []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.durableOrMoving))
}

// Tombstone returns nil unless a sandbox is off the record, and may still have an ownership record.
func (s *Store) Tombstone(id string) *statepb.Tombstone {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.tombstones[id]
}

// Tombstones returns all of them.
func (s *Store) Tombstones() []*statepb.Tombstone {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.tombstones))
}

// MayLive reports whether a sandbox that was born in this region is on record, or may be in another.
func (s *Store) MayLive(id string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byID[id] != nil || s.tombstones[id] != nil
}
