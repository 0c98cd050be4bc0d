package state

import "skerry.dev/skerry/proto/nodepb"

// Images returns the IDs of the built images that sandboxes, snapshots and replicas boot from.
func (s *Store) Images() map[string]bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	used := map[string]bool{}
	add := func(saved *nodepb.Saved) { used[saved.GetSpec().GetImage().GetId()] = true }
	for _, snapshot := range s.snapshots {
		add(snapshot.Saved)
	}
	for _, sandbox := range s.byID {
		used[sandbox.Image] = true
		add(sandbox.Saved)
		add(sandbox.Durability.GetLast().GetSaved())
	}
	for _, replica := range s.replicas {
		add(replica.Checkpoint.GetSaved())
	}
	delete(used, "")
	return used
}
