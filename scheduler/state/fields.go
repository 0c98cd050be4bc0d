package state

import (
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// These functions edit the fields of a sandbox that is not in a Store yet, for Transition.

// clearPhase makes a sandbox Running.
func clearPhase(s *Sandbox) {
	s.Pausing = nil
	s.PausedUnixMs = 0
	s.InTransit = false
	s.Suspended = false
}

func setPaused(s *Sandbox, saved *nodepb.Saved, now int64) {
	s.Saved = saved
	s.SavedUnixMs = now
	s.PausedUnixMs = now
	setLastCheckpoint(s, saved.Id, now, saved)
}

// setLastCheckpoint does nothing to an ordinary sandbox.
func setLastCheckpoint(s *Sandbox, id string, takenUnixMs int64, saved *nodepb.Saved) {
	if s.Durable() {
		s.Durability.Last = &schedulerpb.Checkpoint{Id: id, TakenUnixMs: takenUnixMs, Epoch: s.Epoch, Saved: saved}
	}
}

// setExpiry applies the shorter of the user's retention and the operator's. Zero means no limit.
func setExpiry(s *Sandbox, maxRetentionMs int64) {
	s.ExpiresUnixMs = 0
	if PhaseOf(s) != Paused {
		return
	}
	for _, retention := range []int64{s.Lifecycle.GetRetentionMs(), maxRetentionMs} {
		end := s.PausedUnixMs + retention
		if retention != 0 && (s.ExpiresUnixMs == 0 || end < s.ExpiresUnixMs) {
			s.ExpiresUnixMs = end
		}
	}
}

// goBack makes a sandbox Paused at an earlier state, and adds the event that says why.
func goBack(s *Sandbox, to *schedulerpb.Checkpoint, why *schedulerpb.Event, now int64) {
	clearPhase(s)
	s.Saved, s.SavedUnixMs = to.Saved, to.TakenUnixMs
	s.PausedUnixMs = now
	event := proto.CloneOf(why)
	event.Checkpoint = to.Bare()
	addEvent(s, event, now)
}

func addEvent(s *Sandbox, event *schedulerpb.Event, now int64) {
	event.UnixMs = now
	event.Region = s.Home()
	s.Events = appendBounded(s.Events, event, maxEvents)
}

// tellOfRewind has the sandbox's next call told of its last event.
func tellOfRewind(s *Sandbox) {
	event := LastEvent(s)
	s.Rewind = s.RewindTo(event.Checkpoint.GetTakenUnixMs(), event.Cause())
}

// HasCheckpoint reports whether a sandbox is durable, and has taken its first checkpoint.
func HasCheckpoint(s *Sandbox) bool { return s.GetDurability().GetLast() != nil }

// LastEvent returns a sandbox's latest move or recovery, or nil.
func LastEvent(s *Sandbox) *schedulerpb.Event {
	if len(s.Events) == 0 {
		return nil
	}
	return s.Events[len(s.Events)-1]
}

// appendBounded drops the oldest items beyond a limit.
func appendBounded[T any](items []T, item T, limit int) []T {
	return append(items[max(0, len(items)+1-limit):], item)
}
