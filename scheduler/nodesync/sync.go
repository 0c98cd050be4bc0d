package nodesync

import (
	"context"
	"maps"
	"net"
	"slices"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// Templates says which of tenants' own a node is to keep warm.
type Templates interface {
	Pooled(directory *directorypb.Directory, node *nodepb.Report) []*nodepb.Built
}

// Network gives a node's copies the egress configs that they lack.
type Network interface {
	Repair(node string, copies []*nodepb.Copy) error
}

// A Syncer syncs one node at a time. It is safe for concurrent use.
type Syncer struct {
	Term      *term.Term
	Nodes     *nodes.Client
	Recoverer *copies.Recoverer
	Templates Templates
	Network   Network
}

type copyID struct {
	sandbox string
	epoch   uint64
}

// SyncTenant returns once the current directory has taken effect on a tenant's sandboxes.
func (sy *Syncer) SyncTenant(ctx context.Context, tenant string) error {
	var syncs errgroup.Group
	syncs.SetLimit(term.MaxCommands)
	seen := map[string]bool{}
	for _, s := range sy.Term.Record.OfTenant(tenant) {
		if !s.Paused() && !seen[s.Node] {
			seen[s.Node] = true
			syncs.Go(func() error { return sy.syncIfBehind(ctx, s.Node) })
		}
	}
	return syncs.Wait()
}

func (sy *Syncer) syncIfBehind(ctx context.Context, node string) error {
	if sy.Nodes.IsUnreachable(node) {
		return failure.Errorf(failure.Unavailable, "node %s is unreachable", node)
	}
	unlock, err := sy.Term.Locks.NodeSync.Lock(ctx, node)
	if err != nil {
		return err
	}
	defer unlock()
	if sy.Nodes.IsSynced(sy.Nodes.Fleet.Node(node).Report) {
		return nil
	}
	return sy.sync(node)
}

// sync is called with the NodeSync lock held.
func (sy *Syncer) sync(node string) error {
	report := sy.Nodes.Fleet.Node(node).Report
	if err := sy.Nodes.CheckWatermark(report); err != nil {
		return err
	}
	// These are read before the node is asked, so that the absence of one is no race.
	assigned := sy.Term.Record.OnNode(node)
	directory := sy.Term.Directory.Revision()
	// This comes first too, so that an egress config which fails meanwhile undoes it.
	sy.Nodes.MarkSynced(node, report, directory)

	sync := sy.commandFor(node, report, directory.Settings, assigned)
	command := &nodepb.Command{Kind: &nodepb.Command_Sync{Sync: sync}}
	reply, _ := sy.Nodes.Send(sy.Term.Context(), node, command, nodes.SlowTimeout)
	if reply.GetOutcome() != nodepb.Outcome_OUTCOME_DONE {
		sy.Nodes.MarkUnsynced(node)
		return failure.Errorf(failure.Unavailable, "node %s did not answer", node)
	}
	if err := sy.Nodes.CheckWatermark(reply.Report); err != nil {
		return err
	}
	sy.stopOrphans(node, reply.Copies)
	sy.recoverMissing(assigned, reply)
	return sy.Network.Repair(node, reply.Copies)
}

func (sy *Syncer) commandFor(
	node string, report *nodepb.Report, directory *directorypb.Directory, assigned []*state.Sandbox,
) *nodepb.Sync {
	command := &nodepb.Sync{
		CatalogueVersion: directory.Version,
		Templates:        slices.DeleteFunc(slices.Collect(maps.Values(directory.Templates)), isIsolate),
		Built:            sy.Templates.Pooled(directory, report),
		SchedulerHosts:   schedulerHosts(directory),
		Schedulers:       directory.Regions[sy.Term.Region].GetSchedulers(),
		LockedOut:        directory.LockedOut(),
		AllSaved:         report.GetShuttingDown() && sy.isAllSaved(node),
	}
	// Only a node that has been upgraded has more than one runtime and two images, and so any to
	// remove. What a pause under way will need is not on record yet.
	hasOldParts := len(report.GetVersions())+len(report.GetImages()) > 3
	anyPausing := slices.ContainsFunc(assigned, func(s *state.Sandbox) bool { return s.Pausing != nil })
	if hasOldParts && !anyPausing {
		command.Needs = sy.Term.Record.Needs()
		command.NeedsKnown = sy.Term.Log.Verify() == nil
	}
	return command
}

// isIsolate reports whether a template is one that nodes have nothing to prepare for.
func isIsolate(t *directorypb.Template) bool { return t.Spec.IsIsolate() }

func schedulerHosts(directory *directorypb.Directory) (hosts []string) {
	for _, region := range directory.Regions {
		for _, scheduler := range region.Schedulers {
			host, _, _ := net.SplitHostPort(scheduler.Address)
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// isAllSaved reports whether a node's host can go down, and its region with it, without any
// sandbox losing work.
func (sy *Syncer) isAllSaved(node string) bool {
	if slices.ContainsFunc(sy.Term.Record.OnNode(node), (*state.Sandbox).GetConfirmed) {
		return false
	}
	isAheadOfStandby := func(s *state.Sandbox) bool {
		hasStandby := s.Durable() && s.Ownership.GetStandby() != ""
		return s.Node == node && s.Suspended && hasStandby && !durable.StandbyHasLastCheckpoint(s)
	}
	return !slices.ContainsFunc(sy.Term.Record.DurableOrMoving(), isAheadOfStandby)
}

// stopOrphans stops the copies that no sandbox names, unless a call is about to name them.
func (sy *Syncer) stopOrphans(node string, found []*nodepb.Copy) {
	for _, c := range found {
		if !sy.Nodes.Fleet.Node(node).Reachable {
			return
		}
		sy.Term.Locks.Sandbox.IfFree(c.SandboxId, func() {
			if !state.IsCopyOf(sy.Term.Record.Get(c.SandboxId), node, c) {
				sy.Nodes.Stop(sy.Term.Context(), node, &nodepb.Stop{SandboxId: c.SandboxId, Epoch: c.Epoch})
			}
		})
	}
}

// recoverMissing is for the sandboxes that were known to run on a node, and that it no longer has.
func (sy *Syncer) recoverMissing(assigned []*state.Sandbox, reply *nodepb.Reply) {
	found := map[copyID]bool{}
	for _, c := range reply.Copies {
		found[copyID{c.SandboxId, c.Epoch}] = true
	}
	crashes := map[copyID]string{}
	for _, c := range reply.Crashes {
		crashes[copyID{c.SandboxId, c.Epoch}] = c.CrashReason
	}
	byCrash := map[string][]*state.Sandbox{}
	for _, s := range assigned {
		if id := (copyID{s.Id, s.Epoch}); s.Confirmed && s.Running() && !found[id] {
			byCrash[crashes[id]] = append(byCrash[crashes[id]], s)
		}
	}
	for crash, missing := range byCrash {
		sy.Recoverer.Recover(missing, copies.Ending{Crash: crash, SparePausing: true})
	}
}
