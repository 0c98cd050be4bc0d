package status

import (
	"time"

	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/state"
)

// A checkpoint is late once it is lateIntervals of its interval old, and lateSlack more.
const (
	lateIntervals = 3
	lateSlack     = 30 * time.Second
)

// A protection is what would save a durable sandbox from the loss of its region.
type protection int

const (
	unprotected protection = iota
	protected
	// confined is for one that may be in no other region.
	confined
)

func (r *Reporter) protectionOf(s *state.Sandbox) protection {
	switch {
	case !s.Durable():
		return unprotected
	case !r.Peers.AllowsAnyOther(s):
		return confined
	case r.Peers.HasWorkingStandby(s):
		return protected
	default:
		return unprotected
	}
}

// A census sums up a region's sandboxes.
type census struct {
	counts
	// assigned counts those that are on each node, or on their way from it.
	assigned map[string]uint32
	// stuck says why some that should move or be restored have not, by their IDs.
	stuck map[string]string
}

type counts struct {
	running, paused, suspended, inTransit, durable int
	// These are of the durable ones that have a checkpoint.
	protected, unprotected, confined, late int
	// oldest is the most work that any of them would lose now.
	oldest time.Duration
}

func (r *Reporter) takeCensus() *census {
	c := &census{assigned: map[string]uint32{}, stuck: map[string]string{}}
	now := time.Now()
	for _, s := range r.Term.Record.All() {
		status := r.Statuses.Get(s.Id)
		c.add(s, status, r.protectionOf(s), now)
		if !s.Paused() || s.InTransit {
			c.assigned[s.Node]++
		}
		if problem := status.Moving.Problem; problem != "" && (s.InTransit || r.Drainer.IsSentAway(s)) {
			c.stuck[s.Id] = problem
		}
	}
	return c
}

func (c *counts) add(s *state.Sandbox, status durable.Status, p protection, now time.Time) {
	phase := state.PhaseOf(s)
	switch phase {
	case state.Running, state.Pausing, state.Suspending:
		c.running++
	case state.PausingToMove, state.InTransit:
		c.inTransit++
	case state.Paused:
		c.paused++
	case state.Suspended:
		c.suspended++
	}
	if s.Durable() {
		c.durable++
	}
	if !state.HasCheckpoint(s) { // it is ordinary, or its create is under way
		return
	}
	d := s.Durability
	reliedOn := d.Last
	switch p {
	case confined:
		c.confined++
	case unprotected:
		c.unprotected++
	case protected:
		c.protected++
		reliedOn = d.Safe
	}
	if phase != state.Running {
		return
	}
	since := time.UnixMilli(reliedOn.TakenUnixMs)
	if status.Unchanged && reliedOn.Id == d.Last.Id { // an idle sandbox takes no checkpoints, and has nothing to lose
		since = status.CheckedAt
	}
	age := now.Sub(since)
	c.oldest = max(c.oldest, age)
	if age > lateIntervals*time.Duration(d.IntervalMs)*time.Millisecond+lateSlack {
		c.late++
	}
}
