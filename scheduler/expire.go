package scheduler

import (
	"sync"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
)

// expire ends or pauses the sandboxes whose time is up.
func (l *leader) expire() {
	// These are not waited for, so that a silent node delays no other's sandboxes.
	// At most maxBatch start in a tick, and each ends within commandTimeout.
	var tasks sync.WaitGroup
	defer tasks.Wait()
	for l.sleep(tick) {
		now := time.Now().UnixMilli()
		timedOut := &statepb.Remove{OnlyEndedByUnixMs: now}
		overstayed := &statepb.Remove{OnlyEndedByUnixMs: now, Reason: "it was paused for longer than its retention"}
		for _, sandbox := range l.record.Expired(now, maxBatch) {
			switch {
			case l.busy.isHeld(sandbox.Id): // its time starts once it runs
			case sandbox.Paused():
				overstayed.Ids = append(overstayed.Ids, sandbox.Id)
			case !sandbox.Lifecycle.GetPauseOnTimeout():
				timedOut.Ids = append(timedOut.Ids, sandbox.Id)
			case sandbox.Confirmed: // one that was abandoned must not be kept for ever
				tasks.Go(func() { l.busy.ifFree(sandbox.Id, func() { l.pauseOnTimeout(sandbox.Id, now) }) })
			}
		}
		for _, remove := range []*statepb.Remove{timedOut, overstayed} {
			if len(remove.Ids) == 0 {
				continue
			}
			// An error means that the term is over, and the next leader does this.
			removed, _ := l.remove(remove)
			for _, sandbox := range removed {
				tasks.Go(func() { l.stop(sandbox.Node, stopOf(sandbox)) })
			}
		}
	}
}

// pauseOnTimeout only begins. settlePauses does the rest, a bounded number at a time.
func (l *leader) pauseOnTimeout(id string, nowUnixMs int64) {
	if sandbox := l.record.Get(id); sandbox.Running() {
		// It fails if the timeout was extended meanwhile.
		_, _ = l.beginPause(sandbox, &nodepb.Capture{DiskOnly: sandbox.Lifecycle.GetDiskOnly()}, nowUnixMs)
	}
}
