package state

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// maxEvents is how many moves and recoveries a sandbox keeps.
const maxEvents = 16

// Transition returns what an entry about one sandbox makes of it, or why the entry is refused.
// It is the whole state machine that Phase draws. It changes neither argument, and returns old
// itself if there is nothing to change.
func Transition(old *Sandbox, entry *statepb.Entry) (*Sandbox, error) {
	now := entry.NowUnixMs
	switch kind := entry.Kind.(type) {
	// These change the phase.
	case *statepb.Entry_BeginPause:
		return beginPause(old, kind.BeginPause)
	case *statepb.Entry_EndPause:
		return endPause(old, kind.EndPause)
	case *statepb.Entry_Run:
		return run(old, kind.Run, now)
	case *statepb.Entry_PauseSuspended:
		return pauseSuspended(old, kind.PauseSuspended, now)
	case *statepb.Entry_Suspend:
		return suspend(old, kind.Suspend, now)
	case *statepb.Entry_MarkForRestore:
		return markForRestore(old, kind.MarkForRestore, now)
	case *statepb.Entry_Revert:
		return revert(old, kind.Revert, now)

	// These keep it.
	case *statepb.Entry_Reassign:
		return reassign(old, kind.Reassign)
	case *statepb.Entry_SetEnd:
		return setEnd(old, kind.SetEnd)
	case *statepb.Entry_SetRetention:
		return setRetention(old, kind.SetRetention)
	case *statepb.Entry_SetEgress:
		return setEgress(old, kind.SetEgress)
	case *statepb.Entry_Checkpointed:
		return checkpointed(old, kind.Checkpointed)
	case *statepb.Entry_SetOwnership:
		return setOwnership(old, kind.SetOwnership)
	case *statepb.Entry_TakeRewind:
		return takeRewind(old, kind.TakeRewind)
	default:
		return nil, errUnknownEntry
	}
}

// subjectOf returns the ID of the sandbox that an entry for Transition is about.
func subjectOf(entry *statepb.Entry) string {
	return cmp.Or(
		entry.GetBeginPause().GetId(), entry.GetEndPause().GetId(), entry.GetRun().GetId(),
		entry.GetPauseSuspended().GetId(), entry.GetSuspend().GetId(), entry.GetMarkForRestore().GetId(),
		entry.GetRevert().GetId(), entry.GetReassign().GetId(), entry.GetSetEnd().GetId(),
		entry.GetSetRetention().GetId(), entry.GetSetEgress().GetId(), entry.GetCheckpointed().GetId(),
		entry.GetSetOwnership().GetId(), entry.GetTakeRewind().GetId(),
	)
}

// revise returns a copy to edit, since readers may have the old one. A durable sandbox gets a
// new revision, which its standby has to hear of.
func revise(old *Sandbox) *Sandbox {
	s := proto.CloneOf(old)
	if s.Durable() {
		s.Revision++
	}
	return s
}

// checkChangeable refuses a user's change that a move could leave behind.
func checkChangeable(s *Sandbox) error {
	switch {
	case s == nil:
		return ErrNotFound
	case s.InTransit, s.Ownership.GetLeaving():
		return ErrMoving
	default:
		return nil
	}
}

// hasCopy reports whether a sandbox's copy is the one with that epoch.
func hasCopy(s *Sandbox, epoch uint64) bool {
	return s != nil && s.Epoch == epoch && PhaseOf(s).HasCopy()
}

// wasExtended reports whether a timeout has been moved since it was found to have passed.
func wasExtended(s *Sandbox, onlyEndedByUnixMs int64) bool {
	return onlyEndedByUnixMs != 0 && s.EndUnixMs > onlyEndedByUnixMs
}

func beginPause(old *Sandbox, e *statepb.BeginPause) (*Sandbox, error) {
	switch {
	case old == nil:
		return nil, ErrNotFound
	case PhaseOf(old) != Running:
		return nil, ErrPaused
	case wasExtended(old, e.OnlyEndedByUnixMs):
		return nil, ErrConflict
	}
	s := revise(old)
	s.Pausing = e.Job
	s.InTransit = e.Transit
	s.Suspended = e.Suspend
	s.Confirmed = true
	return s, nil
}

