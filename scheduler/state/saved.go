package state

import (
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
)

// This file is about snapshots of sandboxes; snapshot.go is about those of the log.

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
		nameless := proto.CloneOf(old)
		nameless.Name = ""
		t.snapshots[old.Id] = nameless
	}
	t.byName[tenantKey{s.Tenant, s.Name}] = s
}

func (t *tables) removeSnapshot(id string) {
	if s := t.snapshots[id]; s != nil {
		delete(t.snapshots, id)
		delete(t.byName, tenantKey{s.Tenant, s.Name})
		t.use(-1, s.Saved.GetId())
		t.account(s.Tenant).store(s.Saved, -1)
	}
}

func (t *tables) isEmpty() bool { return len(t.byID)+len(t.snapshots)+len(t.replicas) == 0 }

func (t *tables) setStoreID(id string) error {
	if !t.isEmpty() {
		return ErrConflict
	}
	t.storeID = id
	return nil
}

// IsEmpty reports whether the region has no sandbox, snapshot or replica.
func (s *Store) IsEmpty() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.isEmpty()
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
		if sandbox := s.byID[id]; sandbox != nil && sandbox.Epoch == epoch && !sandbox.Paused() {
			return true
		}
	}
	return s.uses[savedID] > 0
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

// Snapshots returns a tenant's, in no order.
func (s *Store) Snapshots(tenant string) (found []*Snapshot) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, snapshot := range s.snapshots {
		if snapshot.Tenant == tenant {
			found = append(found, snapshot)
		}
	}
	return found
}

// Needs returns all that the snapshots, pauses and checkpoints need of a node.
func (s *Store) Needs() (all []*nodepb.Needs) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	seen := map[[3]string]bool{}
	add := func(needs *nodepb.Needs) {
		key := [3]string{needs.GetPlatform().GetVersion(), needs.GetImages().GetRoot(), needs.GetImages().GetGuest()}
		if needs != nil && !seen[key] {
			all, seen[key] = append(all, needs), true
		}
	}
	for _, snapshot := range s.snapshots {
		add(snapshot.Saved.GetNeeds())
	}
	for _, sandbox := range s.byID {
		add(sandbox.Saved.GetNeeds())
		add(sandbox.Durability.GetLast().GetSaved().GetNeeds())
	}
	for _, replica := range s.replicas {
		add(replica.Checkpoint.Saved.GetNeeds())
	}
	return all
}
