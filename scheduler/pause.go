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
	} else if err := l.busy.lock(ctx, req.Ref.Id); err != nil {
		return nil, err
	}
	defer l.busy.unlock(req.Ref.Id)

	sandbox := s.record.Get(req.Ref.Id)
	switch {
	case sandbox == nil:
		err = state.ErrNotFound
	case sandbox.InTransit:
		err = state.ErrMoving
	case sandbox.Paused(): // perhaps by an earlier attempt of this call
		err = cmp.Or(s.log.Verify(), l.secure(ctx, sandbox.Id, forChange), conflict("the sandbox is paused already"))
	case sandbox.Pausing == nil && l.isUnreachable(sandbox.Node):
		err = unavailable("the sandbox's node, %s, is unreachable; try again", sandbox.Node)
	case sandbox.Pausing == nil:
		if err = s.checkStored(sandbox.Tenant); err == nil {
			sandbox, err = l.beginPause(sandbox, &nodepb.Capture{DiskOnly: req.DiskOnly, RequireHealthy: req.RequireHealthy}, 0)
		}
	}
	if err == nil {
		sandbox, err = l.finishPause(ctx, sandbox)
	}
	return l.acknowledge(ctx, sandbox, err)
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
	} else if reply.Outcome == nodepb.Outcome_OUTCOME_STALE {
		l.lose([]*state.Sandbox{sandbox}, cmp.Or(reply.Detail, missingFrom(sandbox.Node)), false)
		if l.record.Get(sandbox.Id).Durable() {
			return nil, unavailable("the sandbox ended before it was paused, and comes back from its last checkpoint")
		}
		return nil, cmp.Or(l.log.Verify(), l.notFound(sandbox.Id, sandbox.Tenant))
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
	} else if sandbox.InTransit || sandbox.Custody.GetLeaving() {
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
