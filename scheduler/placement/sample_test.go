package placement

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

func largeFleet(now func() time.Time, freeMB int64) *Fleet {
	f := NewFleet(now)
	for i := range 1000 {
		f.Observe(report(fmt.Sprint("n", i), freeMB, 0))
	}
	return f
}

func replace(f *Fleet, r *nodepb.Report) {
	r.Sequence = f.Node(r.Node).Report.Sequence + 1
	f.Observe(r)
}

func TestTheOnlyGoodNodeOfManyIsFound(t *testing.T) {
	for name, c := range map[string]struct {
		othersMB int64
		change   func(*nodepb.Report)
		Request
	}{
		"warm": {9000, func(r *nodepb.Report) { r.Templates["t"].Warm = 1 }, Request{Template: "t"}},
		"prepared": {9000, func(r *nodepb.Report) { r.Templates["own"] = &nodepb.Stock{} },
			Request{Template: "own", Built: &nodepb.Built{}}},
		"with room": {0, func(*nodepb.Report) {}, Request{Template: "t"}},
	} {
		f, good := largeFleet(stoppedClock, c.othersMB), report("n617", 9000, 0)
		c.change(good)
		replace(f, good)
		c.StoreID = "s"
		for range 20 {
			r, err := f.Reserve(c.Request)
			if err != nil || r.Node != good.Node {
				t.Fatalf("%s: got %+v, %v", name, r, err)
			}
			r.Release()
		}
	}
}

func TestALargeFleetIsLoadedEvenlyAndCountsEachRefusalOnce(t *testing.T) {
	f, load := largeFleet(stoppedClock, 2000), map[string]int{}
	for _, node := range places(t, f, 10_000) {
		load[node]++
	}
	if most := slices.Max(slices.Collect(maps.Values(load))); most > 13 {
		t.Errorf("one node got %d, where the mean is 10", most)
	}
	places(t, f, 10_000)
	if _, err := f.Reserve(Request{StoreID: "s",
		Template: "t"}); fmt.Sprint(err) != "no node can take the sandbox (1000 full)" {
		t.Error(err)
	}
}

func TestAForgottenNodeLeavesNothing(t *testing.T) {
	f := largeFleet(stoppedClock, 9000)
	replace(f, report("n1", 9000, 3))
	replace(f, &nodepb.Report{Node: "n2"})
	for _, n := range f.Nodes() {
		f.Forget(n.Report.Node)
	}
	if len(f.sorted)+len(f.stock) > 0 {
		t.Errorf("%d nodes and %d shelves are left", len(f.sorted), len(f.stock))
	}
}

func TestANodeOfALargeRegionIsWaitedForLonger(t *testing.T) {
	now, r := time.Unix(0, 0), report("a", 9000, 0)
	r.IntervalMs = uint32(nodepb.ReportIntervalAmong(5000).Milliseconds())
	f := NewFleet(func() time.Time { return now })
	f.Observe(r)
	for _, want := range []bool{true, false} {
		now = now.Add(29 * time.Second)
		if f.Node("a").Reachable != want {
			t.Errorf("at %d s, reachable is not %v", now.Unix(), want)
		}
	}
}

// stoppedClock keeps the nodes reachable, however long a test takes.
func stoppedClock() time.Time { return time.Unix(1, 0) }
