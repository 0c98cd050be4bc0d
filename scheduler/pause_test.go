package scheduler

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

var theSandbox = &schedulerpb.Ref{Tenant: "t", Id: "s"}

// A fakeStore lets a node's captures end when a test says so. The node's mu guards it.
type fakeStore struct {
	outcome   nodepb.Outcome
	captures  []string
	stored    []string
	discarded []string
}

func (n *node) withStore(outcome nodepb.Outcome) *fakeStore {
	s := &fakeStore{outcome: outcome}
	n.change(func() {
		n.onJob = func(job *nodepb.Job) *nodepb.Reply {
			reply := &nodepb.Reply{Outcome: accepts}
			for _, ref := range job.GetCollect().GetDiscard() {
				s.discarded = append(s.discarded, ref.Id)
				s.stored = slices.DeleteFunc(s.stored, func(id string) bool { return id == ref.Id })
			}
			for _, id := range s.stored {
				reply.Stored = append(reply.Stored, &nodepb.StoredRef{Tenant: "t", Id: id})
			}
			if capture := job.GetCapture(); capture != nil {
				if !slices.Contains(s.captures, job.Id) {
					s.captures, s.stored = append(s.captures, job.Id), append(s.stored, job.Id)
				}
				reply.Outcome, reply.Detail = s.outcome, "the disk is full"
				if s.outcome == accepts {
					reply.Saved = &nodepb.Saved{Id: job.Id, Node: n.name, Spec: &directorypb.MachineSpec{}}
					if capture.Purpose == nodepb.Capture_PURPOSE_PAUSE {
						delete(n.copies, capture.SandboxId)
					}
				}
				time.Sleep(10 * time.Millisecond)
			}
			return reply
		}
	})
	return s
}

func (r *region) await(n *node, what string, ok func() bool) {
	r.Helper()
	r.eventually(what, func() (is bool) {
		n.change(func() { is = ok() })
		return is
	})
}

func (r *region) sandbox() *schedulerpb.Sandbox {
	r.Helper()
	sandbox, err := call(r, client.Get, theSandbox)
	r.check(err)
	return sandbox
}

func TestTheNextLeaderFinishesAPauseAndSparesItsUpload(t *testing.T) {
	r := newRegion(t)
	n := r.addNode("n", accepts)
	store := n.withStore(nodepb.Outcome_OUTCOME_STARTING)
	r.create("s")
	r.confirm("s")
	leader := r.leader(1)
	r.background(func(ctx context.Context) {
		_, _ = r.clients[leader].Pause(ctx, &schedulerpb.PauseRequest{Ref: theSandbox})
	})
	r.await(n, "the pause has begun", func() bool { return len(store.captures) == 1 })
	r.stops[leader]()

	n.change(func() { store.stored = append(store.stored, "stray") })
	r.await(n, "garbage has been collected", func() bool { return len(store.discarded) > 0 })
	n.change(func() { store.outcome = accepts })
	r.eventually("it is paused", func() bool { return r.sandbox().Paused() })
	n.change(func() {
		if len(store.captures) != 1 || fmt.Sprint(store.discarded) != "[stray]" {
			t.Errorf("got %+v", store)
		}
	})

	_, err := call(r, client.Delete, theSandbox)
	r.check(err)
	r.await(n, "its snapshot is freed", func() bool { return len(store.stored) == 0 })
}

func TestAPauseThatFailsLeavesTheSandboxRunning(t *testing.T) {
	r := newRegion(t)
	n := r.addNode("n", accepts)
	store := n.withStore(nodepb.Outcome_OUTCOME_FAILED)
	r.create("s")
	r.confirm("s")
	_, err := call(r, client.Pause, &schedulerpb.PauseRequest{Ref: theSandbox})
	if !strings.Contains(fmt.Sprint(err), "keeps running. Node n: the disk is full") || !r.sandbox().Running() {
		t.Errorf("got %v, %v", err, r.sandbox())
	}
	r.await(n, "what it wrote is freed", func() bool { return len(store.discarded) == 1 })
}

func TestAResumePassesOverASilentNodeAndLeavesOneCopy(t *testing.T) {
	r := newRegion(t)
	a := r.addNode("a", accepts)
	a.withStore(accepts)
	r.create("s")
	r.confirm("s")
	b := r.addNode("b", accepts)
	r.leader(2)
	_, err := call(r, client.Pause, &schedulerpb.PauseRequest{Ref: theSandbox})
	r.check(err)

	a.change(func() { a.onPlace = isMute })
	// It starts one copy in silence. Since it still gossips, it may be asked again.
	r.background(func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			a.change(func() {
				if len(a.copies) > 0 {
					a.onPlace = refuses
				}
			})
		}
	})
	reply, err := call(r, client.Resume, &schedulerpb.ResumeRequest{Ref: theSandbox, TimeoutMs: time.Hour.Milliseconds()})
	r.check(err)
	if reply.Route.Node != "b" || !reply.Resumed {
		t.Errorf("got %v", reply)
	}
	r.eventually("one copy is left", func() bool { return len(a.running()) == 0 && b.running()["s"] == reply.Route.Epoch })
}
