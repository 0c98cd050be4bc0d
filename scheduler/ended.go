package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// This file is about copies that are known to have ended unasked. Their sandbox keeps the
// best that is left of it, in this order:
//
//  1. what its node saved when its host shut down, which loses nothing
//  2. a durable sandbox's checkpoint, from which it goes on at once
//  3. its last pause or checkpoint, at which it is paused
//
// Only one that has none of these is lost.

const (
	// A durable sandbox that has crashed maxCrashes times in crashWindow is left paused.
	maxCrashes  = 3
	crashWindow = 10 * time.Minute
	// shutdownLookup bounds the search for what a node has saved.
	shutdownLookup = 5 * time.Second
)

// An ending says how a copy has ended.
type ending struct {
	// crash is the reason that its node has given. Without one, the node has lost it or is gone.
	crash string
	// nodeRemoved says that an operator has removed its node.
	nodeRemoved bool
	// sparePausing leaves a sandbox alone whose pause has begun, and so explains its absence.
	sparePausing bool
}

func (e ending) event(node string) *schedulerpb.Event {
	event := &schedulerpb.Event{Kind: schedulerpb.Event_KIND_NODE_LOST, From: node}
	switch {
	case e.crash != "":
		event.Kind, event.Detail = schedulerpb.Event_KIND_CRASHED, e.crash
	case e.nodeRemoved:
		event.Detail = fmt.Sprintf("it was lost with node %s, which has been removed", node)
	default:
		event.Detail = fmt.Sprintf("it is no longer on node %s, whose host may have restarted", node)
	}
	return event
}

// copiesEnded spares the sandboxes that have been paused or replaced since they were read.
// What it cannot decide now stays on record, where reconcile finds it again.
func (l *leader) copiesEnded(sandboxes []*state.Sandbox, how ending) {
	isLost := make([]bool, len(sandboxes))
	var group errgroup.Group
	group.SetLimit(maxCommands)
	for i, s := range sandboxes {
		group.Go(func() error {
			isLost[i] = !l.keepWhatIsLeft(s, how)
			return nil
		})
	}
	_ = group.Wait()

	var lost []*state.Sandbox
	for i, s := range sandboxes {
		if isLost[i] {
			lost = append(lost, s)
		}
	}
	for chunk := range slices.Chunk(lost, maxBatch) {
		l.removeLost(chunk, how)
	}
}

// keepWhatIsLeft reports false if nothing is.
func (l *leader) keepWhatIsLeft(ended *state.Sandbox, how ending) bool {
	s := l.record.Get(ended.Id)
	if s == nil || s.Epoch != ended.Epoch || s.Paused() || how.sparePausing && s.Pausing != nil {
		return true
	}
	if how.crash == "" {
		reader := ""
		if !how.nodeRemoved {
			reader = s.Node
		}
		suspended, err := l.suspendIfSaved(s, reader)
		if suspended || err != nil {
			return true
		}
	}
	event := how.event(s.Node)
	switch {
	case hasCheckpoint(s) && (how.crash == "" || recentCrashes(s) < maxCrashes):
		l.strand(s, event)
	case s.LastSaved() != nil:
		l.revert(s, event)
	default:
		return false
	}
	return true
}

// suspendIfSaved looks for what a node has saved of a copy at its host's shutdown. The node
// that is asked must not have the copy, or it would pause that. So it is the reader, which
// is known to lack it, or else another than the copy's own.
func (l *leader) suspendIfSaved(s *state.Sandbox, reader string) (bool, error) {
	if reader == "" || !l.isMember(l.fleet.Node(reader)) {
		others := slices.DeleteFunc(l.members(), func(node string) bool { return node == s.Node })
		if len(others) == 0 {
			return false, unavailable("no node of region %s can read its store", l.cfg.Region.Name)
		}
		reader = others[0]
	}
	ctx, cancel := context.WithTimeout(l.ctx, shutdownLookup)
	defer cancel()
	reply, err := l.work(ctx, reader, nodepb.ShutdownJob(s.Tenant, s.Id, s.Epoch))
	switch {
	case err != nil:
		return false, err
	case reply.Outcome == nodepb.Outcome_OUTCOME_STALE:
		return false, nil
	case reply.Saved == nil:
		return false, unavailable("node %s: %s", reader, reply.Detail)
	}
	suspend := &statepb.Suspend{Id: s.Id, Epoch: s.Epoch, Saved: reply.Saved}
	_, err = l.commit(&statepb.Entry{Kind: &statepb.Entry_Suspend{Suspend: suspend}})
	l.garbage.notice()
	l.nudgeTending()
	return err == nil, err
}

func recentCrashes(s *state.Sandbox) (crashes int) {
	for _, event := range s.Events {
		if event.Kind == schedulerpb.Event_KIND_CRASHED && time.Since(time.UnixMilli(event.UnixMs)) < crashWindow {
			crashes++
		}
	}
	return crashes
}

// strand has a durable sandbox restored from its checkpoint.
func (l *leader) strand(s *state.Sandbox, event *schedulerpb.Event) {
	event.Detail = fmt.Sprintf("%.500s", event.Detail)
	strand := &statepb.MarkForRestore{Id: s.Id, Epoch: s.Epoch, Event: event, Tell: true}
	if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_MarkForRestore{MarkForRestore: strand}}); err != nil {
		return
	}
	l.cfg.Logger.Warn("restoring a durable sandbox from its checkpoint", "sandbox", s.Id, "reason", event.Detail)
	l.nudgeTending()
}

func (l *leader) revert(s *state.Sandbox, event *schedulerpb.Event) {
	event.Detail = fmt.Sprintf("%.500s", event.Detail)
	revert := &statepb.Revert{Id: s.Id, Epoch: s.Epoch, Event: event, MaxRetentionMs: l.cfg.PausedRetention.Milliseconds()}
	if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Revert{Revert: revert}}); err != nil {
		return
	}
	l.cfg.Logger.Warn("a sandbox is paused at its last saved state", "sandbox", s.Id, "reason", event.Detail)
}

// removeLost takes sandboxes of one node off the record, and keeps the reason for their users.
func (l *leader) removeLost(sandboxes []*state.Sandbox, how ending) {
	remove := &statepb.Remove{Reason: how.event(sandboxes[0].Node).Detail, SparePausing: how.sparePausing}
	for _, s := range sandboxes {
		remove.Ids = append(remove.Ids, s.Id)
		remove.OnlyEpochs = append(remove.OnlyEpochs, s.Epoch)
	}
	removed, _ := l.remove(remove) // after an error, the next leader finds them again
	l.metrics.lost.Add(float64(len(removed)))
	for _, s := range removed {
		l.cfg.Logger.Warn("lost a sandbox", "sandbox", s.Id, "reason", remove.Reason)
	}
}

// endedBeforeSave is for a node's answer that it no longer has the copy that it was to save.
// It returns what the caller is told.
func (l *leader) endedBeforeSave(s *state.Sandbox, crash string) error {
	l.copiesEnded([]*state.Sandbox{s}, ending{crash: crash})
	switch now := l.record.Get(s.Id); {
	case now == nil:
		return cmp.Or(l.log.Verify(), l.notFound(s.Id, s.Tenant))
	case now.Suspended && now.Paused():
		return state.ErrConflict // nothing is lost, so the call is repeated
	case now.InTransit && now.Paused():
		return unavailable("the sandbox ended before it was saved, and comes back from its last checkpoint")
	case now.Paused():
		return unavailable("the sandbox ended before it was saved, and is paused at the last state that was")
	default:
		return unavailable("the sandbox is no longer on node %s, and the store cannot be read; try again", s.Node)
	}
}
