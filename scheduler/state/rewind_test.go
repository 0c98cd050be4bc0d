package state

import (
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

// applyAt applies an entry, given as text, in a term and at a time.
func applyAt(t *testing.T, store *Store, term uint64, unixMs int64, text string) {
	t.Helper()
	entry := storedtest.Parse[statepb.Entry](t, text)
	entry.Format, entry.NowUnixMs = Format, unixMs
	data, _ := proto.Marshal(entry)
	if err, failed := store.Apply(&raft.Log{Term: term, Data: data}).(error); failed {
		t.Fatalf("%s: %v", text, err)
	}
}

func TestARecordLacksOnlyWhatFallsBetweenItsTerms(t *testing.T) {
	store := New()
	applyAt(t, store, 2, 100, `confirm {}`)
	applyAt(t, store, 2, 200, `confirm {}`)
	applyAt(t, store, 2, 190, `confirm {}`) // entries get their times before their order
	applyAt(t, store, 3, 900, `confirm {}`)
	restored := New()
	storedtest.Check(t, restore(restored, save(t, store)))
	for watermark, want := range map[int64]bool{0: false, 50: true, 100: false, 200: false, 201: true, 899: true,
		900: false, 901: true} {
		if store.History().Lacks(watermark) != want || restored.History().Lacks(watermark) != want {
			t.Errorf("%d: want %v", watermark, want)
		}
	}
	applyAt(t, store, 3, 910, `set_operator_state {quarantined: true}`)
	applyAt(t, store, 3, 920, `set_operator_state {}`)
	storedtest.Equal(t, store.History().Lacks(500), false)
}

func TestOfTwoRewindsThatNobodyHeardTheEarlierIsTold(t *testing.T) {
	store := New()
	for i, text := range []string{
		`create {sandbox {id: "s" tenant: "t" epoch: 1 node: "n" durability {interval_ms: 1}}}`,
		`checkpointed {id: "s" checkpoint {id: "one" epoch: 1 taken_unix_ms: 11 saved {id: "one"}}}`,
		`mark_for_restore {id: "s" epoch: 1 tell: true event {detail: "first"}}`,
		`run {id: "s" old_epoch: 1 epoch: 2 node: "n" from {id: "one"}}`,
		`checkpointed {id: "s" checkpoint {id: "two" epoch: 2 taken_unix_ms: 22 saved {id: "two"}}}`,
		`revert {id: "s" epoch: 2 event {detail: "second"}}`,
		`run {id: "s" old_epoch: 2 epoch: 3 node: "n" from {id: "two"}}`,
	} {
		applyAt(t, store, 1, int64(100+i), text)
	}
	storedtest.Holds(t, store.Get("s").Rewind, `state_unix_ms: 11 cause: "first"`)
	storedtest.Equal(t, len(store.Incidents()), 2)

	applyAt(t, store, 1, 200, `run {id: "s" old_epoch: 3 epoch: 4 node: "n" from {id: "a-snapshot"}}`)
	storedtest.Equal(t, store.Get("s").Rewind == nil, true) // its user has chosen that state
}

func TestAPostponementSparesADeadlineThatHasBeenChanged(t *testing.T) {
	store := New()
	for _, text := range []string{
		`create {sandbox {id: "a" tenant: "t" epoch: 1 node: "n" end_unix_ms: 50}}`,
		`create {sandbox {id: "b" tenant: "t" epoch: 1 node: "n" end_unix_ms: 60}}`,
		`create {sandbox {id: "c" tenant: "t" epoch: 1 paused_unix_ms: 5 expires_unix_ms: 50 saved {id: "p"}}}`,
		`postpone {deadlines [{id: "a" from_unix_ms: 50 to_unix_ms: 90}, {id: "b" from_unix_ms: 50 to_unix_ms: 90},
			{id: "c" from_unix_ms: 50 to_unix_ms: 90}, {id: "gone"}]}`,
	} {
		applyAt(t, store, 1, 10, text)
	}
	storedtest.Equal(t, []int64{due(store.Get("a")), due(store.Get("b")), due(store.Get("c"))}, "[90 60 90]")
}
