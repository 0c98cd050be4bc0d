package workers

import (
	"context"
	"errors"
	"sync"
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

const (
	// checkEvery is how often a watchdog looks at a turn that is long, or has been told to stop.
	checkEvery = 50 * time.Millisecond
	// slowestBytesPerSecond is how fast a worker is expected to load or save a state.
	slowestBytesPerSecond = 16 << 20
	// graces is how many times the grace a stopped turn may take in all, however slow its host is.
	graces = 10
)

// A watchdog sees to it that a turn ends, whatever its worker does. It tells the turn to stop, and kills
// the worker if that does not help. It has no goroutine, since most turns end within a millisecond.
type watchdog struct {
	worker *worker
	turn   uint64
	limit  time.Duration
	grace  time.Duration
	began  time.Time
	detach func() bool

	mu    sync.Mutex
	timer *time.Timer
	// excused is the time that the turn has spent on the host and on its state, which does not count.
	excused  time.Duration
	pausedAt time.Time // zero unless the host has the turn now

	reason    isolatepb.Stop
	stoppedAt time.Time
	ranAtStop time.Duration
	telling   bool // an Interrupt is on its way
	killed    bool
	done      bool
}

func startWatchdog(ctx context.Context, w *worker, start *isolatepb.Start, grace time.Duration) *watchdog {
	d := &watchdog{
		worker: w,
		turn:   start.ToState,
		limit:  time.Duration(start.Turn.GetLimits().GetRunNanos()),
		grace:  grace,
		began:  time.Now(),
	}
	d.allowFor(int(start.StateBytes)) // which it has to compare, even if none of it changes
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer = time.AfterFunc(d.limit, d.check)
	d.detach = context.AfterFunc(ctx, d.interrupt)
	return d
}

// stop reports whether the watchdog has killed the worker.
func (d *watchdog) stop() (killed bool) {
	d.detach()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.timer.Stop()
	d.done = true
	return d.killed
}

func (d *watchdog) elapsed() time.Duration { return time.Since(d.began) }

// allowFor gives the worker time to load or save so many bytes.
func (d *watchdog) allowFor(bytes int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.excused += time.Duration(bytes) * time.Second / slowestBytesPerSecond
}

// pause stops the turn's clock while call runs.
func (d *watchdog) pause(call func()) {
	d.mu.Lock()
	d.pausedAt = time.Now()
	d.mu.Unlock()
	call()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.excused += time.Since(d.pausedAt)
	d.pausedAt = time.Time{}
}

func (d *watchdog) ran() time.Duration {
	if d.pausedAt.IsZero() {
		return d.elapsed() - d.excused
	}
	return d.pausedAt.Sub(d.began) - d.excused
}

// interrupt has the turn stopped.
func (d *watchdog) interrupt() {
	d.mu.Lock()
	d.setReason(isolatepb.Stop_STOP_INTERRUPTED)
	d.mu.Unlock()
	d.check()
}

func (d *watchdog) setReason(reason isolatepb.Stop) {
	if d.reason == isolatepb.Stop_STOP_NONE {
		d.reason = reason
		d.stoppedAt = time.Now()
		d.ranAtStop = d.ran()
	}
}

func (d *watchdog) check() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.done {
		return
	}
	if d.ran() > d.limit+checkEvery { // an honest worker has stopped it by its own clock
		d.setReason(isolatepb.Stop_STOP_TIME_LIMIT)
	}
	d.timer.Reset(checkEvery)
	switch {
	case d.reason == isolatepb.Stop_STOP_NONE:
	case d.isOverdue():
		d.killed = !d.worker.hasEnded() || d.killed
		d.worker.end(causeStuck, errors.New("a turn did not stop when it was told to"))
	case !d.telling: // it is repeated, since it can overtake the turn's Start
		d.telling = true
		go d.tell(d.reason)
	}
}

func (d *watchdog) isOverdue() bool {
	return d.ran()-d.ranAtStop > d.grace || time.Since(d.stoppedAt) > graces*d.grace
}

func (d *watchdog) tell(reason isolatepb.Stop) {
	interrupt := &isolatepb.Interrupt{ToState: d.turn, Stop: reason}
	err := d.worker.tell(&isolatepb.NodeMessage{Kind: &isolatepb.NodeMessage_Interrupt{Interrupt: interrupt}})
	if err != nil {
		d.worker.end(causeLost, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.telling = false
}
