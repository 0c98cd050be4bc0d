package state

import (
	"bytes"
	"errors"
	"testing"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// A ledger applies entries, and goes through a snapshot after each.
type ledger struct {
	*testing.T
	*Store
}

func (l ledger) want(entry *statepb.Entry, want error) {
	l.Helper()
	if _, err := l.apply(entry); !errors.Is(err, want) {
		l.Fatalf("%v: got %v, want %v", entry, err, want)
	}
	saved := save(l.T, l.Store)
	if err := restore(l.Store, saved); err != nil || !bytes.Equal(save(l.T, l.Store), saved) {
		l.Fatalf("a snapshot came back different: %v", err)
	}
}

func checkpoint(id string, epoch uint64) *schedulerpb.Checkpoint {
	return &schedulerpb.Checkpoint{Id: id, Epoch: epoch, Saved: &nodepb.Saved{Id: id}}
}

func durableSandbox(serial, revision, epoch uint64) *Sandbox {
	return &Sandbox{
		Id: "s", Tenant: "t", Node: "n", Epoch: epoch, Revision: revision, EndUnixMs: 50,
		Durability: &schedulerpb.Durability{}, Ownership: &schedulerpb.OwnershipState{Serial: serial, Standby: "fra"},
	}
}

func put(serial, revision, epoch uint64, c *schedulerpb.Checkpoint) *statepb.Entry {
	return &statepb.Entry{Kind: &statepb.Entry_PutReplica{PutReplica: &Replica{Sandbox: durableSandbox(serial, revision,
		epoch), Owner: "sjc", Checkpoint: c}}}
}

func depart(serial, known uint64) *statepb.Entry {
	return &statepb.Entry{Kind: &statepb.Entry_Depart{Depart: &statepb.Depart{Id: "s", Serial: serial,
		KnownSerial: known}}}
}

func TestAStandbyGoesOnlyForward(t *testing.T) {
	l := ledger{t, New()}
	l.want(put(5, 1, 1, nil), ErrNoCheckpoint)
	l.want(put(5, 2, 1, checkpoint("one", 1)), nil)
	l.want(put(5, 1, 1, checkpoint("late", 1)), ErrOutdated)
	l.want(put(4, 9, 1, checkpoint("of an earlier owner", 1)), ErrOutdated)
	l.want(put(5, 3, 2, nil), ErrNoCheckpoint) // it has been rolled back
	l.want(put(5, 3, 1, checkpoint("two", 1)), nil)
	l.want(put(5, 4, 1, nil), nil)
	l.want(&statepb.Entry{Kind: &statepb.Entry_DropReplica{DropReplica: &statepb.DropReplica{Id: "s", Serial: 4}}}, nil)
	if l.Uses("one") || !l.Uses("two") || l.Counts().IsEmpty() {
		t.Fatal("the store has to keep the last checkpoint, and no other")
	}

	l.want(&statepb.Entry{Kind: &statepb.Entry_Adopt{Adopt: &statepb.Adopt{Id: "s", Epoch: 7, Region: "fra",
		Ownership: &schedulerpb.OwnershipState{Serial: 6}}}}, nil)
	if s := l.Get("s"); s.Asleep() || !s.InTransit || s.Saved.Id != "two" || s.Events[0].Checkpoint.Id != "two" ||
		len(l.Expired(99, 9, spareNone)) > 0 {
		t.Fatalf("got %v", s)
	}
	l.want(put(5, 9, 1, checkpoint("of the stale copy", 1)), ErrOutdated)
	l.want(&statepb.Entry{Kind: &statepb.Entry_Remove{Remove: &statepb.Remove{Ids: []string{"s"}}}}, nil)
	l.want(put(5, 9, 1, checkpoint("after its end", 1)), ErrOutdated)
}

func TestOnlyTheCopyOnRecordCommitsACheckpoint(t *testing.T) {
	l := ledger{t, New()}
	checkpointedEntry := func(id string, epoch uint64) *statepb.Entry {
		return &statepb.Entry{Kind: &statepb.Entry_Checkpointed{Checkpointed: &statepb.Checkpointed{Id: "s",
			Checkpoint: checkpoint(id, epoch)}}}
	}
	markForRestoreEntry := entryOf(t, `mark_for_restore {id: "s" epoch: 1 event {}}`)
	l.want(&statepb.Entry{Kind: &statepb.Entry_Create{Create: &statepb.Create{Sandbox: durableSandbox(5, 0, 1)}}}, nil)
	l.want(markForRestoreEntry, ErrConflict) // it has nothing to come back from
	l.want(checkpointedEntry("one", 1), nil)
	l.want(markForRestoreEntry, nil)
	l.want(checkpointedEntry("late", 1), ErrConflict)
	l.want(&statepb.Entry{Kind: &statepb.Entry_SetEnd{SetEnd: &statepb.SetEnd{Id: "s"}}}, ErrMoving)
	l.want(&statepb.Entry{Kind: &statepb.Entry_Run{Run: &statepb.Run{Id: "s", OldEpoch: 1, Epoch: 2,
		From: &nodepb.Saved{Id: "one"}, EndUnixMs: 9}}}, nil)
	l.want(checkpointedEntry("later", 1), ErrConflict)
	l.want(markForRestoreEntry, ErrConflict)
	if s := l.Get("s"); !s.Running() || s.EndUnixMs != 50 || s.Durability.Last.Id != "one" {
		t.Fatalf("got %v", s)
	}
}

func TestASandboxLeavesATombstoneWhileItHasAnOwnershipRecord(t *testing.T) {
	l := ledger{t, New()}
	l.want(&statepb.Entry{Kind: &statepb.Entry_Create{Create: &statepb.Create{Sandbox: durableSandbox(5, 0, 1)}}}, nil)
	l.want(depart(4, 4), nil)
	l.want(depart(0, 4), nil)
	if l.Get("s") == nil {
		t.Fatal("old news has removed it")
	}
	l.want(&statepb.Entry{Kind: &statepb.Entry_Remove{Remove: &statepb.Remove{Ids: []string{"s"}}}}, nil)
	if tombstone := l.Tombstone("s"); tombstone == nil || tombstone.Certain || tombstone.Left {
		t.Fatalf("its standby may have taken it, and the tombstone is %v", tombstone)
	}
	l.want(depart(6, 5), nil)
	if !l.Tombstone("s").GetLeft() || l.Loss("s") != nil {
		t.Fatal("its standby has taken it, and it counts as ended")
	}
	l.want(depart(0, 6), nil)
	if l.Tombstone("s") != nil || l.Loss("s") == nil {
		t.Fatal("it has ended there, and that is not known")
	}
}
