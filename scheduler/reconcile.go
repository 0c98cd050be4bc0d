package scheduler

import (
	"slices"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/identity"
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
		stamps := 0
		for _, node := range l.fleet.Nodes() {
			if l.checkNode(node.Report) != nil {
				return // the region is held
			}
			name := node.Report.Node
			by := node.Report.Fingerprint - recorded[name]
			delete(recorded, name)
			if !node.Reachable {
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
			if stamps < maxStamps && l.needsStamp(node.Report) && syncs.try("stamping "+name, func() { l.sendStamp(name) }) {
				stamps++
			}
		}
		for name := range recorded { // never heard
			quiet[name] = wasQuiet[name] + tick
		}
		for name, elapsed := range quiet {
			// Silence alone ends no sandbox, however long it lasts.
			isRemoved := l.directory.Current().Removed(string(identity.Node), l.cfg.Region.Name, name)
			if isRemoved {
				syncs.try(syncKey(name), func() { l.giveUpOn(name) })
			}
			if isRemoved || elapsed > l.cfg.NodeGrace && len(l.record.OnNode(name)) == 0 {
				l.fleet.Forget(name)
				l.synced.forget(name)
				delete(asked, name)
			}
		}
	}
}

// giveUpOn is for a node that an operator has removed. Its durable sandboxes go by their leases.
func (l *leader) giveUpOn(node string) {
	l.copiesEnded(slices.DeleteFunc(l.record.OnNode(node), hasCheckpoint), ending{nodeRemoved: true})
}

func (l *leader) stopIfOrphan(node string, held *nodepb.Copy) {
	if !isCopyOf(l.record.Get(held.SandboxId), node, held) {
		l.stop(node, &nodepb.Stop{SandboxId: held.SandboxId, Epoch: held.Epoch})
	}
}
