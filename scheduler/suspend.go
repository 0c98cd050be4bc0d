package scheduler

import (
	"context"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// A sandbox is suspended when it is paused for its host's sake: because that is short of
// memory or disk, or is shutting down. Its user sees it running, and its next call wakes it.

// suspendForNodes does what nodes ask for in their reports.
func (l *leader) suspendForNodes() {
	chores := l.newChores(maxCommands)
	defer chores.finish()
	for l.sleep(tick) {
		for _, node := range l.fleet.Nodes() {
			name := node.Report.Node
			if !node.Reachable {
				continue
			}
			if node.Report.ShuttingDown { // it saves its sandboxes by itself, and a sync finds them
				chores.try(syncKey(name), func() { _ = l.sync(name) })
				continue
			}
			for _, held := range node.Report.ToPause {
				chores.try(held.SandboxId, func() { l.suspend(name, held) })
			}
		}
	}
}

// suspend is called with the sandbox held in busy.
func (l *leader) suspend(node string, held *nodepb.Copy) {
	s := l.record.Get(held.SandboxId)
	if !isCopyOf(s, node, held) || !s.Running() || !s.Confirmed || l.checkSettled(s) != nil {
		return
	}
	job := captureJob(s, &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_PAUSE, Moving: true})
	begin := &statepb.BeginPause{Id: s.Id, Job: job, Suspend: true}
	if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_BeginPause{BeginPause: begin}}); err == nil {
		l.settle(s.Id)
	}
}

// isAllSaved reports whether a node's host can go down, and its region with it, without
// any sandbox losing work.
func (l *leader) isAllSaved(node string) bool {
	if slices.ContainsFunc(l.record.OnNode(node), (*state.Sandbox).GetConfirmed) {
		return false
	}
	isAheadOfStandby := func(s *state.Sandbox) bool {
		return s.Node == node && s.Suspended && s.Durable() && s.Ownership.GetStandby() != "" && !isSecured(s, forCheckpoint)
	}
	return !slices.ContainsFunc(l.record.Tended(), isAheadOfStandby)
}

// wake runs a suspended sandbox again. The caller holds it in busy.
func (l *leader) wake(ctx context.Context, s *state.Sandbox) (*state.Sandbox, error) {
	reply, err := l.replace(ctx, s, &nodepb.Place{From: s.Saved, PausedEpoch: s.Epoch, Displaced: true}, 0)
	if err == nil {
		// Its standby takes it to be paused, and would not know that a failover loses work.
		return l.acknowledge(ctx, reply.Sandbox, nil)
	}
	if s.Durable() && len(l.members()) == 0 && l.standbyCanRun(s) && isSecured(s, forCheckpoint) {
		if _, moveErr := l.handOver(ctx, s, s.Ownership.Standby, nil); moveErr == nil {
			return nil, elsewhere("it has moved to its standby, since no node here is left")
		}
	}
	return nil, err
}

// acquireAwake is acquire, for a call that has to see a sandbox as its user does.
func (l *leader) acquireAwake(ctx context.Context, id string) (*state.Sandbox, error) {
	s, err := l.acquire(ctx, id)
	if err != nil || !s.Suspended {
		return s, err
	}
	if s, err = l.wake(ctx, s); err != nil {
		l.busy.unlock(id)
	}
	return s, err
}

// pauseSuspended makes a suspended sandbox one that is paused for its user too.
func (l *leader) pauseSuspended(id string, onlyEndedByUnixMs int64) (*schedulerpb.Sandbox, error) {
	return l.update(&statepb.Entry{Kind: &statepb.Entry_PauseSuspended{PauseSuspended: &statepb.PauseSuspended{
		Id: id, OnlyEndedByUnixMs: onlyEndedByUnixMs, MaxRetentionMs: l.cfg.PausedRetention.Milliseconds(),
	}}})
}
