package state

import (
	"errors"
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

func begin(job string, onlyEndedBy int64) *statepb.Entry {
	return &statepb.Entry{Kind: &statepb.Entry_BeginPause{BeginPause: &statepb.BeginPause{Id: "s",
		Job: &nodepb.Job{Id: job}, OnlyEndedByUnixMs: onlyEndedBy}}}
}

func end(job string, saved bool, maxRetention int64) *statepb.Entry {
	e := &statepb.EndPause{Id: "s", JobId: job, NowUnixMs: 20, RetryUnixMs: 30, MaxRetentionMs: maxRetention}
	if saved {
		e.Saved = &nodepb.Saved{Id: job}
	}
	return &statepb.Entry{Kind: &statepb.Entry_EndPause{EndPause: e}}
}

func runEntry(oldEpoch, epoch uint64, quota uint32) *statepb.Entry {
	return &statepb.Entry{Kind: &statepb.Entry_Run{Run: &statepb.Run{Id: "s", OldEpoch: oldEpoch, Epoch: epoch,
		Node: "n2", EndUnixMs: 40, MaxSandboxes: quota}}}
}

func removal(r *statepb.Remove) *statepb.Entry {
	r.Ids = []string{"s"}
	return &statepb.Entry{Kind: &statepb.Entry_Remove{Remove: r}}
}

// summary shows the sandbox s as each index has it.
func summary(store *Store) string {
	text := fmt.Sprintf("%d counted", running(store, "t")-1)
	for _, node := range nodes {
		if len(store.OnNode(node)) > 0 {
			text += ", on " + node
		}
	}
	for _, s := range store.Expired(never-1, 2, spareNone) {
		if s.Id == "s" {
			text += fmt.Sprint(", due at ", due(s))
		}
	}
	for _, id := range []string{"j1", "j2", "j3"} {
		if store.Uses(id) {
			text += ", uses " + id
		}
	}
	return text + fmt.Sprintf(", %d pausing", len(store.Pausing()))
}

func TestALifeOfPauses(t *testing.T) {
	store := New()
	store.add(&Sandbox{Id: "s", Tenant: "t", Node: "n1", Epoch: 1, EndUnixMs: 10, Lifecycle: &schedulerpb.Lifecycle{}})
	store.add(&Sandbox{Id: "other", Tenant: "t", Node: "elsewhere"})
	retain := &statepb.Entry{Kind: &statepb.Entry_SetRetention{SetRetention: &statepb.SetRetention{Id: "s",
		RetentionMs: 500}}}
	extend := &statepb.Entry{Kind: &statepb.Entry_SetEnd{SetEnd: &statepb.SetEnd{Id: "s", EndUnixMs: 99}}}
	last := summary(store)
	for i, step := range []struct {
		entry *statepb.Entry
		err   error
		want  string // empty if nothing changes
	}{
		{begin("j1", 9), ErrConflict, ""},
		{begin("j1", 10), nil, "1 counted, on n1, uses j1, 1 pausing"},
		{begin("j2", 0), ErrPaused, ""},
		{extend, ErrPaused, ""},
		{runEntry(1, 2, 0), ErrConflict, ""},
		{removal(&statepb.Remove{OnlyEndedByUnixMs: 1000}), nil, ""},
		{removal(&statepb.Remove{OnlyEpochs: []uint64{1}, SparePausing: true}), nil, ""},
		{end("j2", true, 0), ErrConflict, ""},
		{end("j1", false, 0), nil, "1 counted, on n1, due at 30, 0 pausing"},
		{end("j1", true, 0), ErrConflict, ""},
		{begin("j2", 0), nil, "1 counted, on n1, uses j2, 1 pausing"},
		{end("j2", true, 0), nil, "0 counted, uses j2, 0 pausing"},
		{removal(&statepb.Remove{OnlyEpochs: []uint64{1}}), nil, ""}, // its node is lost
		{removal(&statepb.Remove{OnlyEndedByUnixMs: never - 1}), nil, ""},
		{retain, nil, "0 counted, due at 520, uses j2, 0 pausing"},
		{runEntry(1, 2, 1), ErrQuota, ""},
		{runEntry(1, 2, 2), nil, "1 counted, on n2, due at 40, uses j2, 0 pausing"},
		{runEntry(1, 3, 0), ErrConflict, ""},
		{removal(&statepb.Remove{OnlyEpochs: []uint64{1}}), nil, ""},
		{begin("j3", 0), nil, "1 counted, on n2, uses j2, uses j3, 1 pausing"},
		{end("j3", true, 100), nil, "0 counted, due at 120, uses j3, 0 pausing"},
		{removal(&statepb.Remove{OnlyEndedByUnixMs: 120}), nil, "0 counted, 0 pausing"},
		{runEntry(2, 3, 0), ErrNotFound, ""},
	} {
		if step.want != "" {
			last = step.want
		}
		_, err := store.apply(step.entry)
		follower := New()
		if err := restore(follower, save(t, store)); err != nil {
			t.Fatal(err)
		}
		if !errors.Is(err, step.err) || summary(store) != last || summary(follower) != last {
			t.Fatalf("step %d gave %v and %q, or %q on a follower; want %v and %q", i, err, summary(store), summary(follower),
				step.err, last)
		}
	}
}

func TestSnapshotsShareWhatIsStoredAndPassOnTheirNames(t *testing.T) {
	store, follower := New(), New()
	if err := store.setStoreID("store"); err != nil {
		t.Fatal(err)
	}
	for _, s := range [][3]string{{"first", "best", "j1"}, {"second", "best", "j2"}, {"second", "best", "j2"},
		{"third", "", "j2"}, {"removed", "gone", "j3"}} {
		store.addSnapshot(&Snapshot{Id: s[0], Tenant: "a", Name: s[1], Saved: &nodepb.Saved{Id: s[2]}})
	}
	for _, id := range []string{"removed", "removed", "third"} {
		store.removeSnapshot(id)
	}
	if err := restore(follower, save(t, store)); err != nil {
		t.Fatal(err)
	}
	for _, s := range []*Store{store, follower} {
		got := fmt.Sprintf("%s %d %s %q %v %v %v %v %v", s.StoreID(), len(s.Snapshots(SnapshotOf("a"))),
			s.GetSnapshot("a", "best").GetId(), s.GetSnapshot("a", "first").GetName(),
			s.GetSnapshot("b", "first") == nil, s.GetSnapshot("a",
				"gone") == nil, s.Uses("j2"), s.Uses("j3"), s.setStoreID("another") != nil)
		if got != `store 2 second "" true true true false true` {
			t.Error(got)
		}
	}
}

func TestARollbackKeepsItsSnapshotInPlaceOfTheLastPause(t *testing.T) {
	store := New()
	store.add(&Sandbox{Id: "s", Tenant: "t", Node: "n1", Epoch: 1, Saved: &nodepb.Saved{Id: "paused"}})
	rollback := runEntry(1, 2, 0)
	rollback.GetRun().From = &nodepb.Saved{Id: "adopted"}
	if _, err := store.apply(rollback); err != nil || store.Uses("paused") || !store.Uses("adopted") {
		t.Fatal(err, store.Uses("paused"), store.Uses("adopted"))
	}
}
