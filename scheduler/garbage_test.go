package scheduler

import (
	"testing"

	"skerry.dev/skerry/proto/nodepb"
)

func TestNothingIsDiscardedWhileNoNodeCanReadTheWatermark(t *testing.T) {
	r := newSmallRegion(t)
	n := r.addNode("n", accepts)
	store := n.withStore(accepts)
	rounds := 0
	n.change(func() {
		n.firstRelease = true
		onJob := n.onJob
		n.onJob = func(job *nodepb.Job) *nodepb.Reply {
			if job.GetListAfter() != nil {
				rounds++
			}
			return onJob(job)
		}
	})
	r.create("s") // whose reply brings the node's report
	n.change(func() { store.stored, rounds = []string{"stray"}, 0 })
	r.stops[0]()
	r.run(0)

	r.await(n, "a round has been tried again", func() bool { return rounds > 1 || len(store.discarded) > 0 })
	n.change(func() {
		if len(store.discarded) > 0 {
			t.Errorf("%v was discarded", store.discarded)
		}
		n.firstRelease = false
	})
	r.await(n, "it is discarded after the upgrade", func() bool { return len(store.discarded) == 1 })
}
