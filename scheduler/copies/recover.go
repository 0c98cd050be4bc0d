package copies

import (
	"context"
	"fmt"
	"slices"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// A durable sandbox that has crashed maxCrashes times in crashWindow is left paused.
	maxCrashes  = 3
	crashWindow = 10 * time.Minute
	// shutdownLookup bounds the search for what a node has saved.
	shutdownLookup = 5 * time.Second
	// restoreWindow is how long after a failure a sandbox counts as being restored from it.
	restoreWindow = 15 * time.Second
	// maxDetail bounds what is stored of a crash's reason.
	maxDetail = 500
)

// A Recoverer deals with copies that are known to have ended unasked. Their sandbox keeps the
// best that is left of it, in this order:
//
//  1. what its node saved when its host shut down, which loses nothing
//  2. a durable sandbox's checkpoint, from which it goes on at once
//  3. its last pause or checkpoint, at which it is paused
//
// Only a sandbox that has none of these is lost. A Recoverer is safe for concurrent use.
type Recoverer struct {
	Term  *term.Term
	Nodes *nodes.Client
	Store *storage.Store
	// MaxRetention is as in Saver.
	MaxRetention time.Duration
}

// An Ending says how a copy has ended.
type Ending struct {
	// Crash is the reason that its node has given. Without one, the node has lost it or is gone.
	Crash string
	// NodeRemoved says that an operator has removed its node.
	NodeRemoved bool
	// SparePausing leaves a sandbox alone whose pause has begun, and so explains the copy's absence.
	SparePausing bool
}

func (e Ending) event(node string) *schedulerpb.Event {
	event := &schedulerpb.Event{Kind: schedulerpb.Event_KIND_NODE_LOST, From: node}
	switch {
	case e.Crash != "":
		event.Kind = schedulerpb.Event_KIND_CRASHED
		event.Detail = e.Crash
	case e.NodeRemoved:
		event.Detail = fmt.Sprintf("it was lost with node %s, which has been removed", node)
	default:
		event.Detail = fmt.Sprintf("it is no longer on node %s, whose host may have restarted", node)
	}
	return event
}

// Recover is for sandboxes of one node. It spares those that have been paused or replaced since
// they were read. What it cannot decide now stays on record, for the node's next sync.
func (r *Recoverer) Recover(ended []*state.Sandbox, how Ending) {
	isKept := make([]bool, len(ended))
	term.ForEach(ended, func(i int, s *state.Sandbox) { isKept[i] = r.keepWhatIsLeft(s, how) })
	var lost []*state.Sandbox
	for i, s := range ended {
		if !isKept[i] {
			lost = append(lost, s)
		}
	}
	for batch := range slices.Chunk(lost, term.MaxBatch) {
		r.removeLost(batch, how)
	}
}

// keepWhatIsLeft reports false if nothing is.
func (r *Recoverer) keepWhatIsLeft(ended *state.Sandbox, how Ending) bool {
	s := r.Term.Record.Get(ended.Id)
	if s == nil || s.Epoch != ended.Epoch || s.Paused() || how.SparePausing && s.Pausing != nil {
		return true
	}
	if how.Crash == "" {
		suspended, err := r.suspendIfSaved(s, !how.NodeRemoved)
		if suspended || err != nil {
			return true
		}
	}
	keepsCrashing := how.Crash != "" && recentCrashes(s) >= maxCrashes
	switch {
	case state.HasCheckpoint(s) && !keepsCrashing:
		r.markForRestore(s, how.event(s.Node))
	case s.LastSaved() != nil:
		r.revert(s, how.event(s.Node))
	default:
		return false
	}
	return true
}

// RecoverDurable is for a durable sandbox whose node has let its lease lapse, so that its copy
// is frozen if it is still there.
func (r *Recoverer) RecoverDurable(s *state.Sandbox) {
	// If the store cannot be read, the checkpoint is the best that can be had.
	if suspended, _ := r.suspendIfSaved(s, false); suspended {
		return
	}
	detail := fmt.Sprintf("node %s let its lease lapse", s.Node)
	r.markForRestore(s, &schedulerpb.Event{Kind: schedulerpb.Event_KIND_NODE_LOST, From: s.Node, Detail: detail})
}

