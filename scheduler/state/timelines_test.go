package state_test

import (
	"testing"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/state/statetest"
)

func createWith(id, timeline string) string {
	return `create {sandbox {id: "` + id + `" tenant: "acme" epoch: 1 node: "n1" confirmed: true timeline {` +
		timeline + `}}}`
}

func wantUses(t *testing.T, record *state.Store, want map[string]bool) {
	t.Helper()
	for id, isUsed := range want {
		if record.Uses(id) != isUsed {
			t.Errorf("Uses(%s) is %t", id, !isUsed)
		}
	}
}

// restored returns what a voter makes of the record's snapshot.
func restored(t *testing.T, record *state.Store) *state.Store {
	t.Helper()
	same, err := state.Amended(record, []*statepb.Amend{})
	storedtest.Check(t, err)
	return same
}

func TestATimelineOutlivesItsSandboxAndItsForksOutliveIt(t *testing.T) {
	record := state.New()
	statetest.Apply(t, record, createWith("source", `logs {key: "a"}`),
		createWith("child", `logs {key: "a" last: 7 bytes: 100} logs {key: "b"}`),
		`measured {measures {sandbox_id: "source" epoch: 1 running: true position {head: 150 latest: 150}
			thinning {all_from: 51} bytes: 900 kinds {spec {image {id: "img"}}}}}`,
		`measured {measures {sandbox_id: "child" epoch: 1 running: true thinning {} bytes: 20
			inherited_bytes {key: "a" value: 100}}}`,
		// These are of another copy, and from before the sandbox ran.
		`measured {measures {sandbox_id: "child" epoch: 9 running: true thinning {} bytes: 7777}}`,
		`measured {measures {sandbox_id: "child" epoch: 1 thinning {} bytes: 7777}}`,
		`remove {ids: "source"} now_unix_ms: 5000`)
	record = restored(t, record)
	timelines := state.TimelinesOf(record)
	storedtest.Equal(t, timelines.Ended("source").EndUnixMs, 5000)
	storedtest.Equal(t, record.StoredBytes("acme"), 920)
	storedtest.Equal(t, record.Images(), "map[img:true]")
	wantUses(t, record, map[string]bool{
		"steps-a-0": true, "step-a-0": true, "step-a-7": true, "step-a-8": false, "step-a-10": true, "step-a-50": true,
		"step-a-49": false, "step-a-51": true, "step-a-151": true, "step-b-8": true, "steps-other-0": false,
	})

	statetest.Apply(t, record, `measured {measures {sandbox_id: "source" epoch: 1 thinning {all_from: 51} bytes: 900}}`)
	storedtest.Equal(t, len(timelines.Unsettled()), 1)

	statetest.Apply(t, record, `drop_timelines {ids: ["source", "child"]}`)
	storedtest.Equal(t, record.StoredBytes("acme"), 120)
	wantUses(t, record, map[string]bool{"steps-a-0": true, "step-a-7": true, "step-a-10": false, "step-b-8": true})
	last, _ := timelines.LastOf("a")
	storedtest.Equal(t, last, 7)

	statetest.Apply(t, record, `remove {ids: "child"}`, `drop_timelines {ids: "child"}`)
	storedtest.Equal(t, record.StoredBytes("acme"), 0)
	wantUses(t, record, map[string]bool{"steps-a-0": false, "step-a-0": false, "steps-b-0": false})
}

func TestASharedLogCountsAsTheLargestPartThatIsKept(t *testing.T) {
	record := state.New()
	statetest.Apply(t, record, createWith("source", `logs {key: "a" bytes: 9000}`),
		createWith("long", `logs {key: "a" last: 7 bytes: 9000} logs {key: "b"}`),
		createWith("short", `logs {key: "a" last: 1 bytes: 9000} logs {key: "c"}`),
		`measured {
			measures {sandbox_id: "long" epoch: 1 running: true thinning {} bytes: 20 inherited_bytes {key: "a" value: 700}}
			measures {sandbox_id: "short" epoch: 1 running: true thinning {} bytes: 3 inherited_bytes {key: "a" value: 100}}
		}`)
	storedtest.Equal(t, record.StoredBytes("acme"), 9023)
	statetest.Apply(t, record, `remove {ids: "source"}`, `drop_timelines {ids: "source"}`)
	storedtest.Equal(t, record.StoredBytes("acme"), 723)
	statetest.Apply(t, record, `remove {ids: "long"}`, `drop_timelines {ids: "long"}`)
	storedtest.Equal(t, record.StoredBytes("acme"), 103)
}

func TestATimelineFollowsItsSandboxBackInTime(t *testing.T) {
	record := state.New()
	want := func(text string) {
		t.Helper()
		storedtest.Holds(t, record.Get("s").Timeline, `logs {key: "a"} `+text)
	}
	statetest.Apply(t, record, createWith("s", `logs {key: "a"}`),
		`run {id: "s" old_epoch: 1 epoch: 2 node: "n1" from {id: "step-a-3" position {head: 3 latest: 8}}}`)
	want(`position {head: 3 latest: 8}`)
	statetest.Apply(t, record, `measured {measures {sandbox_id: "s" epoch: 2 running: true position {head: 9 latest: 9}}}`,
		`revert {id: "s" epoch: 2 event {}} now_unix_ms: 1`)
	want(`position {head: 3 latest: 9} lost: true`)
	statetest.Apply(t, record,
		`run {id: "s" old_epoch: 2 epoch: 3 node: "n1" from {id: "step-a-3" position {head: 3 latest: 8}}}`)
	want(`position {head: 3 latest: 9} lost: true`)
	statetest.Apply(t, record,
		`measured {measures {sandbox_id: "s" epoch: 3 running: true position {head: 3 latest: 1000}}}`)
	want(`position {head: 3 latest: 1000}`)
}

func TestAStandbyHasATimelineUnderItsOwnKey(t *testing.T) {
	record := state.New()
	statetest.Apply(t, record, `put_replica {owner: "fra"
		sandbox {id: "s" tenant: "acme" epoch: 1 durability {} ownership {serial: 1}
			timeline {logs {key: "a" last: 2 bytes: 10} logs {key: "b" bytes: 5} position {head: 9 latest: 9}}}
		checkpoint {id: "c" epoch: 1 saved {id: "here" timeline_key: "local" position {head: 6 latest: 6}}}}`)
	wantUses(t, record, map[string]bool{"steps-local-0": true, "step-local-1": true, "steps-a-0": false})
	storedtest.Equal(t, record.StoredBytes("acme"), 0)

	statetest.Apply(t, record, `adopt {id: "s" ownership {serial: 2} epoch: 5 region: "sjc"} now_unix_ms: 1`)
	storedtest.Holds(t, record.Get("s").Timeline, `logs {key: "local" bytes: 15} position {head: 6 latest: 9} lost: true`)
	storedtest.Equal(t, record.StoredBytes("acme"), 15)

	// A kill that another region has overtaken leaves nothing here.
	statetest.Apply(t, record, `remove {ids: "s"}`, `depart {id: "s" serial: 3}`)
	wantUses(t, record, map[string]bool{"steps-local-0": false})
}
