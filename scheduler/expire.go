package scheduler

import (
	"sync"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// expire ends or pauses the sandboxes whose time is up. Its clock is the last call from a
// gateway: until one has come after a deadline, an extension may have failed to get through.
func (l *leader) expire() {
	// These are not waited for, so that a silent node delays no other's sandboxes.
	// At most maxBatch start in a tick, and each ends within commandTimeout.
	var tasks sync.WaitGroup
	defer tasks.Wait()

	served := l.began
	var notBefore time.Time
	if l.record.HasDeadlines() {
		notBefore = served.Add(minOutage)
	}
	for l.sleep(tick) {
		now := time.UnixMilli(l.gatewayCalledUnixMs.Load())
		if !now.After(served) {
			continue
		}
		if now.Sub(served) >= minOutage {
			notBefore = now.Add(minOutage)
		}
		// An error means that the term is over, and the next leader does all this.
		if l.endOutage(served, now) != nil || l.endSandboxOutages(now) != nil {
			continue
		}
		served = now
		if l.record.HasDeadlines() && time.Since(time.UnixMilli(l.record.Watermark())) >= heartbeat {
			_ = l.markServing()
		}
		if now.After(notBefore) {
			l.expireBy(now.UnixMilli(), &tasks)
		}
	}
}

func (l *leader) expireBy(nowUnixMs int64, tasks *sync.WaitGroup) {
	timedOut := &statepb.Remove{OnlyEndedByUnixMs: nowUnixMs}
	overstayed := &statepb.Remove{OnlyEndedByUnixMs: nowUnixMs, Reason: "it was paused for longer than its retention"}
	isUnavailable := func(s *state.Sandbox) bool { return s.Confirmed && !l.isLeased(s) || !l.unavailable.get(s.Id).IsZero() }
	for _, sandbox := range l.record.Expired(nowUnixMs, maxBatch, isUnavailable) {
		switch {
		case l.busy.isHeld(sandbox.Id): // its time starts once it runs
		case sandbox.Asleep():
			overstayed.Ids = append(overstayed.Ids, sandbox.Id)
		case !sandbox.Lifecycle.GetPauseOnTimeout():
			timedOut.Ids = append(timedOut.Ids, sandbox.Id)
		case sandbox.Confirmed: // one that was abandoned must not be kept for ever
			tasks.Go(func() { l.busy.ifFree(sandbox.Id, func() { l.pauseOnTimeout(sandbox.Id, nowUnixMs) }) })
		}
	}

	for _, remove := range []*statepb.Remove{timedOut, overstayed} {
		if len(remove.Ids) == 0 {
			continue
		}
		removed, _ := l.remove(remove)
		for _, sandbox := range removed {
			tasks.Go(func() { l.stop(sandbox.Node, stopOf(sandbox)) })
		}
	}
}

// pauseOnTimeout only begins. settlePauses does the rest, a bounded number at a time.
// It does nothing if the timeout was extended meanwhile.
func (l *leader) pauseOnTimeout(id string, nowUnixMs int64) {
	switch sandbox := l.record.Get(id); {
	case sandbox.Running():
		_, _ = l.beginPause(sandbox, &nodepb.Capture{DiskOnly: sandbox.Lifecycle.GetDiskOnly()}, nowUnixMs)
	case sandbox.GetSuspended():
		_, _ = l.pauseSuspended(id, nowUnixMs)
	}
}
