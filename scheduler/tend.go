package scheduler

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// retryPause is how long a sandbox is left alone after something has failed for it.
	retryPause = 2 * time.Second
	// restoresFirst is how long, after a takeover, new standbys wait for restores to be done.
	restoresFirst = 15 * time.Second
	// One checkpoint in verifyEvery reads some of what it shares with earlier ones.
	verifyEvery = 16
)

// A care is what a leader remembers of its work on one sandbox.
type care struct {
	looked      time.Time // when a checkpoint was last begun
	checkpoints int
	unchanged   bool // the last was skipped

	// These say why the last attempt failed, and hold the next back.
	saving, securing, moving setback
}

type setback struct {
	problem string
	retry   time.Time
}

func (s setback) isOver() bool { return time.Now().After(s.retry) }

func setbackOf(err error) setback {
	if err == nil {
		return setback{}
	}
	return setback{failure.Message(err), time.Now().Add(retryPause)}
}

func (l *leader) nudgeTending() {
	select {
	case l.nudge <- struct{}{}:
	default:
	}
}

// tend does whatever is due for each sandbox that is durable or on its way. All of that
// follows from the record, so a new leader carries on where the last one stopped.
func (l *leader) tend() {
	// Apart, so that slow copies do not hold up a recovery.
	claims, starts, saves := l.newChores(maxCommands), l.newChores(maxCommands), l.newChores(maxCommands)
	defer claims.finish()
	defer starts.finish()
	defer saves.finish()
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.nudge:
		case <-time.After(tick):
		}
		cares := l.cares.keep(func(id string) bool { return l.record.Get(id) != nil })
		tended := l.record.Tended()
		restoring := slices.ContainsFunc(tended, isBeingRestored)
		for _, s := range tended {
			switch care := cares[s.Id]; {
			case l.needsClaim(s):
				claims.try(titleKey(s.Id), func() { l.reclaim(s.Id) })
			case l.checkHeld(s) != nil:
			case s.InTransit && s.Paused():
				if care.moving.isOver() {
					starts.try(s.Id, func() { l.carryOn(s.Id) })
				}
			case !s.Confirmed && !hasCheckpoint(s): // its create does that
			case restoring && s.Ownership.GetStandby() == "" && len(s.Events) > 0: // the rest come back first
			case isCheckpointDue(s, care) && !l.busy.isHeld(s.Id) && !l.busy.isHeld(copyKey(s.Id)):
				saves.try(s.Id, func() { l.checkpointIfDue(s.Id) })
			case care.securing.isOver() && l.needsSecuring(s):
				saves.try("securing "+s.Id, func() { _ = l.secure(l.ctx, s.Id, inBackground) })
			}
		}
	}
}

func isBeingRestored(s *state.Sandbox) bool {
	return s.InTransit && s.Paused() && len(s.Events) > 0 && s.Events[len(s.Events)-1].Checkpoint != nil &&
		time.Since(time.UnixMilli(s.Events[len(s.Events)-1].UnixMs)) < restoresFirst
}

func isCheckpointDue(s *state.Sandbox, c care) bool {
	last := max(c.looked.UnixMilli(), s.GetDurability().GetLast().GetTakenUnixMs())
	return s.Durable() && s.Running() && c.saving.isOver() && time.Now().UnixMilli() >= last+s.Durability.IntervalMs-tick.Milliseconds()
}

func (l *leader) checkpointIfDue(id string) {
	if s := l.record.Get(id); isCheckpointDue(s, l.cares.get(id)) {
		_ = l.checkpoint(l.ctx, s, true) // its info shows an error
		l.nudgeTending()
	}
}

// checkpoint saves a running sandbox in this region. The caller holds it in busy.
func (l *leader) checkpoint(ctx context.Context, s *state.Sandbox, maySkip bool) error {
	began := time.Now()
	capture := &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_CHECKPOINT, TrustChunks: !l.isVerifying(s.Id)}
	if maySkip {
		capture.UnlessSameAs = s.Durability.Last.GetSaved().GetId()
	}
	source, err := l.saveHeld(ctx, s, capture)
	if err == nil {
		defer source.unpin()
	}
	if err == nil && source.Saved != nil {
		err = l.commitCheckpoint(s, source.Saved, began)
		l.garbage.noticeCheckpoint(source.Saved)
	}
	l.cares.edit(s.Id, func(c *care) {
		c.saving, c.unchanged = setbackOf(err), err == nil && source.Saved == nil
		if err == nil {
			c.looked, c.checkpoints = began, c.checkpoints+1
		}
	})
	return err
}

func (l *leader) commitCheckpoint(s *state.Sandbox, saved *nodepb.Saved, taken time.Time) error {
	if err := l.checkHeld(s); err != nil {
		return err
	}
	checkpoint := &schedulerpb.Checkpoint{Id: saved.Id, TakenUnixMs: taken.UnixMilli(), Epoch: s.Epoch, Saved: saved}
	_, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Checkpointed{Checkpointed: &statepb.Checkpointed{Id: s.Id, Checkpoint: checkpoint}}})
	if err == nil && s.Durability.Last.GetEpoch() != s.Epoch { // its label names none of this copy's yet
		l.labels.Note(s.Tenant, s.Id)
	}
	return err
}

func (l *leader) isVerifying(id string) bool {
	return l.cares.get(id).checkpoints%verifyEvery == verifyEvery-1
}

func (s *scheduler) Checkpoint(ctx context.Context, ref *schedulerpb.Ref) (*state.Sandbox, error) {
	l, sandbox, err := s.owned(ref)
	if err != nil {
		return nil, err
	}
	if !sandbox.Durable() {
		return nil, conflict("the sandbox is not durable; create it with the metadata skerry.durable, such as 10s, or take a snapshot")
	}
	sandbox, err = l.acquire(ctx, ref.Id)
	if err != nil {
		return nil, rpcError(err)
	}
	if sandbox.Running() { // a pause is one already
		err = l.checkpoint(ctx, sandbox, false)
	}
	l.busy.unlock(ref.Id)
	if err == nil {
		err = l.secure(ctx, ref.Id, forCheckpoint)
		l.labels.Note(sandbox.Tenant, sandbox.Id) // unlike a periodic one, it is acknowledged
	}
	return l.acknowledge(ctx, sandbox, err)
}

// present adds what only the leader knows of a durable sandbox.
func (l *leader) present(s *state.Sandbox) *state.Sandbox {
	if !s.Durable() {
		return s
	}
	care, shown := l.cares.get(s.Id), proto.CloneOf(s)
	d := shown.Durability
	d.Unchanged = care.unchanged && (s.Ownership.GetStandby() == "" || d.Safe.GetId() == d.Last.GetId())
	switch {
	case care.saving.problem != "":
		d.Problem = care.saving.problem
	case !l.mayHaveStandby(s):
		d.Problem = "region " + l.cfg.Region.Name + " is the only one that it may be in, so it survives the loss of its node and no more"
	case s.Ownership.GetStandby() == "" && care.securing.problem == "":
		d.Problem = "it has no standby yet"
	case !l.hasWorkingStandby(s) && care.securing.problem == "":
		d.Problem = "its standby, " + s.Ownership.GetStandby() + ", is down or draining"
	default:
		d.Problem = care.securing.problem
	}
	return shown
}
