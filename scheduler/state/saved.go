package state

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
)

// This file is about snapshots of sandboxes; snapshot.go is about those of the log.

func (t *tables) addSnapshot(s *Snapshot) {
	t.removeSnapshot(s.Id)
	t.snapshots[s.Id] = s
	t.onNode(s.Node, func(node *holdings) {
		node.snapshots[s.Id] = s
		node.fingerprint += nodepb.Fingerprint(s.Id, 0)
	})
}

func (t *tables) removeSnapshot(id string) {
	if s := t.snapshots[id]; s != nil {
		delete(t.snapshots, id)
		t.onNode(s.Node, func(node *holdings) {
			delete(node.snapshots, id)
			node.fingerprint -= nodepb.Fingerprint(id, 0)
		})
	}
}

// GetSnapshot returns nil if there is no such snapshot.
func (s *Store) GetSnapshot(id string) *Snapshot {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.snapshots[id]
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

// SnapshotsOnNode returns those whose files a node should have.
func (s *Store) SnapshotsOnNode(node string) []*Snapshot {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if held := s.byNode[node]; held != nil {
		return slices.Collect(maps.Values(held.snapshots))
	}
	return nil
}
