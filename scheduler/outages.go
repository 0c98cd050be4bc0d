package scheduler

import (
	"cmp"
	"slices"
	"time"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// A deadline is a sandbox's timeout, or its retention while it is paused. Time in which its
// user could not have extended it does not count:
//
//   - While the region has no leader, or no gateway reaches that, all deadlines stand still.
//   - While one sandbox is being moved or restored, or has no lease, a deadline that would
//     pass then or just afterwards is postponed.

const (
	// heartbeat is the longest that a serving leader leaves the log without an entry, so
	// that the next one knows when the outage began.
	heartbeat = 2 * time.Second
	// minOutage is more than a heartbeat and an election. Shorter ones move no deadline.
	// Instead nothing expires for this long after any, while clients repeat their calls.
	minOutage = 5 * time.Second
	// minTimeLeft is what a single sandbox gets back at the most, past the end of its outage.
	minTimeLeft = time.Minute
)

// markServing writes an entry that changes nothing but the record's watermark.
func (l *leader) markServing() error {
	_, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Confirm{Confirm: &statepb.Confirm{}}})
	return err
}

// endOutage moves every deadline by the time since the region last served.
func (l *leader) endOutage(since, now time.Time) error {
	lasted := now.Sub(since)
	if lasted < minOutage {
		return nil
	}
	var deadlines []*statepb.Postpone_Deadline
	for _, s := range l.record.All() {
		if due, ok := state.Deadline(s); ok && s.StartedUnixMs <= since.UnixMilli() {
			deadlines = append(deadlines, &statepb.Postpone_Deadline{Id: s.Id, FromUnixMs: due, ToUnixMs: due + lasted.Milliseconds()})
		}
	}
	if len(deadlines) > 0 {
		l.cfg.Logger.Info("postponing timeouts after an outage", "by", lasted.Round(time.Millisecond), "sandboxes", len(deadlines))
	}
	return l.postpone(deadlines)
}

// postpone takes the nearest first, since this leader may not get to the end.
func (l *leader) postpone(deadlines []*statepb.Postpone_Deadline) error {
	slices.SortFunc(deadlines, func(a, b *statepb.Postpone_Deadline) int { return cmp.Compare(a.FromUnixMs, b.FromUnixMs) })
	for chunk := range slices.Chunk(deadlines, maxBatch) {
		postpone := &statepb.Postpone{Deadlines: chunk}
		if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Postpone{Postpone: postpone}}); err != nil {
			return err
		}
	}
	return nil
}

// noteUnavailable says that a sandbox's deadline could not be extended since some time.
func (l *leader) noteUnavailable(id string, since time.Time) {
	l.unavailable.edit(id, func(known *time.Time) {
		if known.IsZero() || since.Before(*known) {
			*known = since
		}
	})
}

// endSandboxOutages postpones the deadlines of sandboxes that take calls again.
func (l *leader) endSandboxOutages(now time.Time) error {
	for _, s := range l.record.Tended() {
		switch {
		case !s.Confirmed, l.checkSettled(s) == nil:
		case isBeingRestored(s): // its outage began no earlier than its checkpoint
			l.noteUnavailable(s.Id, time.UnixMilli(s.SavedUnixMs))
		default:
			l.noteUnavailable(s.Id, now)
		}
	}
	var deadlines []*statepb.Postpone_Deadline
	for id, since := range l.unavailable.keep(func(id string) bool { return l.record.Get(id) != nil }) {
		s := l.record.Get(id)
		if s == nil || l.checkSettled(s) != nil {
			continue
		}
		l.unavailable.take(id)
		due, ok := state.Deadline(s)
		to := min(due+now.Sub(since).Milliseconds(), now.Add(minTimeLeft).UnixMilli())
		if ok && to > due {
			deadlines = append(deadlines, &statepb.Postpone_Deadline{Id: id, FromUnixMs: due, ToUnixMs: to})
		}
	}
	return l.postpone(deadlines)
}