// suspendIfSaved looks for what a node has saved of a copy at its host's shutdown. A node that
// has the copy would pause it instead, so its own node is asked only if that is known to lack it.
func (r *Recoverer) suspendIfSaved(s *state.Sandbox, ownNodeLacksIt bool) (bool, error) {
	reader := s.Node
	if !ownNodeLacksIt || !r.Nodes.HasStore(r.Nodes.Fleet.Node(reader)) {
		var err error
		if reader, err = r.Nodes.StoreReaderOtherThan(s.Node); err != nil {
			return false, err
		}
	}
	ctx, cancel := context.WithTimeout(r.Term.Context(), shutdownLookup)
	defer cancel()
	reply, err := r.Store.Capture(ctx, reader, nodepb.ShutdownJob(s.Tenant, s.Id, s.Epoch))
	switch {
	case err != nil:
		return false, err
	case reply.Outcome == nodepb.Outcome_OUTCOME_STALE:
		return false, nil
	case reply.Saved == nil:
		return false, nodes.ErrFailed(reader, reply)
	}
	suspend := &statepb.Suspend{Id: s.Id, Epoch: s.Epoch, Saved: reply.Saved}
	_, err = r.Term.Commit(&statepb.Entry{Kind: &statepb.Entry_Suspend{Suspend: suspend}})
	r.Store.Pins.NoteGarbage()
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

// markForRestore puts a durable sandbox in transit, from its last checkpoint.
func (r *Recoverer) markForRestore(s *state.Sandbox, event *schedulerpb.Event) {
	event.Detail = fmt.Sprintf("%.*s", maxDetail, event.Detail)
	mark := &statepb.MarkForRestore{Id: s.Id, Epoch: s.Epoch, Event: event, Tell: true}
	if _, err := r.Term.Commit(&statepb.Entry{Kind: &statepb.Entry_MarkForRestore{MarkForRestore: mark}}); err == nil {
		r.Term.Logger.Warn("restoring a durable sandbox from its checkpoint", "sandbox", s.Id, "reason", event.Detail)
	}
}

// IsBeingRestored reports whether a sandbox is in transit because of a failure of a moment ago.
func IsBeingRestored(s *state.Sandbox) bool {
	event := state.LastEvent(s)
	return state.PhaseOf(s) == state.InTransit && event.GetCheckpoint() != nil &&
		time.Since(time.UnixMilli(event.UnixMs)) < restoreWindow
}

func (r *Recoverer) revert(s *state.Sandbox, event *schedulerpb.Event) {
	event.Detail = fmt.Sprintf("%.*s", maxDetail, event.Detail)
	revert := &statepb.Revert{Id: s.Id, Epoch: s.Epoch, Event: event, MaxRetentionMs: r.MaxRetention.Milliseconds()}
	if _, err := r.Term.Commit(&statepb.Entry{Kind: &statepb.Entry_Revert{Revert: revert}}); err == nil {
		r.Term.Logger.Warn("a sandbox is paused at its last saved state", "sandbox", s.Id, "reason", event.Detail)
	}
}

// removeLost takes sandboxes off the record, and keeps the reason for their users.
func (r *Recoverer) removeLost(lost []*state.Sandbox, how Ending) {
	remove := &statepb.Remove{Reason: how.event(lost[0].Node).Detail, SparePausing: how.SparePausing}
	for _, s := range lost {
		remove.Ids = append(remove.Ids, s.Id)
		remove.OnlyEpochs = append(remove.OnlyEpochs, s.Epoch)
	}
	removed, _ := r.Term.Remove(remove) // after an error, the next leader finds them again
	for _, s := range removed {
		r.Term.Logger.Warn("lost a sandbox", "sandbox", s.Id, "reason", remove.Reason)
	}
}

// endedBeforeSave is for a node's answer that it no longer has the copy that it was to save. It
// returns what the caller is told.
func (r *Recoverer) endedBeforeSave(s *state.Sandbox, crash string) error {
	r.Recover([]*state.Sandbox{s}, Ending{Crash: crash})
	now := r.Term.Record.Get(s.Id)
	if now == nil {
		return r.Term.NotFound(s.Id, s.Tenant)
	}
	switch state.PhaseOf(now) {
	case state.Suspended:
		return state.ErrConflict // nothing is lost, so the call is repeated
	case state.InTransit:
		return failure.Errorf(failure.Unavailable,
			"the sandbox ended before it was saved, and comes back from its last checkpoint")
	case state.Paused:
		return failure.Errorf(failure.Unavailable,
			"the sandbox ended before it was saved, and is paused at the last state that was")
	default:
		return failure.Errorf(failure.Unavailable,
			"the sandbox is no longer on node %s, and the store cannot be read; try again", s.Node)
	}
}
