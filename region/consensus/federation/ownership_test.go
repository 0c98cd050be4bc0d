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
// and returns the record's owner and standby. "a!b,c" asks with an old serial.
func play(t *testing.T, regions, steps string) string {
	s, index := newState(), uint64(0)
	do := func(change *directorypb.Change) {
		index++
		change.Format = directorypb.Format
		data, _ := proto.Marshal(change)
		if err, failed := s.Apply(&raft.Log{Index: index, Data: data}).(error); failed {
			t.Fatal(err)
		}
		// Each step starts from a snapshot.
		taken, _ := s.Snapshot()
		data, _ = proto.Marshal(taken.(snapshot).directory.Whole())
		s = newState()
		if s.Restore(io.NopCloser(bytes.NewReader(data))) != nil || len(s.current.Ownerships) > 0 {
			t.Fatal("the snapshot did not open, or has put ownership records in the directory")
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
			do(&directorypb.Change{
				Kind: &directorypb.Change_ForceTakeover{ForceTakeover: &directorypb.ForceTakeover{By: region, From: rest}},
			})
		default:
			change := &directorypb.OwnershipChange{Id: "s", Caller: region, Serial: s.ownerships["s"].GetSerial()}
			change.Owner, change.Standby, _ = strings.Cut(rest, ",")
			if step[1] == '!' {
				change.Serial = 1
			}
			do(&directorypb.Change{Kind: &directorypb.Change_ChangeOwnership{ChangeOwnership: change}})
		}
	}
	return fmt.Sprintf("%s,%s", s.ownerships["s"].GetOwner(), s.ownerships["s"].GetStandby())
}

func TestOwnershipThroughTheLog(t *testing.T) {
	for _, c := range []struct{ what, regions, steps, want string }{
		{"a record is made only for the caller", "abc", "a:b,", ","},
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

func TestCompareAndSwap(t *testing.T) {
	type (
		record  = directorypb.Ownership
		request = directorypb.OwnershipChange
	)
	const serial = 9
	old := &record{Owner: "a", Standby: "b", Generation: 1, Serial: 5}
	up := leaseStatuses{"a": {Generation: 1}, "b": {Generation: 7}}
	lapsed := leaseStatuses{"a": {Generation: 2, Down: true}, "b": {Generation: 7}}
	returned := leaseStatuses{"a": {Generation: 2}, "b": {Generation: 7}}
	lapsedOfTwo := leaseStatuses{"a": {Generation: 1, Down: true}}
	bothLapsed := leaseStatuses{"a": {Generation: 2, Down: true}, "b": {Generation: 8, Down: true}}

	for name, c := range map[string]struct {
		old     *record
		request *request
		leases  leaseStatuses
		want    *record
		verdict verdict
	}{
		"a region creates its own record": {
			nil, &request{Caller: "a", Owner: "a", Standby: "b"}, up,
			&record{Owner: "a", Standby: "b", Generation: 1, Serial: serial}, created,
		},
		"it cannot create another's": {
			nil, &request{Caller: "a", Owner: "b"}, up,
			nil, refusedNotAllowed,
		},
		"a late change does not bring a deleted record back": {
			nil, &request{Caller: "a", Serial: 5, Owner: "a"}, up,
			nil, refusedNoRecord,
		},
		"the owner changes the standby": {
			old, &request{Caller: "a", Serial: 5, Owner: "a", Standby: "c"}, up,
			&record{Owner: "a", Standby: "c", Generation: 1, Serial: serial}, updated,
		},
		"the owner hands over, under the new owner's generation": {
			old, &request{Caller: "a", Serial: 5, Owner: "b"}, up,
			&record{Owner: "b", Generation: 7, Serial: serial}, updated,
		},
		"the owner claims again after an outage": {
			old, &request{Caller: "a", Serial: 5, Owner: "a", Standby: "b"}, returned,
			&record{Owner: "a", Standby: "b", Generation: 2, Serial: serial}, updated,
		},
		"but not before it has its lease again": {
			old, &request{Caller: "a", Serial: 5, Owner: "a", Standby: "b"}, lapsed,
			old, refusedDown,
		},
		"the owner needs the present serial": {
			old, &request{Caller: "a", Serial: 4, Owner: "a"}, up,
			old, refusedStale,
		},
		"except in order to delete": {
			old, &request{Caller: "a", Serial: 4}, lapsed,
			nil, deleted,
		},
		"the standby waits while the owner has its lease": {
			old, &request{Caller: "b", Serial: 5, Owner: "b"}, up,
			old, refusedStillOwned,
		},
		"and if there is no third region": {
			old, &request{Caller: "b", Serial: 5, Owner: "b"}, lapsedOfTwo,
			old, refusedStillOwned,
		},
		"it takes over after a lapse, whatever serial it knows": {
			old, &request{Caller: "b", Serial: 4, Owner: "b"}, lapsed,
			&record{Owner: "b", Generation: 7, Serial: serial}, takenOver,
		},
		"also if the owner is back, and has not claimed yet": {
			old, &request{Caller: "b", Serial: 5, Owner: "b"}, returned,
			&record{Owner: "b", Generation: 7, Serial: serial}, takenOver,
		},
		"but not without a lease of its own": {
			old, &request{Caller: "b", Serial: 5, Owner: "b"}, bothLapsed,
			old, refusedDown,
		},
		"the standby cannot give the sandbox away": {
			old, &request{Caller: "b", Serial: 5, Owner: "c"}, lapsed,
			old, refusedNotAllowed,
		},
		"nor delete the record": {
			old, &request{Caller: "b", Serial: 5}, lapsed,
			old, refusedNotAllowed,
		},
		"a third region cannot take over": {
			old, &request{Caller: "c", Serial: 5, Owner: "c"}, lapsed,
			old, refusedNotAllowed,
		},
	} {
		got, verdict := compareAndSwap(c.old, c.request, c.leases, serial)
		if !proto.Equal(got, c.want) || verdict != c.verdict {
			t.Errorf("%s: got {%v} (%s), want {%v} (%s)", name, got, verdict, c.want, c.verdict)
		}
	}
}
