package federation

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
)

// play applies steps such as "a:b,c", by which a asks for the owner b and the standby c,
// and returns the title. "a!b,c" asks with an old serial.
func play(t *testing.T, regions, steps string) string {
	s, index := newState(), uint64(0)
	do := func(change *directorypb.Change) {
		change.Format, index = directorypb.Format, index+1
		data, _ := proto.Marshal(change)
		if err, failed := s.Apply(&raft.Log{Index: index, Data: data}).(error); failed {
			t.Fatal(err)
		}
		// Each step starts from a snapshot.
		taken, _ := s.Snapshot()
		data, _ = proto.Marshal(taken.(snapshot).directory)
		s = newState()
		if s.Restore(io.NopCloser(bytes.NewReader(data))) != nil || len(s.current.Ownerships) > 0 {
			t.Fatal("the snapshot did not open, or has put titles in the directory")
		}
	}
	for _, name := range strings.Split(regions, "") {
		do(&directorypb.Change{Kind: &directorypb.Change_PutRegion{PutRegion: &directorypb.Region{Name: name}}})
	}
	for step := range strings.FieldsSeq(steps) {
		switch region, rest := step[:1], step[2:]; step[1] {
		case '-':
			do(&directorypb.Change{Kind: &directorypb.Change_LapseRegion{LapseRegion: region}})
		case '+':
			do(&directorypb.Change{Kind: &directorypb.Change_ReturnRegion{ReturnRegion: region}})
		case '<':
			do(&directorypb.Change{Kind: &directorypb.Change_ForceTakeover{ForceTakeover: &directorypb.ForceTakeover{By: region, From: rest}}})
		default:
			change := &directorypb.OwnershipChange{Id: "s", Caller: region, Serial: s.titles["s"].GetSerial()}
			change.Owner, change.Standby, _ = strings.Cut(rest, ",")
			if step[1] == '!' {
				change.Serial = 1
			}
			do(&directorypb.Change{Kind: &directorypb.Change_ChangeOwnership{ChangeOwnership: change}})
		}
	}
	return fmt.Sprintf("%s,%s", s.titles["s"].GetOwner(), s.titles["s"].GetStandby())
}

func TestTitles(t *testing.T) {
	for _, c := range []struct{ what, regions, steps, want string }{
		{"a title is made only for the caller", "abc", "a:b,", ","},
		{"the standby waits for a lapse", "abc", "a:a,b b:b,", "a,b"},
		{"and then takes over", "abc", "a:a,b a- b:b,", "b,"},
		{"no other region does", "abc", "a:a,b a- c:c,", "a,b"},
		{"nor a standby that was replaced", "abc", "a:a,b a:a,c a- b:b,", "a,c"},
		{"an owner that returns first keeps it", "abc", "a:a,b a- a+ a:a,b b:b,", "a,b"},
		{"one that returns second does not", "abc", "a:a,b a- a+ b:b, a:a,b a:,", "b,"},
		{"a late change does not bar a takeover", "abc", "a:a,b a- a:a,c b:b,", "b,"},
		{"a change that was overtaken is not made", "abc", "a:a,b a!c,", "a,b"},
		{"nothing is handed to a region that is down", "abc", "a:a,b c- a:c,", "a,b"},
		{"what has ended is not taken", "abc", "a:a,b a:, a- b!b,", ","},
		{"of two regions, neither takes over", "ab", "a:a,b a- b:b,", "a,b"},
		{"unless it is forced to", "ab", "a:a,b b<a", "b,"},
		{"which also drops the lost region as a standby", "ab", "b:b,a b<a", "b,"},
		{"and leaves the rest", "abc", "a:a,c b<a", "a,c"},
	} {
		if got := play(t, c.regions, c.steps); got != c.want {
			t.Errorf("%s: got %s, want %s", c.what, got, c.want)
		}
	}
}