func endPause(old *Sandbox, e *statepb.EndPause) (*Sandbox, error) {
	if old == nil {
		return nil, ErrNotFound
	}
	if old.Pausing == nil || old.Pausing.Id != e.JobId {
		return nil, ErrConflict
	}
	s := revise(old)
	if e.Saved == nil { // it has failed
		if !s.Suspended {
			s.EndUnixMs = max(s.EndUnixMs, e.RetryUnixMs)
		}
		clearPhase(s)
		return s, nil
	}
	s.Pausing = nil
	setPaused(s, e.Saved, e.NowUnixMs)
	if PhaseOf(s) == Paused {
		s.EndUnixMs = e.NowUnixMs
		setExpiry(s, e.MaxRetentionMs)
	}
	return s, nil
}

func run(old *Sandbox, e *statepb.Run, now int64) (*Sandbox, error) {
	switch {
	case old == nil:
		return nil, ErrNotFound
	case old.Ownership.GetLeaving():
		return nil, ErrMoving
	case old.Pausing != nil, old.Epoch != e.OldEpoch, e.Epoch <= old.Epoch:
		return nil, ErrConflict
	}
	s := revise(old)
	if PhaseOf(old) == Paused {
		s.EndUnixMs = e.EndUnixMs
	}
	if isRollback(old, e) { // its user knows which state it has
		s.SavedUnixMs = now
		s.Rewind = nil
	} else {
		s.SavedUnixMs = cmp.Or(old.SavedUnixMs, old.PausedUnixMs)
	}
	clearPhase(s)
	s.ExpiresUnixMs = 0
	s.Confirmed = true
	s.Epoch, s.Node, s.Runtime = e.Epoch, e.Node, e.Runtime

	spec := e.From.GetSpec()
	s.Cpus, s.MemoryMb, s.DiskMb = spec.GetCpus(), spec.GetMemoryMb(), spec.GetDiskMb()
	s.Image = spec.GetImage().GetId()
	s.Saved = cmp.Or(e.From, s.Saved)
	if last := s.Durability.GetLast(); last != nil && last.Saved.GetId() == e.From.GetId() {
		setLastCheckpoint(s, last.Id, last.TakenUnixMs, e.From)
	} else { // or a failover would undo the rollback
		setLastCheckpoint(s, e.From.GetId(), now, e.From)
	}
	return s, nil
}

// isRollback is false of a copy that goes on from where the sandbox was paused.
func isRollback(old *Sandbox, e *statepb.Run) bool {
	return !old.Paused() || old.Saved.GetId() != e.From.GetId()
}

func pauseSuspended(old *Sandbox, e *statepb.PauseSuspended, now int64) (*Sandbox, error) {
	if err := checkChangeable(old); err != nil {
		return nil, err
	}
	if PhaseOf(old) != Suspended || wasExtended(old, e.OnlyEndedByUnixMs) {
		return nil, ErrConflict
	}
	s := revise(old)
	s.Suspended = false
	s.PausedUnixMs = now
	s.EndUnixMs = now
	setExpiry(s, e.MaxRetentionMs)
	return s, nil
}

func suspend(old *Sandbox, e *statepb.Suspend, now int64) (*Sandbox, error) {
	if !hasCopy(old, e.Epoch) || e.Saved == nil {
		return nil, ErrConflict
	}
	s := revise(old)
	clearPhase(s)
	s.Suspended = true
	setPaused(s, e.Saved, now)
	return s, nil
}

func markForRestore(old *Sandbox, e *statepb.MarkForRestore, now int64) (*Sandbox, error) {
	if !hasCopy(old, e.Epoch) || old.Durability.GetLast() == nil {
		return nil, ErrConflict
	}
	s := revise(old)
	goBack(s, s.Durability.Last, e.Event, now)
	s.InTransit = true
	if e.Tell {
		tellOfRewind(s)
	}
	return s, nil
}

func revert(old *Sandbox, e *statepb.Revert, now int64) (*Sandbox, error) {
	if !hasCopy(old, e.Epoch) || old.LastSaved() == nil {
		return nil, ErrConflict
	}
	s := revise(old)
	goBack(s, old.LastSaved(), e.Event, now)
	s.EndUnixMs = now
	setExpiry(s, e.MaxRetentionMs)
	tellOfRewind(s)
	return s, nil
}

