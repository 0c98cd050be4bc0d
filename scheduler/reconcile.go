package scheduler

import (
	"fmt"
	"slices"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/scheduler/state"
)

// A difference between a node's report and the record is normal while commands
// are in flight. One that lasts for differsLimit is looked into.
const differsLimit = nodepb.ReportInterval + tick

// reconcile makes the record and the nodes agree again, whatever crashed.
func (l *leader) reconcile() {
	syncs := l.newChores(maxCommands)
	defer syncs.finish()

	// These add up ticks, so that a leader that was itself stalled or cut off
	// does not hold that time against the nodes.
	var quiet, differs map[string]time.Duration
	asked := map[string]time.Time{}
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
			if delete(quiet, name); wasQuiet[name] > 0 {
				l.garbage.notice() // it may finish uploads that were given up on
			}
			if !l.isMember(node) && time.Since(asked[name]) > admitRetry {
				asked[name] = time.Now()
				syncs.try("joining "+name, func() { l.admit(name) })
			}
			if node.Report.Fingerprint != recorded[name] {
				differs[name] = differed[name] + tick
			}
			if differs[name] > differsLimit || l.isBehind(node.Report) {
				delete(differs, name)
				syncs.try(syncKey(name), func() { _ = l.sync(name) })
			}
		}
		for name, elapsed := range quiet {
			if cause := l.giveUpOn(name, elapsed); cause != "" {
				// A durable one goes by its lease.
				l.lose(slices.DeleteFunc(l.record.OnNode(name), hasCheckpoint), fmt.Sprintf("it was lost with node %s, which %s", name, cause), false)
				l.fleet.Forget(name)
				l.synced.forget(name)
				delete(asked, name)
			}
		}
	}
}

// giveUpOn returns why a quiet node is waited for no longer, or "".
func (l *leader) giveUpOn(node string, quiet time.Duration) string {
	if l.directory.Current().Removed(string(identity.Node), l.cfg.Region.Name, node) {
		return "has been removed"
	} else if quiet > l.cfg.NodeGrace {
		return fmt.Sprintf("was unreachable for %s", l.cfg.NodeGrace)
	}
	return ""
}

func missingFrom(node string) string {
	return fmt.Sprintf("it is no longer on node %s, whose host may have restarted", node)
}

func (l *leader) stopIfOrphan(node string, held *nodepb.Held) {
	if !isCopyOf(l.record.Get(held.SandboxId), node, held) {
		l.stop(node, &nodepb.Stop{SandboxId: held.SandboxId, Epoch: held.Epoch})
	}
}

// lose takes sandboxes off the record, and keeps the reason for their users. It
// spares those that have been paused or replaced since they were read, and brings
// durable ones back. Their copies have to be known to have ended.
func (l *leader) lose(sandboxes []*state.Sandbox, reason string, sparePausing bool) {
	sandboxes = slices.DeleteFunc(sandboxes, func(s *state.Sandbox) bool { return l.revive(s, reason, sparePausing) })
	for chunk := range slices.Chunk(sandboxes, maxBatch) {
		remove := &statepb.Remove{Reason: reason, SparePausing: sparePausing}
		for _, sandbox := range chunk {
			remove.Ids, remove.OnlyEpochs = append(remove.Ids, sandbox.Id), append(remove.OnlyEpochs, sandbox.Epoch)
		}
		removed, _ := l.remove(remove) // after an error, the next leader finds them again
		l.metrics.lost.Add(float64(len(removed)))
		for _, sandbox := range removed {
			l.cfg.Logger.Warn("lost a sandbox", "sandbox", sandbox.Id, "reason", reason)
		}
	}
}
