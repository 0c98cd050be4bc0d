package scheduler

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// volumeRound is far less than a home's lease, which each round renews.
	volumeRound = 2 * time.Second
	// hurriedRound is the pause while a volume is new, or is changing hands.
	hurriedRound = 100 * time.Millisecond
	// collectAfterBytes of new chunks are likely to have replaced about as many.
	collectAfterBytes = 256 << 20
	// collectWhileBehind is how often garbage is collected while a volume's copy is overdue.
	collectWhileBehind = time.Minute
)

// watchVolumes keeps every volume with a home, and erases those that have been deleted.
func (l *leader) watchVolumes() {
	var erasing sync.WaitGroup
	defer erasing.Wait()
	erasing.Go(l.eraseVolumes)

	var last, collected time.Time
	var added int64
	for l.sleep(hurriedRound) {
		if time.Since(last) < volumeRound && !l.homes.IsHurried() {
			continue
		}
		last = time.Now()
		added += l.assignVolumes()
		// A store that takes no copies may be full of garbage.
		isDue := time.Since(collected) > collectWhileBehind && slices.ContainsFunc(l.homes.Problems(), lacksCopy)
		if added > collectAfterBytes || isDue {
			added, collected = 0, time.Now()
			l.garbage.notice()
		}
	}
}

func lacksCopy(p homes.Problem) bool { return p.Kind == homes.NoCopy || p.Kind == homes.Behind }

// assignVolumes takes one round, and returns how many bytes the homes have added to the store.
func (l *leader) assignVolumes() int64 {
	// An assignment renews leases from before now, so it has to be true now.
	if l.log.Verify() != nil {
		return 0
	}
	var added atomic.Int64
	var asks errgroup.Group
	asks.SetLimit(maxSyncs)
	for node, assignment := range l.homes.Begin(l.volumeView()) {
		asks.Go(func() error {
			ctx, cancel := context.WithTimeout(l.ctx, volumeRound/2)
			defer cancel()
			if report, _ := l.order(ctx, node, &volumepb.Order{Assignment: assignment}); report != nil {
				l.homes.Observe(node, report)
				added.Add(report.AddedBytes)
			}
			return nil // the planner notices a node that does not answer
		})
	}
	_ = asks.Wait()
	for _, change := range l.homes.Decide() {
		l.busy.ifFree(change.New.Id, func() { l.changeVolume(change) })
	}
	return added.Load()
}

func (l *leader) volumeView() homes.View {
	view := homes.View{
		Now: time.Now(), Grace: l.cfg.NodeGrace, Nodes: map[string]homes.Node{}, Mounted: map[string][]string{},
		NewID: func() string { return l.cfg.Credentials.NewID(l.cfg.Region.Name) },
	}
	// Before the volumes, or one that is newer than that list would pass for deleted.
	for _, s := range l.record.All() {
		for _, mount := range s.Mounts {
			if !s.Asleep() {
				view.Mounted[s.Node] = append(view.Mounted[s.Node], mount.VolumeId)
			}
		}
	}
	view.Volumes = l.record.Volumes(func(*state.Volume) bool { return true })

	draining := l.record.OperatorState().DrainingNodes
	add := func(name string) {
		if _, known := view.Nodes[name]; known {
			return
		}
		node := l.fleet.Node(name)
		view.Nodes[name] = homes.Node{
			Address: node.Report.GetAddress(), Incarnation: node.Report.GetIncarnation(), Reachable: node.Reachable,
			HasStore: l.isMember(node), Draining: slices.Contains(draining, name), Removed: l.isNodeRemoved(name),
		}
	}
	for _, node := range l.fleet.Nodes() {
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

// changeVolume does nothing if the record has changed meanwhile. The caller holds the volume in busy.
func (l *leader) changeVolume(change homes.Change) {
	v := change.New
	if l.record.AnyVolume(v.Id) != change.Old || l.putVolume(v, true) != nil || change.Event == "" {
		return
	}
	l.cfg.Logger.Warn(change.Event, "volume", v.Id, "tenant", v.Tenant, "name", v.Name, "node", v.Node)
}

// volumeProblems lists the volumes that are behind, have no copy, are unavailable or have lost writes.
func (l *leader) volumeProblems() []homes.Problem { return l.homes.Problems() }

// addVolumeProgress has a node's drain wait until it has nothing left of any volume.
func (l *leader) addVolumeProgress(status *schedulerpb.StatusResponse) {
	left := map[string]uint32{}
	for _, v := range l.record.Volumes(func(v *state.Volume) bool { return v.Live }) {
		left[v.Node]++
		for _, former := range v.Former {
			if former.Node != v.Node && (v.Arriving || l.fleet.Node(former.Node).Reachable) {
				left[former.Node]++
			}
		}
	}
	for _, node := range status.Nodes {
		if slices.Contains(l.record.OperatorState().DrainingNodes, node.Report.Node) {
			node.Assigned += left[node.Report.Node]
		}
	}
	for id, problem := range l.homes.Stuck() {
		if len(status.Stuck) < api.MaxStuck {
			status.Stuck[id] = problem
		}
	}
}

// volumesNeedStore reports whether a new store would leave a volume without its files. It
// would not if this node has them all, since it then copies them again.
func (l *leader) volumesNeedStore(node string) bool {
	return len(l.record.Volumes(func(v *state.Volume) bool { return v.Live && !l.homes.Has(node, v) })) > 0
}
