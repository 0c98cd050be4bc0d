package volumes

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// round is far less than a home's lease, which each round renews.
	round = 2 * time.Second
	// hurriedRound is the pause while a volume is new, or is changing homes.
	hurriedRound = 100 * time.Millisecond
	// maxAssignments is how many nodes are asked at a time.
	maxAssignments = 256
	// collectAfterBytes of new chunks are likely to have replaced about as many.
	collectAfterBytes = 256 << 20
	// collectWhileBehind is how often garbage is collected while a volume's copy is overdue.
	collectWhileBehind = time.Minute
)

// KeepHomes sees to it that every volume has a home, until the term ends.
func (m *Manager) KeepHomes() {
	var last, collected time.Time
	var added int64
	for m.term.Sleep(hurriedRound) {
		if time.Since(last) < round && !m.planner.IsHurried() {
			continue
		}
		last = time.Now()
		added += m.assign()
		// A store that takes no copies may be full of garbage.
		mayBeFull := time.Since(collected) > collectWhileBehind && slices.ContainsFunc(m.Problems(), lacksCopy)
		if added > collectAfterBytes || mayBeFull {
			added = 0
			collected = time.Now()
			m.garbage.NoteGarbage()
		}
	}
}

func lacksCopy(p homes.Problem) bool { return p.Kind == homes.NoCopy || p.Kind == homes.Behind }

// assign takes one round, and returns how many bytes the homes have added to the store.
func (m *Manager) assign() int64 {
	// An assignment renews leases from before now, so it has to be true now.
	if m.term.Log.Verify() != nil {
		return 0
	}
	var added atomic.Int64
	var asks errgroup.Group
	asks.SetLimit(maxAssignments)
	for node, assignment := range m.planner.Begin(m.view()) {
		asks.Go(func() error {
			ctx, cancel := context.WithTimeout(m.term.Context(), round/2)
			defer cancel()
			if report, _ := order(ctx, m.nodes, node, &volumepb.Order{Assignment: assignment}); report != nil {
				m.planner.Observe(node, report)
				added.Add(report.AddedBytes)
			}
			return nil // the planner notices a node that does not answer
		})
	}
	_ = asks.Wait()
	for _, change := range m.planner.Decide() {
		m.term.Locks.Volume.IfFree(change.New.Id, func() { m.apply(change) })
	}
	return added.Load()
}

func (m *Manager) view() homes.View {
	view := homes.View{
		Now: time.Now(), Grace: m.grace, NewID: m.newID,
		Nodes: map[string]homes.Node{}, Mounted: map[string][]string{},
	}
	// The mounts come first, or a volume that is newer than its list would pass for deleted.
	for _, s := range m.term.Record.All() {
		for _, mount := range s.Mounts {
			if !s.Asleep() {
				view.Mounted[s.Node] = append(view.Mounted[s.Node], mount.VolumeId)
			}
		}
	}
	view.Volumes = m.term.Record.Volumes(state.Any)

	draining := m.term.Record.OperatorState().DrainingNodes
	add := func(name string) {
		if _, known := view.Nodes[name]; known {
			return
		}
		node := m.nodes.Fleet.Node(name)
		view.Nodes[name] = homes.Node{
			Address:     node.Report.GetAddress(),
			Incarnation: node.Report.GetIncarnation(),
			Reachable:   node.Reachable,
			HasStore:    m.nodes.HasStore(node),
			Draining:    slices.Contains(draining, name),
			Removed:     m.nodes.IsRemoved(name),
		}
	}
	for _, node := range m.nodes.Fleet.Nodes() {
		add(node.Report.Node)
	}
	for _, v := range view.Volumes {
		add(v.Node)
		for _, former := range v.Former {
			add(former.Node)
		}
	}
	return view
}

// apply does nothing if the record has changed meanwhile. The caller holds the Volume lock.
func (m *Manager) apply(change homes.Change) {
	v := change.New
	var current *state.Volume
	for _, found := range m.term.Record.Volumes(func(other *state.Volume) bool { return other.Id == v.Id }) {
		current = found
	}
	if current != change.Old {
		return
	}
	if err := m.put(v, true); err == nil && change.Event != "" {
		m.term.Logger.Warn(change.Event, "volume", v.Id, "tenant", v.Tenant, "name", v.Name, "node", v.Node)
	}
}

// Problems lists the volumes that are behind, have no copy, are unavailable or have lost writes.
func (m *Manager) Problems() []homes.Problem { return m.planner.Problems() }

// Stuck says why some volumes that should move have not, by their IDs.
func (m *Manager) Stuck() map[string]string { return m.planner.Stuck() }

// LeftOnNodes counts the volumes that each node still has anything of. A node's drain waits for those.
func (m *Manager) LeftOnNodes() map[string]uint32 {
	left := map[string]uint32{}
	for _, v := range m.term.Record.Volumes(func(v *state.Volume) bool { return v.Live }) {
		left[v.Node]++
		for _, former := range v.Former {
			if former.Node != v.Node && (v.Arriving || m.nodes.Fleet.Node(former.Node).Reachable) {
				left[former.Node]++
			}
		}
	}
	return left
}

// NeedStore reports whether a new store would leave a volume without its files. It would not if
// this node has them all, since it then copies them again.
func (m *Manager) NeedStore(node string) bool {
	return len(m.term.Record.Volumes(func(v *state.Volume) bool { return v.Live && !m.planner.Has(node, v) })) > 0
}
