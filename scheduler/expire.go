package scheduler

import (
	"sync"
	"time"

	"skerry.dev/skerry/proto/statepb"
)

// expire ends sandboxes whose timeout has passed.
func (l *leader) expire() {
	// Stops are not waited for, so that a silent node delays no other's sandboxes.
	// At most maxBatch start in a tick, and each ends within commandTimeout.
	var stops sync.WaitGroup
	defer stops.Wait()
	for l.sleep(tick) {
		now := time.Now().UnixMilli()
		var ids []string
		for _, sandbox := range l.record.Expired(now, maxBatch) {
			if !l.busy.isHeld(sandbox.Id) { // its time starts once it runs
				ids = append(ids, sandbox.Id)
			}
		}
		if len(ids) == 0 {
			continue
		}
		// An error means that the term is over, and the next leader does this.
		removed, _ := l.remove(&statepb.Remove{Ids: ids, OnlyEndedByUnixMs: now})
		for _, sandbox := range removed {
			stops.Go(func() { l.stop(sandbox.Node, stopOf(sandbox)) })
		}
	}
}
