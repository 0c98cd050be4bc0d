package state

import (
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
)

// This file is about snapshots of sandboxes; persist.go is about those of the log.

// savedBy returns the IDs of what a sandbox needs in the store. Some may be empty.
func savedBy(s *Sandbox) []string {
	return []string{s.Saved.GetId(), s.Pausing.GetId(), s.Durability.GetLast().GetSaved().GetId()}
}

func (t *tables) use(delta int, savedIDs ...string) {
	for _, id := range savedIDs {
		if id == "" {
			continue
		}
		t.uses[id] += delta
		if t.uses[id] == 0 {
			delete(t.uses, id)
		}
	}
}

// addSnapshot takes the name from whichever snapshot has it.
func (t *tables) addSnapshot(s *Snapshot) {
	t.removeSnapshot(s.Id)
	t.snapshots[s.Id] = s
	t.use(1, s.Saved.GetId())
	t.account(s.Tenant).store(s.Saved, 1)
	if s.Name == "" {
		return
	}
	if old := t.byName[tenantKey{s.Tenant, s.Name}]; old != nil {
		t.snapshots[old.Id] = WithoutName(old)
	}
	t.byName[tenantKey{s.Tenant, s.Name}] = s
}

// WithoutName returns a copy of a snapshot whose name a later one has taken.
func WithoutName(s *Snapshot) *Snapshot {
	s = proto.CloneOf(s)
	s.Name = ""
	return s
}

func (t *tables) removeSnapshot(id string) {
	if s := t.snapshots[id]; s != nil {
		delete(t.snapshots, id)
		delete(t.byName, tenantKey{s.Tenant, s.Name})
		t.use(-1, s.Saved.GetId())
		t.account(s.Tenant).store(s.Saved, -1)
	}
}

func (t *tables) setStoreID(id string) error {
	if !t.counts().IsEmpty() {
		return ErrConflict
	}
	t.storeID = id
	return nil
}

// StoreID names the region's store of snapshots. It is empty until a node has joined.
func (s *Store) StoreID() string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.storeID
}

// Uses reports whether anything on record needs a snapshot of the store, which
// may not be whole yet.
func (s *Store) Uses(savedID string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if id, epoch, ok := nodepb.ParseShutdownID(savedID); ok { // a node may write that unasked
		if hasCopy(s.byID[id], epoch) {
			return true
		}
	}
	return s.uses[savedID] > 0 || s.timelines.uses(savedID)
}

// GetSnapshot returns a tenant's snapshot with that ID or name, or nil.
func (s *Store) GetSnapshot(tenant, idOrName string) *Snapshot {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if snapshot := s.snapshots[idOrName]; snapshot != nil && snapshot.Tenant == tenant {
		return snapshot
	}
	return s.byName[tenantKey{tenant, idOrName}]
}

// Snapshots returns those that match, in no order.
func (s *Store) Snapshots(match func(*Snapshot) bool) (found []*Snapshot) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, snapshot := range s.snapshots {
		if match(snapshot) {
			found = append(found, snapshot)
		}
	}
	return found
}

// Any matches every snapshot or volume.
func Any[T any](T) bool { return true }

// SnapshotOf matches a tenant's snapshots.
func SnapshotOf(tenant string) func(*Snapshot) bool {
	return func(s *Snapshot) bool { return s.Tenant == tenant }
}

// eachSaved calls fn with every snapshot, pause and checkpoint on record, and with some nils.
func (t *tables) eachSaved(fn func(*nodepb.Saved)) {
	eachKind := func(s *Sandbox) {
		for _, kind := range s.TimelineKinds {
			fn(kind)
		}
	}
	for _, snapshot := range t.snapshots {
		fn(snapshot.Saved)
	}
	for _, sandbox := range t.byID {
		fn(sandbox.Saved)
		eachKind(sandbox)
		fn(sandbox.Durability.GetLast().GetSaved())
	}
	for _, replica := range t.replicas {
		fn(replica.Checkpoint.GetSaved())
		eachKind(replica.Sandbox)
	}
	for _, sandbox := range t.timelines.ended {
		eachKind(sandbox)
	}
}

// Needs returns all that the snapshots, pauses and checkpoints need of a node.
func (s *Store) Needs() (all []*nodepb.Needs) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	seen := map[[3]string]bool{}
	s.eachSaved(func(saved *nodepb.Saved) {
		needs := saved.GetNeeds()
		key := [3]string{needs.GetPlatform().GetVersion(), needs.GetImages().GetRoot(), needs.GetImages().GetGuest()}
		if needs != nil && !seen[key] {
			seen[key] = true
			all = append(all, needs)
		}
	})
	return all
}

// Images returns the IDs of the built images that sandboxes, snapshots and replicas boot from.
func (s *Store) Images() map[string]bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	used := map[string]bool{}
	s.eachSaved(func(saved *nodepb.Saved) { used[saved.GetSpec().GetImage().GetId()] = true })
	for _, sandbox := range s.byID {
		used[sandbox.Image] = true
	}
	for _, sandbox := range s.timelines.ended {
		used[sandbox.Image] = true
	}
	delete(used, "")
	return used
}
