package scheduler

import (
	"slices"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/expiry"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/term"
)

func (r *region) pause(id string) *schedulerpb.Sandbox {
	r.Helper()
	paused, err := call(r, client.Pause, &schedulerpb.PauseRequest{Ref: &schedulerpb.Ref{Tenant: "t", Id: id}})
	r.check(err)
	return paused
}

func (r *region) resume() *schedulerpb.ResumeResponse {
	r.Helper()
	reply, err := call(r, client.Resume, &schedulerpb.ResumeRequest{Ref: theSandbox, TimeoutMs: time.Hour.Milliseconds()})
	r.check(err)
	return reply
}

func (r *region) status() *schedulerpb.StatusResponse {
	r.Helper()
	status, err := call(r, client.Status, &schedulerpb.StatusRequest{WithNodes: true})
	r.check(err)
	return status
}

// withSandbox gives a region a node that runs theSandbox.
func (r *region) withSandbox() (*node, *fakeStore) {
	n := r.addNode("n", accepts)
	store := n.withStore(accepts)
	r.create("s")
	r.confirm("s")
	return n, store
}

func TestASandboxWhoseCopyIsGoneIsPausedAtItsLastPause(t *testing.T) {
	r := newSmallRegion(t)
	n, store := r.withSandbox()
	r.create("unsaved")
	r.confirm("unsaved")
	paused := r.pause("s")
	r.resume()

	n.change(func() { clear(n.copies) })
	r.eventually("both are dealt with", func() bool { return r.sandbox().Asleep() && r.get("unsaved") != nil })
	if s := r.sandbox(); s.Saved.Id != paused.Saved.Id || s.Rewind.GetStateUnixMs() != paused.PausedUnixMs {
		t.Errorf("got %v after the pause %v", s, paused)
	}
	kinds := map[string]schedulerpb.Incident_Kind{}
	for _, incident := range r.status().Incidents {
		kinds[incident.SandboxId] = incident.Kind
	}
	if len(kinds) != 2 || kinds["s"] != schedulerpb.Incident_KIND_REWOUND ||
		kinds["unsaved"] != schedulerpb.Incident_KIND_LOST {
		t.Errorf("got the incidents %v", kinds)
	}

	route := r.resume().Route
	for i, want := range []bool{true, false} {
		reply, err := call(r, client.TakeRewind, &schedulerpb.TakeRewindRequest{Id: "s", Epoch: route.Epoch})
		r.check(err)
		if route.Rewind == nil || (reply.Rewind != nil) != want {
			t.Errorf("call %d got %v on the route %v", i, reply, route)
		}
	}
	n.change(func() { store.stored = append(store.stored, "stray") })
	r.create("other")
	r.pause("other")
	_, err := call(r, client.Delete, &schedulerpb.Ref{Tenant: "t", Id: "other"})
	r.check(err)
	r.await(n, "garbage is collected", func() bool { return slices.Contains(store.discarded, "stray") })
	n.change(func() {
		if !slices.Contains(store.stored, paused.Saved.Id) {
			t.Errorf("the pause was deleted: %+v", store)
		}
	})
}

func TestASilentNodeKeepsItsSandboxesAndTheyCanBeForked(t *testing.T) {
	r := newSmallRegion(t)
	n, _ := r.withSandbox()
	paused := r.pause("s")
	epoch := r.resume().Route.Epoch
	other := r.addNode("other", accepts)
	r.leader(2)

	n.change(func() { n.silent = true })
	r.eventually("the operator is told", func() bool {
		return strings.Contains(strings.Join(r.status().Problems, ""), "wait for node n")
	})
	time.Sleep(placement.QuietAfter + 2*term.Tick) // the node's grace
	forked, err := call(r, client.Fork,
		&schedulerpb.ForkRequest{Ref: theSandbox, Count: 1, TimeoutMs: time.Hour.Milliseconds()})
	r.check(err)
	child := forked.Children[0].GetCreated().GetSandbox()
	if other.running()[child.GetId()] == 0 || child.Rewind.GetStateUnixMs() != paused.PausedUnixMs {
		t.Errorf("got %v", forked)
	}

	n.change(func() { n.silent = false })
	r.eventually("the node is back", func() bool { return len(r.status().Problems) == 0 })
	if s := r.sandbox(); !s.Running() || s.Epoch != epoch || s.Rewind != nil || n.running()["s"] != epoch {
		t.Errorf("got %v, and the node has %v", s, n.running())
	}
}

