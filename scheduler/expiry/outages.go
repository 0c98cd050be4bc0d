package expiry

import (
	"cmp"
	"slices"
	"time"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// maxTimeBack is the most that one sandbox's deadline is moved past the end of its own outage.
const maxTimeBack = time.Minute

// MakeUpForElection gives back the time for which the region had no leader. It is called before
// the term serves.
func (e *Expirer) MakeUpForElection() error {
	served := e.term.Record.History().Watermark
	if served == 0 || e.term.Record.OperatorState().Quarantined {
		return nil
	}
	return e.endRegionOutage(time.UnixMilli(served), e.term.Began)
}

// endRegionOutage moves every deadline by the time since the region last served.
func (e *Expirer) endRegionOutage(since, now time.Time) error {
	lasted := now.Sub(since)
	if lasted < MinOutage {
		return nil
	}
	var deadlines []*statepb.Postpone_Deadline
	for _, s := range e.term.Record.All() {
		if due, ok := state.Deadline(s); ok && s.StartedUnixMs <= since.UnixMilli() {
			moved := &statepb.Postpone_Deadline{Id: s.Id, FromUnixMs: due, ToUnixMs: due + lasted.Milliseconds()}
			deadlines = append(deadlines, moved)
		}
	}
	if len(deadlines) > 0 {
		e.term.Logger.Info("postponing timeouts after an outage",
			"by", lasted.Round(time.Millisecond), "sandboxes", len(deadlines))
	}
	return e.postpone(deadlines)
}

// NoteOutage says that a sandbox's deadline could not be extended since some time. It may be
// one that the region has only a replica of so far.
func (e *Expirer) NoteOutage(id string, since time.Time) {
	e.outages.Edit(id, func(known *time.Time) {
		if known.IsZero() || since.Before(*known) {
			*known = since
		}
	})
}

// endSandboxOutages postpones the deadlines of sandboxes that take calls again.
func (e *Expirer) endSandboxOutages(now time.Time) error {
	record := e.term.Record
	for _, s := range record.DurableOrMoving() {
		switch {
		case !s.Confirmed, e.lease.CheckAvailable(s) == nil:
		case copies.IsBeingRestored(s): // its outage began no earlier than its checkpoint
			e.NoteOutage(s.Id, time.UnixMilli(s.SavedUnixMs))
		default:
			e.NoteOutage(s.Id, now)
		}
	}
	var deadlines []*statepb.Postpone_Deadline
	for id, since := range e.outages.All() {
		// The replica is read first, since it turns into the sandbox.
		replica, s := record.Replica(id), record.Get(id)
		if s == nil && replica != nil || s != nil && e.lease.CheckAvailable(s) != nil {
			continue
		}
		e.outages.Delete(id)
		if s == nil {
			continue
		}
		due, ok := state.Deadline(s)
		to := min(due+now.Sub(since).Milliseconds(), now.Add(maxTimeBack).UnixMilli())
		if ok && to > due {
			deadlines = append(deadlines, &statepb.Postpone_Deadline{Id: id, FromUnixMs: due, ToUnixMs: to})
		}
	}
	return e.postpone(deadlines)
}

// postpone takes the nearest deadlines first, since this leader may not get to the end.
func (e *Expirer) postpone(deadlines []*statepb.Postpone_Deadline) error {
	slices.SortFunc(deadlines, func(a, b *statepb.Postpone_Deadline) int {
		return cmp.Compare(a.FromUnixMs, b.FromUnixMs)
	})
	for batch := range slices.Chunk(deadlines, term.MaxBatch) {
		postpone := &statepb.Postpone{Deadlines: batch}
		if _, err := e.term.Commit(&statepb.Entry{Kind: &statepb.Entry_Postpone{Postpone: postpone}}); err != nil {
			return err
		}
	}
	return nil
}
