// Package placement chooses a node for a sandbox, from what the nodes last
// reported and what has been sent to them since. The choice is only a good
// guess: the node has the last word.
package placement

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

// A node counts as unreachable once it has missed so many reports.
const maxMissed = 6

// QuietAfter is how long that takes, unless the region is large.
const QuietAfter = maxMissed * nodepb.ReportInterval

// A Fleet is one scheduler's view of its region's nodes. It is safe for
// concurrent use.
type Fleet struct {
	now   func() time.Time
	began time.Time

	mu     sync.Mutex
	nodes  map[string]*node
	sorted []*node // by name
	stock  stockIndex
}

type node struct {
	report *nodepb.Report
	heard  time.Time
	// suspect is set when a command goes unanswered, until the next report.
	suspect bool
	// started is when its present agent was first heard.
	started time.Time
	// excused is until when its silence is put down to a restart.
	excused time.Time

	// Placements that report may not include yet.
	pending     uint32 // of machines
	pendingMB   int64
	pendingGPUs uint32
	pendingWarm map[string]uint32
	// pendingIsolates are counted apart, since they take next to nothing.
	pendingIsolates uint32
}

// NewFleet returns a Fleet that tells the time by now.
func NewFleet(now func() time.Time) *Fleet {
	return &Fleet{now: now, began: now(), nodes: map[string]*node{}, stock: stockIndex{}}
}

// Observe takes in a report, from gossip or from a reply, and keeps it.
func (f *Fleet) Observe(report *nodepb.Report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n, now := f.nodes[report.Node], f.now()
	if n == nil {
		n = &node{report: report, started: now, pendingWarm: map[string]uint32{}}
		f.nodes[report.Node], f.sorted = n, slices.Insert(f.sorted, f.position(report.Node), n)
		f.stock.update(n, nil, report)
	}
	if report.Incarnation != n.report.Incarnation {
		n.started = now
		if now.Before(n.excused) {
			n.excused = now.Add(QuietAfter) // commands that missed the old agent may still be timing out
		}
	}
	if report.Incarnation != n.report.Incarnation || report.Sequence > n.report.Sequence {
		f.stock.update(n, n.report, report)
		n.report = report
	}
	n.heard, n.suspect = now, false
	if n.report.Stopping {
		n.excused = now.Add(nodepb.RestartWait)
	}
}

// Suspect keeps placements away from a node until it is heard again.
func (f *Fleet) Suspect(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.nodes[name]; n != nil {
		n.suspect = true
	}
}

// Forget drops a node, until it reports again.
func (f *Fleet) Forget(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.nodes[name]; n != nil {
		i := f.position(name)
		f.sorted = slices.Delete(f.sorted, i, i+1)
		f.stock.update(n, n.report, nil)
		delete(f.nodes, name)
	}
}

// position returns where a node is in sorted, or belongs.
func (f *Fleet) position(name string) int {
	i, _ := slices.BinarySearchFunc(f.sorted, name, func(n *node, name string) int {
		return cmp.Compare(n.report.Node, name)
	})
	return i
}

func (n *node) reachable(now time.Time) bool { return now.Sub(n.heard) < maxMissed*n.report.Interval() }

func (n *node) describe(now time.Time) Node {
	return Node{Report: n.report, Reachable: n.reachable(now), Restarting: now.Before(n.excused)}
}

// isSettling reports whether an agent is so new that it may be about to have a template.
func (n *node) isSettling(now time.Time, template string) bool {
	return now.Sub(n.started) < nodepb.RestartWait && n.report.Problems[template] == ""
}

// A Node is what is known of one node.
type Node struct {
	Report    *nodepb.Report // nil if it has never been heard
	Reachable bool
	// Restarting says that it has stopped on purpose, lately enough to be waited for, or is only just back.
	Restarting bool
}

// HasJoined reports whether it is reachable, and uses that store.
func (n Node) HasJoined(storeID string) bool {
	return n.Reachable && storeID != "" && n.Report.StoreId == storeID
}

// Node returns what is known of one node.
func (f *Fleet) Node(name string) Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.nodes[name]; n != nil {
		return n.describe(f.now())
	}
	return Node{}
}

// Nodes returns every known node, by name.
func (f *Fleet) Nodes() []Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	nodes, now := make([]Node, len(f.sorted)), f.now()
	for i, n := range f.sorted {
		nodes[i] = n.describe(now)
	}
	return nodes
}
