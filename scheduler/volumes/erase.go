package volumes

import (
	"context"
	"slices"
	"time"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const maxErasures = 4

// Delete does not wait for a node that is unreachable.
func (m *Manager) Delete(ctx context.Context, ref *schedulerpb.Ref) error {
	unlock, err := m.term.Locks.Volume.Lock(ctx, ref.Id)
	if err != nil {
		return err
	}
	defer unlock()
	v, err := m.Get(ref)
	if err != nil {
		return err
	}
	if err := m.put(v, false); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, nodes.SlowTimeout)
	defer cancel()
	m.erase(ctx, v)
	return nil
}

// NodesWith returns the nodes that may have a volume's files, and have not been removed.
func (m *Manager) NodesWith(v *state.Volume) []string {
	names := []string{v.Node}
	for _, former := range v.Former {
		names = append(names, former.Node)
	}
	return slices.DeleteFunc(names, func(node string) bool { return node == homes.NoNode || m.nodes.IsRemoved(node) })
}

// erase frees what it can now of a volume that is not live, and reports whether the store's copy
// is among that. The caller holds the Volume lock.
func (m *Manager) erase(ctx context.Context, v *state.Volume) (erasedCopy bool) {
	if m.term.Record.Volume(v.Id) != nil {
		return false
	}
	everywhere := true
	for _, node := range m.NodesWith(v) {
		if !m.nodes.Fleet.Node(node).Reachable {
			everywhere = false
			continue
		}
		if _, err := order(ctx, m.nodes, node, &volumepb.Order{VolumeId: v.Id, Erase: true}); err != nil {
			everywhere = false
		}
	}
	// The store comes after the nodes, since a home copies until it has erased.
	reader, err := m.nodes.StoreReader(v.Node)
	if err != nil {
		return false
	}
	if _, err := order(ctx, m.nodes, reader, &volumepb.Order{VolumeId: v.Id, EraseCopyOfTenant: v.Tenant}); err != nil {
		return false
	}
	m.garbage.NoteGarbage()
	if everywhere {
		// If this fails, the volume is erased again.
		_, _ = m.term.Commit(&statepb.Entry{Kind: &statepb.Entry_DropVolumeId{DropVolumeId: v.Id}})
	}
	return true
}

// EraseDeleted finishes the deletes, and undoes the creates, that were cut short, until the term ends.
func (m *Manager) EraseDeleted() {
	workers := m.term.NewWorkers(maxErasures)
	var erasedCopies term.Map[bool]
	isAway := func(node string) bool { return !m.nodes.Fleet.Node(node).Reachable }
	for m.term.Sleep(time.Second) {
		deleted := map[string]bool{}
		for _, v := range m.term.Record.Volumes(func(v *state.Volume) bool { return !v.Live }) {
			deleted[v.Id] = true
			if erasedCopies.Get(v.Id) && slices.ContainsFunc(m.NodesWith(v), isAway) {
				continue
			}
			workers.TryLocked(&m.term.Locks.Volume, v.Id, func() { erasedCopies.Set(v.Id, m.erase(m.term.Context(), v)) })
		}
		erasedCopies.Retain(func(id string) bool { return deleted[id] })
	}
}
