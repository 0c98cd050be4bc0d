package state

import (
	"cmp"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// A sandbox is running, pausing or paused:
//
//	running --BeginPause--> pausing --EndPause--> paused --Run--> running
//	                        pausing --EndPause, failed----------> running
//
// There is no state for resuming. No call reaches a new copy until Run has named
// it, so one that is never named is only an orphan.
//
// A move goes the same way with InTransit set, and a Strand goes straight to paused
// with it set. Any leader then runs the sandbox again, wherever it can.
//
// A pause for the host's sake has Suspended set. The sandbox runs as its user sees it: its
// timeout stays, and its next call resumes it.
//
// If a copy ends unasked, its sandbox goes straight to paused: by a Suspend if its node has
// saved it first, and by a Revert to an earlier state if not.

func (t *tables) beginPause(b *statepb.BeginPause) ([]*Sandbox, error) {
	old := t.byID[b.Id]
	switch {
	case old == nil:
		return nil, ErrNotFound
	case !old.Running():
		return nil, ErrPaused
	case b.OnlyEndedByUnixMs != 0 && old.EndUnixMs > b.OnlyEndedByUnixMs:
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		s.Pausing, s.Confirmed = b.Job, true
		s.InTransit, s.Suspended = b.Transit, b.Suspend
	})}, nil
}

func (t *tables) endPause(e *statepb.EndPause) ([]*Sandbox, error) {
	old := t.byID[e.Id]
	if old == nil {
		return nil, ErrNotFound
	}
	if old.Pausing == nil || old.Pausing.Id != e.JobId {
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		s.Pausing = nil
		if e.Saved == nil {
			if !s.Suspended {
				s.EndUnixMs = max(s.EndUnixMs, e.RetryUnixMs)
			}
			s.InTransit, s.Suspended = false, false
			return
		}
		setPaused(s, e.Saved, e.NowUnixMs)
		if s.Asleep() {
			s.EndUnixMs = e.NowUnixMs
			setExpiry(s, e.MaxRetentionMs)
		}
	})}, nil
}

func setPaused(s *Sandbox, saved *nodepb.Saved, nowUnixMs int64) {
	s.Saved, s.SavedUnixMs, s.PausedUnixMs = saved, nowUnixMs, nowUnixMs
	setLast(s, saved.Id, nowUnixMs, saved)
}

func (t *tables) suspend(e *statepb.Suspend) ([]*Sandbox, error) {
	old := t.byID[e.Id]
	if old == nil || old.Epoch != e.Epoch || old.Paused() || e.Saved == nil {
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		s.Pausing, s.InTransit, s.Suspended = nil, false, true
		setPaused(s, e.Saved, t.nowUnixMs)
	})}, nil
}

func (t *tables) pauseSuspended(e *statepb.PauseSuspended) ([]*Sandbox, error) {
	old, err := t.staying(e.Id)
	switch {
	case err != nil:
		return nil, err
	case !old.Suspended || !old.Paused():
		return nil, ErrConflict
	case e.OnlyEndedByUnixMs != 0 && old.EndUnixMs > e.OnlyEndedByUnixMs:
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		s.Suspended = false
		s.PausedUnixMs, s.EndUnixMs = t.nowUnixMs, t.nowUnixMs
		setExpiry(s, e.MaxRetentionMs)
	})}, nil
}

// setExpiry applies the shorter of the user's retention and the operator's.
func setExpiry(s *Sandbox, maxRetentionMs int64) {
	s.ExpiresUnixMs = 0
	for _, retention := range []int64{s.Lifecycle.GetRetentionMs(), maxRetentionMs} {
		if end := s.PausedUnixMs + retention; s.Asleep() && retention != 0 && (s.ExpiresUnixMs == 0 || end < s.ExpiresUnixMs) {
			s.ExpiresUnixMs = end
		}
	}
}

func (t *tables) setRetention(r *statepb.SetRetention) ([]*Sandbox, error) {
	old, err := t.staying(r.Id)
	if err != nil {
		return nil, err
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		if s.Lifecycle == nil {
			s.Lifecycle = &schedulerpb.Lifecycle{}
		}
		s.Lifecycle.RetentionMs = r.RetentionMs
		setExpiry(s, r.MaxRetentionMs)
	})}, nil
}

func (t *tables) run(r *statepb.Run) ([]*Sandbox, error) {
	old := t.byID[r.Id]
	switch {
	case old == nil:
		return nil, ErrNotFound
	case old.Ownership.GetLeaving():
		return nil, ErrMoving
	case old.Pausing != nil || old.Epoch != r.OldEpoch || r.Epoch <= old.Epoch:
		return nil, ErrConflict
	}
	shape, quota := r.From.GetSpec(), Share{uint64(r.MaxSandboxes), uint64(r.MaxCpus), r.MaxMemoryMb}
	if err := t.checkQuota(old.Tenant, quota, held(old), ShareOf(shape.GetCpus(), shape.GetMemoryMb())); err != nil {
		return nil, err
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		if s.Asleep() {
			s.EndUnixMs = r.EndUnixMs
		}
		if s.Paused() && s.Saved.GetId() == r.From.GetId() {
			s.SavedUnixMs = cmp.Or(s.SavedUnixMs, s.PausedUnixMs)
		} else { // a rollback, whose user knows which state it has
			s.SavedUnixMs, s.Rewind = t.nowUnixMs, nil
		}
		s.PausedUnixMs, s.ExpiresUnixMs, s.InTransit, s.Suspended = 0, 0, false, false
		s.Cpus, s.MemoryMb, s.DiskMb = shape.GetCpus(), shape.GetMemoryMb(), shape.GetDiskMb()
		s.Image = shape.GetImage().GetId()
		s.Epoch, s.Node, s.Runtime, s.Confirmed = r.Epoch, r.Node, r.Runtime, true
		if r.From != nil {
			s.Saved = r.From // after a rollback, that is what its next pause is most like
		}
		if last := s.Durability.GetLast(); last != nil && last.Saved.GetId() == r.From.GetId() {
			setLast(s, last.Id, last.TakenUnixMs, r.From)
		} else { // or a failover would undo the rollback
			setLast(s, r.From.GetId(), t.nowUnixMs, r.From)
		}
	})}, nil
}