// adopt makes a sandbox of a replica. One that was paused stays so, and any other is in transit.
// rewound says that it has lost whatever it did after the replica's checkpoint.
func adopt(r *Replica, e *statepb.Adopt, now int64) (s *Sandbox, rewound bool) {
	s = proto.CloneOf(r.Sandbox)
	rewound = !e.Planned && (!s.Paused() || s.InTransit)
	if !s.Paused() {
		s.PausedUnixMs = now
		s.InTransit = true
		s.Suspended = false
	}
	s.Region, s.Node, s.Epoch = e.Region, "", e.Epoch
	s.Ownership = e.Ownership
	s.Confirmed = true
	s.Revision++

	checkpoint := r.Checkpoint
	s.Saved, s.SavedUnixMs = checkpoint.Saved, checkpoint.TakenUnixMs
	setLastCheckpoint(s, checkpoint.Id, checkpoint.TakenUnixMs, checkpoint.Saved)
	if s.Timeline != nil {
		s.Timeline = s.Timeline.At(s.Saved.GetPosition())
		s.Timeline.Lost = s.Timeline.Lost || rewound
	}
	if s.Rewind != nil { // the standby's checkpoint may be older than the one that it went back to
		s.Rewind = s.RewindTo(s.SavedUnixMs, s.Rewind.Cause)
	}
	event := &schedulerpb.Event{Kind: schedulerpb.Event_KIND_MOVED, From: r.Owner}
	if !e.Planned {
		event.Kind = schedulerpb.Event_KIND_REGION_LOST
		event.Checkpoint = checkpoint.Bare()
	}
	addEvent(s, event, now)
	if rewound && e.Tell {
		tellOfRewind(s)
	}
	return s, rewound
}

func reassign(old *Sandbox, e *statepb.Reassign) (*Sandbox, error) {
	// A confirmed sandbox has a user's state, which another node would not have.
	if old == nil || old.Confirmed || e.Epoch <= old.Epoch {
		return nil, ErrConflict
	}
	s := revise(old)
	s.Epoch, s.Node, s.Runtime = e.Epoch, e.Node, e.Runtime
	return s, nil
}

func setEnd(old *Sandbox, e *statepb.SetEnd) (*Sandbox, error) {
	if err := checkChangeable(old); err != nil {
		return nil, err
	}
	if phase := PhaseOf(old); phase == Pausing || phase == Paused {
		return nil, ErrPaused
	}
	if e.OnlyExtend && e.EndUnixMs <= old.EndUnixMs {
		return old, nil
	}
	s := revise(old)
	s.EndUnixMs = e.EndUnixMs
	return s, nil
}

func setRetention(old *Sandbox, e *statepb.SetRetention) (*Sandbox, error) {
	if err := checkChangeable(old); err != nil {
		return nil, err
	}
	s := revise(old)
	s.Lifecycle = cmp.Or(s.Lifecycle, &schedulerpb.Lifecycle{})
	s.Lifecycle.RetentionMs = e.RetentionMs
	setExpiry(s, e.MaxRetentionMs)
	return s, nil
}

func setEgress(old *Sandbox, e *statepb.SetEgress) (*Sandbox, error) {
	if err := checkChangeable(old); err != nil {
		return nil, err
	}
	s := revise(old)
	s.Network = cmp.Or(s.Network, &networkpb.Network{})
	s.Network.Version++
	s.Network.Egress = e.Egress
	return s, nil
}

func checkpointed(old *Sandbox, e *statepb.Checkpointed) (*Sandbox, error) {
	if old == nil {
		return nil, ErrNotFound
	}
	if !old.Durable() || PhaseOf(old) != Running || old.Epoch != e.Checkpoint.GetEpoch() {
		return nil, ErrConflict
	}
	s := revise(old)
	s.Durability.Last = e.Checkpoint
	s.Saved = nil
	return s, nil
}

// setOwnership makes no new revision, since it records what the standby has heard.
func setOwnership(old *Sandbox, e *statepb.SetOwnership) (*Sandbox, error) {
	if old == nil {
		return nil, ErrNotFound
	}
	if old.Ownership.GetSerial() > e.Ownership.GetSerial() {
		return nil, ErrConflict
	}
	s := proto.CloneOf(old)
	s.Ownership = e.Ownership
	d := s.Durability
	if d == nil {
		return s, nil
	}
	if e.Ownership.GetStandby() != old.Ownership.GetStandby() {
		d.Safe = nil
		d.ReplicatedRevision = 0
	}
	if old.Ownership.GetLeaving() { // the standby may take it to be on its way still
		d.ReplicatedRevision = 0
	}
	d.Safe = cmp.Or(e.Checkpoint, d.Safe)
	d.ReplicatedRevision = max(e.Revision, d.ReplicatedRevision)
	return s, nil
}

func takeRewind(old *Sandbox, e *schedulerpb.TakeRewindRequest) (*Sandbox, error) {
	switch {
	case old == nil:
		return nil, ErrNotFound
	case old.Rewind == nil:
		return old, nil
	case old.Epoch != e.Epoch:
		return nil, ErrMoving // the caller's route is out of date
	}
	s := revise(old)
	s.Rewind = nil
	return s, nil
}
