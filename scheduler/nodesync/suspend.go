package nodesync

import (
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// Lease says which sandboxes the region may act for.
type Lease interface {
	CheckAvailable(s *state.Sandbox) error
}

// A Suspender pauses sandboxes for their host's sake: because that is short of memory or disk,
// or is shutting down.
type Suspender struct {
	Term   *term.Term
	Nodes  *nodes.Client
	Lease  Lease
	Saver  *copies.Saver
	Syncer *Syncer
}

// Run does what nodes ask for in their reports, until the term ends.
func (su *Suspender) Run() {
	workers := su.Term.NewWorkers(term.MaxCommands)
	for su.Term.Sleep(term.Tick) {
		for _, node := range su.Nodes.Fleet.Nodes() {
			name := node.Report.Node
			switch {
			case !node.Reachable:
			case node.Report.ShuttingDown: // it saves its sandboxes by itself, and a sync finds them
				workers.TryLocked(&su.Term.Locks.NodeSync, name, func() { _ = su.Syncer.sync(name) })
			default:
				for _, c := range node.Report.ToPause {
					workers.TryLocked(&su.Term.Locks.Sandbox, c.SandboxId, func() { su.suspend(name, c) })
				}
			}
		}
	}
}

func (su *Suspender) suspend(node string, c *nodepb.Copy) {
	s := su.Term.Record.Get(c.SandboxId)
	if state.IsCopyOf(s, node, c) && s.Running() && s.Confirmed && su.Lease.CheckAvailable(s) == nil {
		su.Saver.Suspend(s)
	}
}
