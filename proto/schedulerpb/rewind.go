package schedulerpb

import (
	"cmp"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/api"
)

// LastSaved returns the latest state of a sandbox that the store has, or nil.
func (s *Sandbox) LastSaved() *Checkpoint {
	if last := s.GetDurability().GetLast(); last != nil {
		return last
	}
	if s.GetSaved() == nil {
		return nil
	}
	// The first release did not keep the time once the sandbox ran again.
	taken := cmp.Or(s.SavedUnixMs, s.PausedUnixMs, s.StartedUnixMs)
	return &Checkpoint{Id: s.Saved.Id, TakenUnixMs: taken, Epoch: s.Epoch, Saved: s.Saved}
}

// RewindTo returns what a sandbox's next call is told once it has gone back to a state, or
// nil if its user has asked not to be. Of two rewinds that nobody has heard of, the earlier
// state counts.
func (s *Sandbox) RewindTo(stateUnixMs int64, cause string) *Rewind {
	if quiet, _ := api.IsRewindQuiet(s.Metadata); quiet {
		return nil
	}
	if s.Rewind != nil && s.Rewind.StateUnixMs <= stateUnixMs {
		return s.Rewind
	}
	return &Rewind{StateUnixMs: stateUnixMs, Cause: cause}
}

// Time returns the time of the state, in RFC 3339.
func (r *Rewind) Time() string {
	return time.UnixMilli(r.StateUnixMs).UTC().Format("2006-01-02T15:04:05.000Z07:00")
}

// Message is for the sandbox's user.
func (r *Rewind) Message() string {
	return fmt.Sprintf("the sandbox went back in time to its state of %s, since %s. "+
		"What it did after that is lost. This call has not run, and the next one will", r.Time(), r.Cause)
}

// Cause says why a sandbox went back to a checkpoint, in words that can follow "since".
func (e *Event) Cause() string {
	if e.Kind == Event_KIND_REGION_LOST {
		return fmt.Sprintf("region %s was lost", e.From)
	}
	return cmp.Or(e.Detail, fmt.Sprintf("its copy on node %s ended", e.From))
}

// KindName is the kind as the API and metrics give it.
func (i *Incident) KindName() string {
	if i.Kind == Incident_KIND_LOST {
		return api.IncidentLost
	}
	return api.IncidentRewound
}
