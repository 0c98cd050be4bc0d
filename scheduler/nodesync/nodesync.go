// Package nodesync keeps the record and the nodes in agreement, whatever has crashed.
//
// Each report of a node has a fingerprint of its copies. When that differs from the record's for
// long, or the directory has changed, the leader syncs the node: it hands over the templates, stops
// the copies that are not on record, and recovers the sandboxes whose copies are missing. Silence
// alone ends no sandbox, however long it lasts.
package nodesync

import (
	"slices"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// maxSyncs start in a tick, so a new leader gets through 1,000 nodes a second.
	maxSyncs = 256
	// maxWatermarks is how many nodes get the watermark in a tick for its own sake. The others
	// get it with their next command.
	maxWatermarks = 16
	// maxDiffering is how long a node may differ from the record in ever new ways.
	maxDiffering = 10 * time.Second
)

// Garbage is told when the store may have something that is no longer needed.
type Garbage interface {
	NoteGarbage()
}

// A Watcher decides which nodes need a sync, or an admission to the store.
type Watcher struct {
	Term      *term.Term
	Nodes     *nodes.Client
	Syncer    *Syncer
	Admitter  *Admitter
	Recoverer *copies.Recoverer
	Garbage   Garbage
	// Grace is how long a silent node that has no sandboxes stays listed.
	Grace time.Duration
}

// A history is what has been seen of one node. Its durations add up ticks, so that a leader that
// was itself stalled or cut off does not count that time against the node.
type history struct {
	quiet    time.Duration
	differs  difference
	admitted time.Time // when it was last asked to join the store
}

// A difference between a node's fingerprint and the record's is normal while commands are in
// flight, and so all the time for a busy node. But it then keeps changing.
type difference struct {
	by             uint64
	steady, lasted time.Duration
}

// next is the difference a tick later.
func (d difference) next(by uint64) difference {
	switch by {
	case 0:
		return difference{}
	case d.by:
		return difference{by, d.steady + term.Tick, d.lasted + term.Tick}
	default:
		return difference{by, term.Tick, d.lasted + term.Tick}
	}
}

func (d difference) isSuspect(reportInterval time.Duration) bool {
	return d.steady > reportInterval+term.Tick || d.lasted > maxDiffering
}

// Run watches the nodes until the term ends.
func (w *Watcher) Run() {
	workers := w.Term.NewWorkers(maxSyncs)
	var histories map[string]history
	for w.Term.Sleep(term.Tick) {
		var err error
		if histories, err = w.lookAtAll(workers, histories); err != nil {
			return // the region is quarantined
		}
	}
}

// lookAtAll takes one tick, and returns the histories for the next.
func (w *Watcher) lookAtAll(workers *term.Workers, before map[string]history) (map[string]history, error) {
	after := make(map[string]history, len(before))
	assignments := w.Term.Record.Assignments()
	storeID := w.Term.Record.StoreID()
	watermarks := 0
	for _, node := range w.Nodes.Fleet.Nodes() {
		if err := w.Nodes.CheckWatermark(node.Report); err != nil {
			return nil, err
		}
		name := node.Report.Node
		assigned := assignments[name]
		delete(assignments, name)
		if !node.Reachable {
			w.lookAtSilent(workers, name, before[name], after)
			continue
		}
		after[name] = w.lookAt(workers, node.Report, node.HasJoined(storeID), assigned, before[name])
		isBehind := node.Report.HasLabels && node.Report.Watermark < assigned.ChangedUnixMs
		if isBehind && watermarks < maxWatermarks && workers.Try("watermark "+name, func() { w.Nodes.SendWatermark(name) }) {
			watermarks++
		}
	}
	for name := range assignments { // these have never been heard
		w.lookAtSilent(workers, name, before[name], after)
	}
	return after, nil
}

func (w *Watcher) lookAt(
	workers *term.Workers, report *nodepb.Report, hasStore bool, assigned state.Assignment, h history,
) history {
	name := report.Node
	if h.quiet > 0 {
		w.Garbage.NoteGarbage() // it may finish uploads that were given up on
		h.quiet = 0
	}
	if !hasStore && time.Since(h.admitted) > admitRetry && workers.Try("admit "+name, func() { w.Admitter.admit(name) }) {
		h.admitted = time.Now()
	}
	h.differs = h.differs.next(report.Fingerprint - assigned.Fingerprint)
	isDue := h.differs.isSuspect(report.Interval()) || !w.Nodes.IsSynced(report)
	if isDue && workers.TryLocked(&w.Term.Locks.NodeSync, name, func() { _ = w.Syncer.sync(name) }) {
		h.differs = difference{}
	}
	return h
}

// lookAtSilent adds a node's history to after, unless the node is to be forgotten.
func (w *Watcher) lookAtSilent(workers *term.Workers, name string, h history, after map[string]history) {
	h.quiet += term.Tick
	h.differs = difference{}
	after[name] = h
	isRemoved := w.Nodes.IsRemoved(name)
	if isRemoved {
		workers.TryLocked(&w.Term.Locks.NodeSync, name, func() {
			// Its durable sandboxes are restored once its lease has lapsed.
			ordinary := slices.DeleteFunc(w.Term.Record.OnNode(name), state.HasCheckpoint)
			w.Recoverer.Recover(ordinary, copies.Ending{NodeRemoved: true})
		})
	}
	if isRemoved || h.quiet > w.Grace && len(w.Term.Record.OnNode(name)) == 0 {
		w.Nodes.Forget(name)
		delete(after, name)
	}
}
