package scheduler

import (
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

func TestReplacedCheckpointsWaitForARound(t *testing.T) {
	for name, enough := range map[string]func(*garbage){
		"time":  func(*garbage) { time.Sleep(replacedFor) },
		"bytes": func(g *garbage) { g.noticeCheckpoint(&nodepb.Saved{AddedBytes: maxReplacedBytes}) },
		"number": func(g *garbage) {
			for range maxReplaced {
				g.noticeCheckpoint(nil)
			}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := newGarbage()
			for round := range 2 {
				<-g.noticed
				g.beginRound()
				g.noticeCheckpoint(&nodepb.Saved{AddedBytes: 1 << 20})
				time.Sleep(time.Minute)
				if len(g.noticed) > 0 {
					t.Fatalf("%s: one checkpoint has called for round %d", name, round)
				}
				enough(g)
				synctest.Wait()
				if len(g.noticed) == 0 {
					t.Fatalf("%s: nothing has called for round %d", name, round)
				}
			}
		})
	}
}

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
