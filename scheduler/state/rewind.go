package state

import (
	"slices"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// maxIncidents is how many losses and rewinds are kept for operators.
const maxIncidents = 1000

// An Incident is never modified.
type Incident = schedulerpb.Incident

func (t *tables) addIncident(incident *Incident) {
	incident.UnixMs = t.nowUnixMs
	t.incidents = append(t.incidents[max(0, len(t.incidents)+1-maxIncidents):], incident)
}

// Incidents returns the latest, oldest first.
func (s *Store) Incidents() []*Incident {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.incidents)
}

// rewind notes that a sandbox goes back to the checkpoint of an event. If tell is set,
// its next call is told.
func (t *tables) rewind(s *Sandbox, event *schedulerpb.Event, tell bool) {
	stateUnixMs := event.Checkpoint.GetTakenUnixMs()
	t.addEvent(s, event)
	t.addIncident(&Incident{
		Kind: schedulerpb.Incident_KIND_REWOUND, SandboxId: s.Id, Tenant: s.Tenant,
		Cause: event.Cause(), StateUnixMs: stateUnixMs,
	})
	if tell {
		s.Rewind = s.RewindTo(stateUnixMs, event.Cause())
	}
}

// revert pauses a sandbox whose copy has ended, at the last state that was saved of it.
func (t *tables) revert(r *statepb.Revert) ([]*Sandbox, error) {
	old := t.byID[r.Id]
	last := old.LastSaved()
	if last == nil || old.Epoch != r.Epoch || old.Paused() {
		return nil, ErrConflict
	}
	return []*Sandbox{t.update(old, func(s *Sandbox) {
		s.Pausing, s.InTransit, s.Suspended = nil, false, false
		s.Saved, s.SavedUnixMs = last.Saved, last.TakenUnixMs
		s.PausedUnixMs, s.EndUnixMs = t.nowUnixMs, t.nowUnixMs
		setExpiry(s, r.MaxRetentionMs)
		r.Event.Checkpoint = last.Bare()
		t.rewind(s, r.Event, true)
	})}, nil
}

// takeRewind returns the sandbox as it was before.
func (t *tables) takeRewind(r *schedulerpb.TakeRewindRequest) ([]*Sandbox, error) {
	old := t.byID[r.Id]
	switch {
	case old == nil:
		return nil, ErrNotFound
	case old.Rewind == nil:
	case old.Epoch != r.Epoch:
		return nil, ErrMoving // the caller's route is out of date
	default:
		t.update(old, func(s *Sandbox) { s.Rewind = nil })
	}
	return []*Sandbox{old}, nil
}