func TestWhatANodeSavesAtAShutdownIsFoundWithoutBeingTold(t *testing.T) {
	r := newSmallRegion(t)
	n, store := r.withSandbox()
	before := r.sandbox()
	saved := nodepb.ShutdownID("s", before.Epoch)

	// The store has it while the record still has the copy running.
	n.change(func() { store.stored = append(store.stored, saved, "stray") })
	r.stops[0]()
	r.run(0)
	r.await(n, "garbage is collected", func() bool { return slices.Contains(store.discarded, "stray") })
	n.change(func() {
		n.shutDown = store.stored
		clear(n.copies)
	})
	r.eventually("it is suspended", func() bool { return r.sandbox().Paused() })
	if s := r.sandbox(); s.Asleep() || s.Saved.Id != saved || s.Rewind != nil || len(r.status().Incidents) > 0 {
		t.Errorf("got %v", s)
	}

	woken, err := call(r, client.Resume, &schedulerpb.ResumeRequest{Ref: &schedulerpb.Ref{Id: "s"}, ForTraffic: true})
	r.check(err)
	if !woken.Sandbox.Running() || woken.Resumed || woken.Sandbox.EndUnixMs < before.EndUnixMs {
		t.Errorf("got %v", woken)
	}
}

func TestASuspendedSandboxKeepsItsTimeoutAndCanBePaused(t *testing.T) {
	r := newSmallRegion(t)
	n, store := r.withSandbox()
	suspend := func() {
		n.change(func() { n.toPause = []*nodepb.Copy{{SandboxId: "s", Epoch: n.copies["s"]}} })
		r.eventually("it is suspended", func() bool { return r.sandbox().Paused() && r.sandbox().Suspended })
	}

	suspend()
	if paused := r.pause("s"); !paused.Asleep() {
		t.Errorf("got %v", paused)
	}
	n.change(func() {
		if len(store.captures) != 1 {
			t.Errorf("it was saved %d times", len(store.captures))
		}
	})

	r.resume()
	suspend()
	_, err := call(r, client.SetTimeout, &schedulerpb.SetTimeoutRequest{Ref: theSandbox, TimeoutMs: 1})
	r.check(err)
	r.eventually("it is killed at its timeout", func() bool { return r.get("s") != nil })
}

func TestARefreshKeepsALongerTimeout(t *testing.T) {
	r := newSmallRegion(t)
	r.withSandbox()
	extend := func(by time.Duration) int64 {
		req := &schedulerpb.SetTimeoutRequest{Ref: theSandbox, TimeoutMs: by.Milliseconds(), OnlyExtend: true}
		s, err := call(r, client.SetTimeout, req)
		r.check(err)
		return s.EndUnixMs
	}
	long := extend(24 * time.Hour)
	if left := time.Until(time.UnixMilli(long)); left < 23*time.Hour {
		t.Errorf("it has %v left", left)
	}
	if end := extend(time.Minute); end != long {
		t.Errorf("its end has moved from %d to %d", long, end)
	}
}

func TestTimeWithoutALeaderDoesNotCount(t *testing.T) {
	r := newSmallRegion(t)
	r.withSandbox()
	const timeout, outage = 4 * time.Second, expiry.MinOutage + time.Second
	before, err := call(r, client.SetTimeout,
		&schedulerpb.SetTimeoutRequest{Ref: theSandbox, TimeoutMs: timeout.Milliseconds()})
	r.check(err)
	r.stops[0]()
	time.Sleep(outage)
	r.run(0)

	if gained := r.sandbox().EndUnixMs - before.EndUnixMs; gained < outage.Milliseconds() {
		t.Errorf("it has gained %d ms", gained)
	}
	r.eventually("it ends all the same", func() bool { return r.get("s") != nil })
}
