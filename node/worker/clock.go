package worker

import (
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

// A clock measures how long a turn has run, and says when it has to stop. Only stop may be called
// from another goroutine than the turn's.
type clock struct {
	limit time.Duration
	since time.Time // moved forward by the time that does not count

	reason atomic.Int32 // an isolatepb.Stop; the first stands
}

func newClock(limit time.Duration) *clock { return &clock{limit: limit, since: time.Now()} }

func (c *clock) stop(reason isolatepb.Stop) {
	c.reason.CompareAndSwap(int32(isolatepb.Stop_STOP_NONE), int32(reason))
}

func (c *clock) ran() time.Duration { return time.Since(c.since) }

// Check implements engine.Host.
func (c *clock) Check() isolatepb.Stop {
	if c.ran() >= c.limit {
		c.stop(isolatepb.Stop_STOP_TIME_LIMIT)
	}
	return isolatepb.Stop(c.reason.Load())
}

// pause stops the clock while wait runs, and returns for how long.
func (c *clock) pause(wait func()) time.Duration {
	began := time.Now()
	wait()
	waited := time.Since(began)
	c.charge(-waited)
	return waited
}

// charge adds to the time that the turn has run.
func (c *clock) charge(d time.Duration) { c.since = c.since.Add(-d) }
