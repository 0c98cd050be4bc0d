package federation

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

func TestNamesThroughTheLogAndSnapshots(t *testing.T) {
	set := func(ended, id string) *directorypb.Change {
		change := &directorypb.NameChange{Key: "k", Ended: ended, Id: id}
		return &directorypb.Change{Kind: &directorypb.Change_SetName{SetName: change}}
	}
	drop := func(id string) *directorypb.Change {
		ended := &directorypb.NameRecords{Ids: map[string]string{"k": id}}
		return &directorypb.Change{Kind: &directorypb.Change_DropNames{DropNames: ended}}
	}
	s := newState()
	for i, step := range []struct {
		change *directorypb.Change
		want   string
	}{
		{set("", "a"), "a"},
		{set("", "b"), "a"},
		{set("a", "c"), "c"},
		{set("a", "d"), "c"},
		{drop("a"), "c"},
		{drop("c"), ""},
		{set("c", "e"), "e"},
	} {
		step.change.Format = directorypb.Format
		data, _ := proto.Marshal(step.change)
		s.Apply(&raft.Log{Index: uint64(i + 1), Data: data})
		taken, _ := s.Snapshot()
		data, _ = proto.Marshal(taken.(snapshot).directory.Whole())
		s = newState()
		if s.Restore(io.NopCloser(bytes.NewReader(data))) != nil || len(s.current.Names) > 0 {
			t.Fatal("the snapshot did not open, or has put name records in the directory")
		}
		if got := s.names.holderOf("k"); got != step.want {
			t.Fatalf("after %v the record has %q, want %q", step.change, got, step.want)
		}
	}
}

func TestTheKeyOfANameNeverChanges(t *testing.T) {
	if got := directorypb.NameKey("acme", "agent"); got != "0b8ff2585b4cd8342343cfee4312d0ca" {
		t.Errorf("got %s", got)
	}
}

func TestATurnEndsWithItsCreatorOrItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all turns
		take := func(creator string) bool { return all.take(t.Context(), "k", creator) }
		first, repeat := take("a"), take("a")
		all.end("k", "b")
		if !first || !repeat || take("b") {
			t.Fatal("the turn is not the first creator's alone")
		}
		time.AfterFunc(time.Millisecond, func() { all.end("k", "a") })
		if !take("b") {
			t.Fatal("a waiting creator did not get the turn")
		}
		time.Sleep(turnLength + time.Second)
		synctest.Wait()
		if len(all.byKey) > 0 {
			t.Error("a turn has outlasted its time")
		}
	})
}
