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

const (
	// maxSyncs start in a tick, so a new leader gets through 1,000 nodes a second.
	maxSyncs = 256
	// maxDiffering is how long a node may differ from the record in ever new ways.
	maxDiffering = 10 * time.Second
)

// A difference between a node's fingerprint and the record's is normal while commands are
// in flight, and so all the time for a busy node. But it then keeps changing.
type difference struct {
	by             uint64
	steady, lasted time.Duration
}

// next is the difference a tick later.
func (d difference) next(by uint64) difference {
	if by != d.by {
		d.steady = 0
	}
	return difference{by, d.steady + tick, d.lasted + tick}
}

func (d difference) isSuspect(reportInterval time.Duration) bool {
	return d.steady > reportInterval+tick || d.lasted > maxDiffering
}

// reconcile makes the record and the nodes agree again, whatever crashed.
func (l *leader) reconcile() {
	syncs := l.newChores(maxSyncs)
	defer syncs.finish()

	// These add up ticks, so that a leader that was itself stalled or cut off
	// does not hold that time against the nodes.
	var quiet map[string]time.Duration
	var differs map[string]difference
	asked := map[string]time.Time{}
	for l.sleep(tick) {
		wasQuiet, differed := quiet, differs
		quiet, differs = map[string]time.Duration{}, map[string]difference{}
		recorded, storeID := l.record.Fingerprints(), l.record.StoreID()
		for _, node := range l.fleet.Nodes() {
			name := node.Report.Node
			by := node.Report.Fingerprint - recorded[name]
			if delete(recorded, name); !node.Reachable {
				quiet[name] = wasQuiet[name] + tick
				continue
			}
			if wasQuiet[name] > 0 {
				l.garbage.notice() // it may finish uploads that were given up on
			}
			if !node.HasJoined(storeID) && time.Since(asked[name]) > admitRetry && syncs.try("joining "+name, func() { l.admit(name) }) {
				asked[name] = time.Now()
			}
			if by != 0 {
				differs[name] = differed[name].next(by)
			}
			isDue := differs[name].isSuspect(node.Report.Interval()) || l.isBehind(node.Report)
			if isDue && syncs.try(syncKey(name), func() { _ = l.sync(name) }) {
				delete(differs, name)
			}
		}
		for name := range recorded { // never heard
			quiet[name] = wasQuiet[name] + tick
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
