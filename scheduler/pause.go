package scheduler

import (
	"cmp"
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// pauseRetry is the least time that a sandbox has left after a pause has failed.
// One that pauses on its timeout is tried again then.
const pauseRetry = 10 * time.Second

// Pause records that it has begun, and then has the node do it. If the caller or
// the leader goes away, settlePauses finishes it.
func (s *scheduler) Pause(ctx context.Context, req *schedulerpb.PauseRequest) (*state.Sandbox, error) {
	l, _, err := s.owned(req.Ref)
	if err != nil {
		return nil, err
	}
	if err := l.busy.lock(ctx, req.Ref.Id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(req.Ref.Id)

	sandbox, err := l.pause(ctx, req)
	if err == nil {
		l.awaitLabels(ctx)
	}
	return l.acknowledge(ctx, sandbox, err)
}

// pause is called with the sandbox held in busy.
func (l *leader) pause(ctx context.Context, req *schedulerpb.PauseRequest) (_ *state.Sandbox, err error) {
	id := req.Ref.Id
	if s := l.record.Get(id); s.GetSuspended() && s.Pausing != nil {
		_, _ = l.finishPause(ctx, s) // the record then says how it went
	}
	sandbox := l.record.Get(id)
	switch {
	case sandbox == nil:
		return nil, state.ErrNotFound
	case sandbox.InTransit:
		return nil, state.ErrMoving
	case sandbox.Asleep(): // perhaps by an earlier attempt of this call
		return nil, cmp.Or(l.log.Verify(), l.secure(ctx, id, forChange), conflict("the sandbox is paused already"))
	case sandbox.Pausing != nil && sandbox.Suspended, sandbox.Running() && l.isUnreachable(sandbox.Node):
		return nil, errUnreachable(sandbox)
	case sandbox.Pausing != nil:
		return l.finishPause(ctx, sandbox)
	case sandbox.Suspended && !req.DiskOnly && !req.RequireHealthy:
		return l.pauseSuspended(id, 0)
	}
	if err := l.checkStored(sandbox.Tenant); err != nil {
		return nil, err
	}
	if sandbox.Suspended {
		if sandbox, err = l.wake(ctx, sandbox); err != nil {
			return nil, err
		}
	}
	sandbox, err = l.beginPause(sandbox, &nodepb.Capture{DiskOnly: req.DiskOnly, RequireHealthy: req.RequireHealthy}, 0)
	if err != nil {
		return nil, err
	}
	return l.finishPause(ctx, sandbox)
}

func errUnreachable(s *state.Sandbox) error {
	return unavailable("the sandbox's node, %s, is unreachable; try again", s.Node)
}

// captureJob completes a Capture.
func captureJob(sandbox *state.Sandbox, capture *nodepb.Capture) *nodepb.Job {
	capture.SandboxId, capture.Epoch, capture.Tenant = sandbox.Id, sandbox.Epoch, sandbox.Tenant
	// Never a gateway's ID, which a repeat would bring back after it was found to be garbage.
	return &nodepb.Job{Id: ids.Random(), Kind: &nodepb.Job_Capture{Capture: capture}}
}

// beginPause is called with the sandbox held in busy, as is finishPause.
func (l *leader) beginPause(sandbox *state.Sandbox, capture *nodepb.Capture, onlyEndedByUnixMs int64) (*state.Sandbox, error) {
	capture.Purpose = nodepb.Capture_PURPOSE_PAUSE
	begin := &statepb.BeginPause{Id: sandbox.Id, Job: captureJob(sandbox, capture), OnlyEndedByUnixMs: onlyEndedByUnixMs, Transit: capture.Moving}
	return l.update(&statepb.Entry{Kind: &statepb.Entry_BeginPause{BeginPause: begin}})
}

// finishPause returns nil only if the sandbox is now paused. Until its node has
// said one way or the other, it stays pausing.
func (l *leader) finishPause(ctx context.Context, sandbox *state.Sandbox) (*state.Sandbox, error) {
	reply, err := l.work(ctx, sandbox.Node, sandbox.Pausing)
	if err != nil {
		return nil, err
	}
	if reply.Outcome == nodepb.Outcome_OUTCOME_STALE {
		return nil, l.endedBeforeSave(sandbox, reply.Detail)
	}
	now := time.Now()
	updated, err := l.update(&statepb.Entry{Kind: &statepb.Entry_EndPause{EndPause: &statepb.EndPause{
		Id: sandbox.Id, JobId: sandbox.Pausing.Id, Saved: reply.Saved, NowUnixMs: now.UnixMilli(),
		MaxRetentionMs: l.cfg.PausedRetention.Milliseconds(), RetryUnixMs: now.Add(pauseRetry).UnixMilli(),
	}}})
	if sandbox.Saved != nil || sandbox.Durable() || reply.Saved == nil {
		l.garbage.notice()
	}
	if err == nil && reply.Saved == nil {
		return nil, unavailable("the sandbox could not be paused, and keeps running. Node %s: %s", sandbox.Node, reply.Detail)
	}
	return updated, err
}

// acquire holds a sandbox in busy, and returns it running or paused. Unless it
// fails, the caller has to unlock.
func (l *leader) acquire(ctx context.Context, id string) (*state.Sandbox, error) {
	if err := l.busy.lock(ctx, id); err != nil {
		return nil, err
	}
	var err error
	sandbox := l.record.Get(id)
	if sandbox.GetPausing() != nil {
		_, err = l.finishPause(ctx, sandbox)
		sandbox = l.record.Get(id)
	}
	if sandbox == nil || sandbox.Pausing != nil {
		l.busy.unlock(id)
		return nil, cmp.Or(err, state.ErrNotFound)
	}
	if sandbox.InTransit || sandbox.Ownership.GetLeaving() {
		l.busy.unlock(id)
		return nil, state.ErrMoving
	}
	return sandbox, nil
}

// settlePauses finishes the pauses that nobody is waiting for.
func (l *leader) settlePauses() {
	pauses := l.newChores(maxCommands)
	defer pauses.finish()
	for l.sleep(tick) {
		for _, sandbox := range l.record.Pausing() {
			if l.fleet.Node(sandbox.Node).Reachable {
				pauses.try(sandbox.Id, func() { l.settle(sandbox.Id) })
			}
		}
	}
}

func (l *leader) settle(id string) {
	sandbox := l.record.Get(id)
	if sandbox.GetPausing() == nil {
		return
	}
	if _, err := l.finishPause(l.ctx, sandbox); err != nil && l.record.Get(id).Running() && !errors.Is(err, context.Canceled) {
		l.cfg.Logger.Warn("pausing a sandbox", "sandbox", id, "error", err)
	}
}

func (s *scheduler) SetRetention(ctx context.Context, req *schedulerpb.SetRetentionRequest) (*state.Sandbox, error) {
	l, sandbox, err := s.owned(req.Ref)
	if err != nil {
		return nil, err
	}
	sandbox, err = l.update(&statepb.Entry{Kind: &statepb.Entry_SetRetention{SetRetention: &statepb.SetRetention{
		Id: sandbox.Id, RetentionMs: req.RetentionMs, MaxRetentionMs: s.cfg.PausedRetention.Milliseconds(),
	}}})
	return l.acknowledge(ctx, sandbox, err)
}
