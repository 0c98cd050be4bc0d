package copies

import (
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// pauseRetry is the least time that a sandbox has left after a pause has failed. One that pauses
// on its timeout is tried again then.
const pauseRetry = 10 * time.Second

// BeginPause records that a pause has begun, so that any leader can finish it. It fills in the
// entry's ID and job. The caller holds the Sandbox lock.
func (sv *Saver) BeginPause(s *state.Sandbox, how *nodepb.Capture, begin *statepb.BeginPause) (*state.Sandbox, error) {
	how.Purpose = nodepb.Capture_PURPOSE_PAUSE
	how.Moving = begin.Transit || begin.Suspend
	begin.Id = s.Id
	begin.Job = captureJob(s, how)
	return sv.Term.Update(&statepb.Entry{Kind: &statepb.Entry_BeginPause{BeginPause: begin}})
}

// FinishPause returns nil only if the sandbox is now paused. Until its node has said one way or
// the other, it stays pausing. The caller holds the Sandbox lock.
func (sv *Saver) FinishPause(ctx context.Context, s *state.Sandbox) (*state.Sandbox, error) {
	reply, err := sv.Store.Capture(ctx, s.Node, s.Pausing)
	if err != nil {
		return nil, err
	}
	if reply.Outcome == nodepb.Outcome_OUTCOME_STALE {
		return nil, sv.Recoverer.endedBeforeSave(s, reply.Detail)
	}
	now := time.Now()
	updated, err := sv.Term.Update(&statepb.Entry{Kind: &statepb.Entry_EndPause{EndPause: &statepb.EndPause{
		Id:             s.Id,
		JobId:          s.Pausing.Id,
		Saved:          reply.Saved,
		NowUnixMs:      now.UnixMilli(),
		MaxRetentionMs: sv.MaxRetention.Milliseconds(),
		RetryUnixMs:    now.Add(pauseRetry).UnixMilli(),
	}}})
	if s.Saved != nil || s.Durable() || reply.Saved == nil {
		sv.Store.Pins.NoteGarbage()
	}
	if err == nil && reply.Saved == nil {
		return nil, failure.Errorf(failure.Unavailable,
			"the sandbox could not be paused, and keeps running. Node %s: %s", s.Node, reply.Detail)
	}
	return updated, err
}

// PauseSuspended makes a suspended sandbox one that is paused for its user too. If a time is
// given, it fails for a sandbox whose timeout has been moved past that.
func (sv *Saver) PauseSuspended(id string, onlyEndedByUnixMs int64) (*state.Sandbox, error) {
	return sv.Term.Update(&statepb.Entry{Kind: &statepb.Entry_PauseSuspended{PauseSuspended: &statepb.PauseSuspended{
		Id:                id,
		OnlyEndedByUnixMs: onlyEndedByUnixMs,
		MaxRetentionMs:    sv.MaxRetention.Milliseconds(),
	}}})
}

// Suspend pauses a sandbox for its host's sake. The caller holds the Sandbox lock.
func (sv *Saver) Suspend(s *state.Sandbox) {
	if _, err := sv.BeginPause(s, &nodepb.Capture{}, &statepb.BeginPause{Suspend: true}); err == nil {
		sv.finishUnattended(s.Id)
	}
}

// FinishPauses finishes the pauses that nobody is waiting for, until the term ends.
func (sv *Saver) FinishPauses() {
	workers := sv.Term.NewWorkers(term.MaxCommands)
	for sv.Term.Sleep(term.Tick) {
		for _, s := range sv.Term.Record.Pausing() {
			if sv.Nodes.Fleet.Node(s.Node).Reachable {
				workers.TryLocked(&sv.Term.Locks.Sandbox, s.Id, func() { sv.finishUnattended(s.Id) })
			}
		}
	}
}

func (sv *Saver) finishUnattended(id string) {
	s := sv.Term.Record.Get(id)
	if s.GetPausing() == nil {
		return
	}
	_, err := sv.FinishPause(sv.Term.Context(), s)
	if err != nil && sv.Term.Record.Get(id).Running() && !errors.Is(err, context.Canceled) {
		sv.Term.Logger.Warn("pausing a sandbox", "sandbox", id, "error", err)
	}
}
