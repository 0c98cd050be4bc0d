// Package expiry ends or pauses the sandboxes whose deadline has passed. A deadline is a sandbox's
// timeout, or its retention while it is paused. Time in which its user could not have extended
// it does not count:
//
//   - While the region has no leader, or no gateway reaches that, all deadlines stand still.
//   - While one sandbox is being moved or restored, or has no lease, a deadline that would pass
//     then or just afterwards is postponed.
package expiry

import (
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// heartbeat is the longest that a serving leader leaves the log without an entry, so that
	// the next one knows when the outage began.
	heartbeat = 2 * time.Second
	// MinOutage is more than a heartbeat and an election. A shorter outage moves no deadline.
	// Instead nothing expires for this long after any, while clients repeat their calls.
	MinOutage = 5 * time.Second
	// minOwnTimeout is the least time that a sandbox gets when it comes back and no timeout is named.
	minOwnTimeout = 5 * time.Minute
)

// OwnTimeoutMs is the timeout of a sandbox that comes back without being given one.
func OwnTimeoutMs(s *state.Sandbox) int64 {
	return max(s.Lifecycle.GetTimeoutMs(), minOwnTimeout.Milliseconds())
}

// A Clock tells the time of the last call from any gateway; they call twice a second. Deadlines
// go by it, since an extension may have failed to get through until a call has come after one.
// The zero value is ready to use.
type Clock struct{ unixMs atomic.Int64 }

// Tick is called for each call from a gateway.
func (c *Clock) Tick() { c.unixMs.Store(time.Now().UnixMilli()) }

func (c *Clock) now() time.Time { return time.UnixMilli(c.unixMs.Load()) }

// Lease says which sandboxes the region may act for.
type Lease interface {
	// Covers must not call the record.
	Covers(s *state.Sandbox) bool
	CheckAvailable(s *state.Sandbox) error
}

// An Expirer is one term's. It is safe for concurrent use.
type Expirer struct {
	term  *term.Term
	nodes *nodes.Client
	saver *copies.Saver
	lease Lease
	clock *Clock
	// outages has the time since which each sandbox's deadline could not be extended.
	outages term.Map[time.Time]
}

// New returns an Expirer.
func New(t *term.Term, client *nodes.Client, saver *copies.Saver, regionLease Lease, clock *Clock) *Expirer {
	return &Expirer{term: t, nodes: client, saver: saver, lease: regionLease, clock: clock}
}

// Run expires sandboxes until the term ends.
func (e *Expirer) Run() {
	served := e.term.Began
	var notBefore time.Time
	if e.term.Record.HasDeadlines() {
		notBefore = served.Add(MinOutage)
	}
	for e.term.Sleep(term.Tick) {
		now := e.clock.now()
		if !now.After(served) {
			continue
		}
		if now.Sub(served) >= MinOutage {
			notBefore = now.Add(MinOutage)
		}
		// An error means that the term is over, and the next leader does all this.
		if e.endRegionOutage(served, now) != nil || e.endSandboxOutages(now) != nil {
			continue
		}
		served = now
		lastEntry := time.UnixMilli(e.term.Record.History().Watermark)
		if e.term.Record.HasDeadlines() && time.Since(lastEntry) >= heartbeat {
			_ = e.MarkServing()
		}
		if now.After(notBefore) {
			e.expireBy(now.UnixMilli())
		}
	}
}

// MarkServing writes an entry that changes nothing but the record's watermark.
func (e *Expirer) MarkServing() error {
	_, err := e.term.Commit(&statepb.Entry{Kind: &statepb.Entry_Confirm{Confirm: &statepb.Confirm{}}})
	return err
}

// expireBy waits for no node, so that a silent one delays no other's sandboxes. It starts at most
// term.MaxBatch tasks, each of which ends within a command's timeout.
func (e *Expirer) expireBy(nowUnixMs int64) {
	timedOut := &statepb.Remove{OnlyEndedByUnixMs: nowUnixMs}
	overstayed := &statepb.Remove{OnlyEndedByUnixMs: nowUnixMs, Reason: "it was paused for longer than its retention"}
	isInOutage := func(s *state.Sandbox) bool {
		return s.Confirmed && !e.lease.Covers(s) || !e.outages.Get(s.Id).IsZero()
	}
	inUse := &e.term.Locks.Sandbox
	for _, s := range e.term.Record.Expired(nowUnixMs, term.MaxBatch, isInOutage) {
		switch {
		case inUse.IsHeld(s.Id): // its time starts once it runs
			e.saver.Yield(s.Id)
		case s.Asleep():
			overstayed.Ids = append(overstayed.Ids, s.Id)
		case !s.Lifecycle.GetPauseOnTimeout():
			timedOut.Ids = append(timedOut.Ids, s.Id)
		case s.Confirmed: // one that was abandoned must not be kept for ever
			e.term.Go(func() { inUse.IfFree(s.Id, func() { e.pause(s.Id, nowUnixMs) }) })
		}
	}
	for _, remove := range []*statepb.Remove{timedOut, overstayed} {
		if len(remove.Ids) == 0 {
			continue
		}
		removed, _ := e.term.Remove(remove)
		for _, s := range removed {
			e.nodes.StopSoon(s)
		}
	}
}

// pause only begins; Saver.FinishPauses does the rest, a bounded number at a time. It does nothing
// if the timeout has been extended meanwhile.
func (e *Expirer) pause(id string, nowUnixMs int64) {
	switch s := e.term.Record.Get(id); {
	case s.Running():
		how := &nodepb.Capture{DiskOnly: s.Lifecycle.GetDiskOnly()}
		_, _ = e.saver.BeginPause(s, how, &statepb.BeginPause{OnlyEndedByUnixMs: nowUnixMs})
	case s.GetSuspended():
		_, _ = e.saver.PauseSuspended(id, nowUnixMs)
	}
}
