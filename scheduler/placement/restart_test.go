package placement

import (
	"errors"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

func TestARestartIsWaitedForAndALossIsNot(t *testing.T) {
	now := time.Now()
	f := NewFleet(func() time.Time { return now })
	observe := func(incarnation uint64, edit func(*nodepb.Report)) {
		r := report("a", 9000, 0)
		r.Incarnation, r.Sequence = incarnation, uint64(now.UnixNano())
		edit(r)
		f.Observe(r)
	}
	after := func(d time.Duration, want string, soon, restarting bool) {
		t.Helper()
		now = now.Add(d)
		got, isSoon := "placed", false
		if _, err := f.Reserve(Request{StoreID: "s", Template: "t"}); err != nil {
			noRoom, _ := errors.AsType[*NoRoomError](err)
			got, isSoon = noRoom.Error(), noRoom.Soon
		}
		if got != want || isSoon != soon || f.Node("a").Restarting != restarting {
			t.Errorf("got %q, soon %v, restarting %v", got, isSoon, f.Node("a").Restarting)
		}
	}
	working, stopping := func(*nodepb.Report) {}, func(r *nodepb.Report) { r.Stopping = true }
	const restarts = "no node can take the sandbox (1 restarting)"
	const unreachable = "no node can take the sandbox (1 unreachable)"

	after(0, "no node has joined", true, false)
	after(nodepb.RestartWait, "no node has joined", false, false)
	observe(1, working)
	after(QuietAfter, unreachable, false, false)

	observe(1, stopping)
	after(time.Millisecond, restarts, true, true)
	if r, _ := f.Reserve(Request{StoreID: "s", From: &nodepb.Saved{Node: "a"}, TryHome: true}); r == nil {
		t.Error("a fork's child was kept from the node that has its capture")
	}
	after(nodepb.RestartWait-time.Second, restarts, true, true)
	observe(2, func(r *nodepb.Report) { r.Templates = nil })
	after(time.Second, "no node can take the sandbox (1 still preparing the template)", true, true)
	observe(2, func(r *nodepb.Report) { r.Templates, r.Problems = nil, map[string]string{"t": "no boot"} })
	after(2*time.Second, "no node can take the sandbox (1 unable to prepare the template: no boot)", false, false)
	observe(2, working)
	after(time.Millisecond, "placed", false, false)

	observe(2, stopping)
	after(nodepb.RestartWait, unreachable, false, false)
}
