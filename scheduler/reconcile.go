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
	incarnations, asked := map[string]uint64{}, map[string]time.Time{}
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
			if !l.isMember(node) && time.Since(asked[name]) > admitRetry {
				asked[name] = time.Now()
				syncs.TryGo(func() error {
					l.busy.ifFree("joining "+name, func() { l.admit(name) })
					return nil
				})
			}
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
				l.lose(l.record.OnNode(name), fmt.Sprintf("it was lost with node %s, which was unreachable for %s", name, l.cfg.NodeGrace), false)
				l.fleet.Forget(name)
				delete(incarnations, name)
				delete(asked, name)
			}
		}
	}
}

// sync gives a node the templates, and compares its inventory with the record.
func (l *leader) sync(node string) {
	// A confirmed sandbox was running before the inventory was asked for, so
	// its absence from that is no race.
	type copyID struct {
		sandbox string
		epoch   uint64
	}
	expected, pausing := map[copyID]*state.Sandbox{}, false
	for _, sandbox := range l.record.OnNode(node) {
		if pausing = pausing || sandbox.Pausing != nil; sandbox.Confirmed && sandbox.Running() {
			expected[copyID{sandbox.Id, sandbox.Epoch}] = sandbox
		}
	}
	directory := l.directory.Current()
	sync := &nodepb.Sync{CatalogueVersion: directory.Version, Templates: slices.Collect(maps.Values(directory.Templates))}
	// Only a node that has been upgraded has more than one runtime and two images.
	if report := l.fleet.Node(node).Report; len(report.GetVersions())+len(report.GetImages()) > 3 && !pausing {
		sync.Needs = l.record.Needs()
		sync.NeedsKnown = l.log.Verify() == nil
	}
	reply, err := l.send(node, &nodepb.Command{Kind: &nodepb.Command_Sync{Sync: sync}}, startingTimeout)
	if err != nil || reply.Outcome != nodepb.Outcome_OUTCOME_DONE {
		return // the difference remains, and brings us back
	}

	for _, held := range reply.Held {
		delete(expected, copyID{held.SandboxId, held.Epoch})
		if l.fleet.Node(node).Reachable {
			l.busy.ifFree(held.SandboxId, func() { l.stopIfOrphan(node, held) })
		}
	}
	crashes := map[copyID]string{}
	for _, crash := range reply.Crashes {
		crashes[copyID{crash.SandboxId, crash.Epoch}] = crash.CrashReason
	}
	byReason := map[string][]*state.Sandbox{}
	for id, sandbox := range expected {
		reason := cmp.Or(crashes[id], missingFrom(node))
		byReason[reason] = append(byReason[reason], sandbox)
	}
	for reason, sandboxes := range byReason {
		l.lose(sandboxes, reason, true)
	}
}

func missingFrom(node string) string {
	return fmt.Sprintf("it is no longer on node %s, whose host may have restarted", node)
}

func (l *leader) stopIfOrphan(node string, held *nodepb.Held) {
	if sandbox := l.record.Get(held.SandboxId); sandbox == nil || sandbox.Node != node || sandbox.Epoch != held.Epoch {
		l.stop(node, &nodepb.Stop{SandboxId: held.SandboxId, Epoch: held.Epoch})
	}
}

// lose takes sandboxes off the record, and keeps the reason for their users. It
// spares those that have been paused or replaced since they were read.
func (l *leader) lose(sandboxes []*state.Sandbox, reason string, sparePausing bool) {
	for chunk := range slices.Chunk(sandboxes, maxBatch) {
		remove := &statepb.Remove{Reason: reason, SparePausing: sparePausing}
		for _, sandbox := range chunk {
			remove.Ids, remove.OnlyEpochs = append(remove.Ids, sandbox.Id), append(remove.OnlyEpochs, sandbox.Epoch)
		}
		removed, _ := l.remove(remove) // after an error, the next leader finds them again
		for _, sandbox := range removed {
			l.cfg.Logger.Warn("lost a sandbox", "sandbox", sandbox.Id, "reason", reason)
		}
	}
}
