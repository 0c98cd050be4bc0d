package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// A difference between a node's report and the record is normal while commands
// are in flight. One that lasts for differsLimit is looked into.
const differsLimit = nodepb.ReportInterval + tick

// reconcile makes the record and the nodes agree again, whatever crashed.
func (l *leader) reconcile() {
	var syncs errgroup.Group
	syncs.SetLimit(maxCommands)
	defer func() { _ = syncs.Wait() }()

	// These add up ticks, so that a leader that was itself stalled or cut off
	// does not hold that time against the nodes.
	var quiet, differs map[string]time.Duration
	incarnations := map[string]uint64{}
	for l.sleep(tick) {
		wasQuiet, differed := quiet, differs
		quiet, differs = map[string]time.Duration{}, map[string]time.Duration{}
		recorded := l.record.Fingerprints()
		for name := range recorded {
			quiet[name] = wasQuiet[name] + tick
		}
		for _, node := range l.fleet.Nodes() {
			name := node.Report.Node
			if !node.Reachable {
				quiet[name] = wasQuiet[name] + tick
				continue
			}
			delete(quiet, name)
			if node.Report.Fingerprint != recorded[name] {
				differs[name] = differed[name] + tick
			}
			restarted := incarnations[name] != node.Report.Incarnation
			incarnations[name] = node.Report.Incarnation
			if restarted || differs[name] > differsLimit || node.Report.CatalogueVersion < l.directory.Current().Version {
				delete(differs, name)
				syncs.TryGo(func() error {
					l.busy.ifFree("node "+name, func() { l.sync(name) })
					return nil
				})
			}
		}
		for name, elapsed := range quiet {
			if elapsed > l.cfg.NodeGrace {
				l.lose(l.record.OnNode(name), fmt.Sprintf("it was lost with node %s, which was unreachable for %s", name, l.cfg.NodeGrace))
				l.fleet.Forget(name)
				delete(incarnations, name)
			}
		}
	}
}

// sync gives a node the templates, and compares its inventory with the record.
func (l *leader) sync(node string) {
	// A confirmed sandbox was running before the inventory was asked for, so
	// its absence from that is no race.
	expected := map[string]*state.Sandbox{}
	for _, sandbox := range l.record.OnNode(node) {
		if sandbox.Confirmed {
			expected[sandbox.Id] = sandbox
		}
	}
	expectedSnapshots := l.record.SnapshotsOnNode(node)
	directory := l.directory.Current()
	sync := &nodepb.Sync{CatalogueVersion: directory.Version, Templates: slices.Collect(maps.Values(directory.Templates))}
	reply, err := l.send(node, &nodepb.Command{Kind: &nodepb.Command_Sync{Sync: sync}}, startingTimeout)
	if err != nil || reply.Outcome != nodepb.Outcome_OUTCOME_DONE {
		return // the difference remains, and brings us back
	}

	for _, held := range reply.Held {
		delete(expected, held.SandboxId)
		if l.fleet.Node(node).Reachable {
			l.busy.ifFree(held.SandboxId, func() { l.stopIfOrphan(node, held) })
		}
	}
	l.syncSnapshots(node, expectedSnapshots, reply.SnapshotIds)
	byReason := map[string][]*state.Sandbox{}
	for id, sandbox := range expected {
		reason := cmp.Or(reply.CrashReasons[id], fmt.Sprintf("it is no longer on node %s, whose host may have restarted", node))
		byReason[reason] = append(byReason[reason], sandbox)
	}
	for reason, sandboxes := range byReason {
		l.lose(sandboxes, reason)
	}
}

func (l *leader) stopIfOrphan(node string, held *nodepb.Held) {
	if sandbox := l.record.Get(held.SandboxId); sandbox == nil || sandbox.Node != node || sandbox.Epoch > held.Epoch {
		l.stop(node, &nodepb.Stop{SandboxId: held.SandboxId, Epoch: held.Epoch})
	}
}

// lose takes sandboxes off the record, and keeps the reason for their users.
func (l *leader) lose(sandboxes []*state.Sandbox, reason string) {
	for chunk := range slices.Chunk(sandboxes, maxBatch) {
		remove := &statepb.Remove{Reason: reason}
		for _, sandbox := range chunk {
			remove.Ids = append(remove.Ids, sandbox.Id)
		}
		removed, _ := l.remove(remove) // after an error, the next leader finds them again
		for _, sandbox := range removed {
			l.cfg.Logger.Warn("lost a sandbox", "sandbox", sandbox.Id, "reason", reason)
		}
	}
}
