package scheduler

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/state"
)

// synced remembers which nodes have all that a directory implies. The zero value has none.
type synced struct {
	mu    sync.Mutex
	marks map[string]syncMark
}

type syncMark struct{ incarnation, directoryVersion uint64 }

func (s *synced) set(node string, mark syncMark) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.marks == nil {
		s.marks = map[string]syncMark{}
	}
	s.marks[node] = mark
}

func (s *synced) forget(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.marks, node)
}

func (l *leader) isBehind(report *nodepb.Report) bool {
	l.synced.mu.Lock()
	defer l.synced.mu.Unlock()
	mark, ok := l.synced.marks[report.GetNode()]
	return !ok || mark != syncMark{report.GetIncarnation(), l.directory.Current().Version}
}

// syncKey is held in busy during a node's sync.
func syncKey(node string) string { return "node " + node }

func (l *leader) syncIfBehind(ctx context.Context, node string) error {
	if l.isUnreachable(node) {
		return unavailable("node %s is unreachable", node)
	}
	if err := l.busy.lock(ctx, syncKey(node)); err != nil {
		return err
	}
	defer l.busy.unlock(syncKey(node))
	if !l.isBehind(l.fleet.Node(node).Report) {
		return nil
	}
	return rpcError(l.sync(node))
}

// sync gives a node the templates, and compares its inventory with the record.
func (l *leader) sync(node string) error {
	if err := l.checkNode(l.fleet.Node(node).Report); err != nil {
		return errHeld
	}
	// A confirmed sandbox was running before the inventory was asked for, so
	// its absence from that is no race.
	type copyID struct {
		sandbox string
		epoch   uint64
	}
	expected, pausing := map[copyID]*state.Sandbox{}, false
	for _, sandbox := range l.record.OnNode(node) {
		pausing = pausing || sandbox.Pausing != nil
		if sandbox.Confirmed && sandbox.Running() {
			expected[copyID{sandbox.Id, sandbox.Epoch}] = sandbox
		}
	}
	directory := l.directory.Current()
	// Marked first, so that a permit which fails meanwhile leaves the node behind.
	l.synced.set(node, syncMark{l.fleet.Node(node).Report.GetIncarnation(), directory.Version})
	sync := &nodepb.Sync{
		CatalogueVersion: directory.Version, Templates: slices.Collect(maps.Values(directory.Templates)), SchedulerHosts: schedulerHosts(directory),
		Built: l.pooled(directory, l.fleet.Node(node).Report), Schedulers: directory.Regions[l.cfg.Region.Name].GetSchedulers(), LockedOut: directory.LockedOut(),
	}
	sync.AllSaved = l.fleet.Node(node).Report.GetShuttingDown() && l.isAllSaved(node)
	// Only a node that has been upgraded has more than one runtime and two images.
	if report := l.fleet.Node(node).Report; len(report.GetVersions())+len(report.GetImages()) > 3 && !pausing {
		sync.Needs = l.record.Needs()
		sync.NeedsKnown = l.log.Verify() == nil
	}
	reply, err := l.send(node, &nodepb.Command{Kind: &nodepb.Command_Sync{Sync: sync}}, startingTimeout)
	if err != nil || reply.Outcome != nodepb.Outcome_OUTCOME_DONE {
		l.synced.forget(node)
		return unavailable("node %s did not answer", node)
	}

	if err := l.checkNode(reply.Report); err != nil {
		return errHeld
	}
	for _, held := range reply.Copies {
		delete(expected, copyID{held.SandboxId, held.Epoch})
		if l.fleet.Node(node).Reachable {
			l.busy.ifFree(held.SandboxId, func() { l.stopIfOrphan(node, held) })
		}
	}
	crashes := map[copyID]string{}
	for _, crash := range reply.Crashes {
		crashes[copyID{crash.SandboxId, crash.Epoch}] = crash.CrashReason
	}
	byCrash := map[string][]*state.Sandbox{}
	for id, sandbox := range expected {
		byCrash[crashes[id]] = append(byCrash[crashes[id]], sandbox)
	}
	for crash, sandboxes := range byCrash {
		l.copiesEnded(sandboxes, ending{crash: crash, sparePausing: true})
	}
	return l.regrant(node, reply.Copies)
}

func schedulerHosts(directory *directorypb.Directory) (hosts []string) {
	for _, region := range directory.Regions {
		for _, scheduler := range region.Schedulers {
			host, _, _ := net.SplitHostPort(scheduler.Address)
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// regrant gives a new permit to each copy that the record names and that lacks one.
func (l *leader) regrant(node string, copies []*nodepb.Copy) error {
	var grants errgroup.Group
	grants.SetLimit(maxCommands)
	for _, held := range copies {
		sandbox := l.record.Get(held.SandboxId)
		if !isCopyOf(sandbox, node, held) {
			continue
		}
		if permit := l.permit(sandbox.Tenant, sandbox.Network); permit == nil || permit.Digest != held.EgressDigest {
			grants.Go(func() error { return l.grant(sandbox.Id) })
		}
	}
	return grants.Wait()
}

func isCopyOf(sandbox *state.Sandbox, node string, held *nodepb.Copy) bool {
	return sandbox != nil && sandbox.Node == node && sandbox.Epoch == held.Epoch
}
