package restore

import (
	"testing"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
)

func TestWhoseASandboxIs(t *testing.T) {
	type (
		claim   = backuppb.Claim
		review  = backuppb.ReviewResponse
		regions = map[string]*review // one that is left out has not answered
	)
	const id = "x"
	owned := func(owner, standby string, serial uint64, checkpoint int64) *claim {
		return &claim{
			Id:               id,
			Owner:            owner,
			Standby:          standby,
			Serial:           serial,
			CheckpointUnixMs: checkpoint,
			SafeUnixMs:       checkpoint,
		}
	}
	replica := func(owner, standby string, serial uint64, checkpoint int64) *claim {
		c := owned(owner, standby, serial, checkpoint)
		c.Kind = backuppb.Claim_KIND_REPLICA
		return c
	}
	running := owned("a", "b", 5, 1)
	running.Runs = true
	live := func(claims ...*claim) *review { return &review{Claims: claims} }
	restored := func(claims ...*claim) *review { return &review{Claims: claims, Quarantined: true} }
	record := &directorypb.Ownership{Owner: "a", Standby: "b", Serial: 5}

	for _, test := range []struct {
		name    string
		rewound bool
		record  *directorypb.Ownership
		regions regions
		want    string // OWNER/STANDBY
	}{
		{
			"a region's old claim does not count",
			false, record, regions{"a": live(), "b": live(), "c": restored(owned("c", "", 9, 1))}, "a/b",
		},
		{"nor does it bring back a record that has ended", false, nil, regions{"a": restored(owned("a", "b", 5, 1))}, "/"},
		{"a copy that runs stays", false, record, regions{"a": restored(running), "b": live(replica("a", "b", 5, 2))}, "a/b"},
		{
			"the standby has a later checkpoint",
			false, record, regions{"a": restored(owned("a", "b", 5, 1)), "b": live(replica("a", "b", 5, 2))}, "b/",
		},
		{
			"the standby has the same",
			false, record, regions{"a": restored(owned("a", "b", 5, 2)), "b": live(replica("a", "b", 5, 2))}, "a/b",
		},
		{"only the standby knows it", false, record, regions{"a": restored(), "b": live(replica("a", "b", 5, 2))}, "b/"},
		{"only a silent standby may know it", false, record, regions{"a": restored()}, "b/"},
		{"nobody knows it", false, record, regions{"a": restored(), "b": live()}, "/"},
		{
			"it was killed",
			false, record,
			regions{"a": restored(&claim{Id: id, Kind: backuppb.Claim_KIND_ENDED}), "b": live(replica("a", "b", 5, 2))}, "/",
		},
		{"it was being handed over", false, record, regions{"a": restored(replica("c", "a", 4, 2)), "b": live()}, "a/b"},
		{
			"a restored standby is behind",
			false, record, regions{"a": live(owned("a", "b", 5, 2)), "b": restored(replica("a", "b", 5, 1))}, "a/",
		},
		{"but it is all that there is", false, record, regions{"b": restored(replica("a", "b", 5, 1))}, "a/b"},

		{
			"it has moved since",
			true, record, regions{"a": live(owned("a", "b", 5, 1)), "b": live(owned("b", "", 9, 1))}, "b/",
		},
		{
			"it is newer than the records",
			true, nil, regions{"a": live(owned("a", "b", 9, 1)), "b": live(replica("a", "b", 9, 1))}, "a/b",
		},
		{"and its owner is silent", true, nil, regions{"b": live(replica("a", "b", 9, 1))}, "a/b"},
		{
			"it was killed since, and its replica is left",
			true, record, regions{"a": live(), "b": live(replica("a", "b", 9, 1))}, "/",
		},
		{"a silent owner keeps it from an older claim", true, record, regions{"c": live(owned("c", "", 3, 1))}, "a/b"},
		{
			"it was taken by force",
			true, record,
			regions{"a": live(owned("a", "b", 7, 1)), "b": {Claims: []*claim{owned("b", "", 5, 1)}, Forced: []string{"a"}}},
			"b/",
		},
		{"an ordinary sandbox gets none", true, nil, regions{"a": restored(owned("a", "", 0, 0))}, "/"},
	} {
		federation := &backuppb.Ownerships{
			Directory:  &directorypb.Directory{Quarantined: test.rewound},
			Ownerships: map[string]*directorypb.Ownership{},
		}
		if test.record != nil {
			federation.Ownerships[id] = test.record
		}
		r := newOwnershipRepair(federation, test.regions)
		change := r.changes()[id]
		got := r.records[id]
		if got.GetOwner()+"/"+got.GetStandby() != test.want {
			t.Errorf("%s: got %v, want %s", test.name, got, test.want)
		}
		hasWrongSerial := change != nil && change.Serial != test.record.GetSerial()
		isLeftOut := change == nil && test.rewound && got != nil
		if hasWrongSerial || isLeftOut {
			t.Errorf("%s: the federation is told %v", test.name, change)
		}
	}
}
