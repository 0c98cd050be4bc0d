package state

import (
	"slices"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

const (
	// maxLosses is how many lost sandboxes are remembered, to tell their users why they are gone.
	maxLosses = 4096
	// maxIncidents is how many losses and rewinds are kept for operators.
	maxIncidents = 1000
)

// An Incident is never modified.
type Incident = schedulerpb.Incident

// A lossLog has the latest sandboxes that ended unasked, or that had an ownership record.
type lossLog struct {
	ordered []*statepb.Loss // oldest first
	byID    map[string]*statepb.Loss
}

func (l *lossLog) add(loss *statepb.Loss) {
	l.ordered = append(l.ordered, loss)
	l.byID[loss.Id] = loss
	if len(l.ordered) <= maxLosses {
		return
	}
	oldest := l.ordered[0]
	l.ordered = l.ordered[1:]
	if l.byID[oldest.Id] == oldest {
		delete(l.byID, oldest.Id)
	}
}

func (l *lossLog) forget(id string) {
	if l.byID[id] != nil {
		delete(l.byID, id)
		l.ordered = slices.DeleteFunc(l.ordered, func(loss *statepb.Loss) bool { return loss.Id == id })
	}
}

// Loss returns why a sandbox ended unasked, or nil if that is not known.
func (s *Store) Loss(id string) *statepb.Loss {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.losses.byID[id]
}

func (t *tables) addIncident(incident *Incident) {
	incident.UnixMs = t.nowUnixMs
	t.incidents = appendBounded(t.incidents, incident, maxIncidents)
}

func (t *tables) addLossIncident(s *Sandbox, cause string) {
	t.addIncident(&Incident{Kind: schedulerpb.Incident_KIND_LOST, SandboxId: s.Id, Tenant: s.Tenant, Cause: cause})
}

// addRewindIncident is for a sandbox that has gone back to the checkpoint of its last event.
func (t *tables) addRewindIncident(s *Sandbox) {
	event := LastEvent(s)
	t.addIncident(&Incident{
		Kind:        schedulerpb.Incident_KIND_REWOUND,
		SandboxId:   s.Id,
		Tenant:      s.Tenant,
		Cause:       event.Cause(),
		StateUnixMs: event.Checkpoint.GetTakenUnixMs(),
	})
}

// Incidents returns the latest, oldest first.
func (s *Store) Incidents() []*Incident {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.incidents)
}
