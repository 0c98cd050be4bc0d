package state

import (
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
	return []*Sandbox{t.update(old, func(s *Sandbox) { s.Pausing, s.Confirmed, s.InTransit = b.Job, true, b.Transit })}, nil
}

func (t *tables) endPause(e *statepb.EndPause) ([]*Sandbox, error) {
	old := t.byID[e.Id]
	if old == nil {
		return nil, ErrNotFound
	} else if old.Pausing == nil || old.Pausing.Id != e.JobId {
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		if s.Pausing = nil; e.Saved == nil {
			s.EndUnixMs, s.InTransit = max(s.EndUnixMs, e.RetryUnixMs), false
			return
		}
		s.Saved, s.PausedUnixMs = e.Saved, e.NowUnixMs
		if setLast(s, e.Saved.Id, e.NowUnixMs, e.Saved); !s.InTransit {
			s.EndUnixMs = e.NowUnixMs
			setExpiry(s, e.MaxRetentionMs)
		}
	})}, nil
}

// setExpiry applies the shorter of the user's retention and the operator's.
func setExpiry(s *Sandbox, maxRetentionMs int64) {
	s.ExpiresUnixMs = 0
	for _, retention := range []int64{s.Lifecycle.GetRetentionMs(), maxRetentionMs} {
		if end := s.PausedUnixMs + retention; s.Paused() && retention != 0 && (s.ExpiresUnixMs == 0 || end < s.ExpiresUnixMs) {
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
	case old.Custody.GetLeaving():
		return nil, ErrMoving
	case old.Pausing != nil || old.Epoch != r.OldEpoch || r.Epoch <= old.Epoch:
		return nil, ErrConflict
	}
	shape, quota := r.From.GetShape(), Share{uint64(r.MaxSandboxes), uint64(r.MaxCpus), r.MaxMemoryMb}
	if err := t.checkQuota(old.Tenant, quota, held(old), ShareOf(shape.GetCpus(), shape.GetMemoryMb())); err != nil {
		return nil, err
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		if s.Asleep() {
			s.EndUnixMs = r.EndUnixMs
		}
		s.PausedUnixMs, s.ExpiresUnixMs, s.InTransit = 0, 0, false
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
