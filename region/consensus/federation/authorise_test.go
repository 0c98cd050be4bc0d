package federation

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
)

func regionsOf(regions ...*directorypb.Region) map[string]*directorypb.Region {
	byName := map[string]*directorypb.Region{}
	for _, r := range regions {
		byName[r.Name] = r
	}
	return byName
}

func TestAViewHidesOtherTenantsRegions(t *testing.T) {
	d := &directorypb.Directory{
		Regions: regionsOf(
			&directorypb.Region{Name: "hub"},
			&directorypb.Region{Name: "own", Tenants: []string{"acme"}},
			&directorypb.Region{Name: "joint", Tenants: []string{"acme", "globex"}},
			&directorypb.Region{Name: "former", Tenants: []string{"globex"}, Leaving: []string{"acme", "globex2"}},
			&directorypb.Region{Name: "globexhq", Tenants: []string{"globex"}},
		),
		LeaseStatuses: map[string]*directorypb.LeaseStatus{"hub": {}, "globexhq": {}},
		Removals: map[string]*directorypb.Removal{
			"node/globexhq/n": {Region: "globexhq"},
			"gateway//g":      {Role: "gateway"},
		},
	}
	before := d.String()
	view := viewOf(d, d.Regions["own"])
	if strings.Contains(view.String(), "globex") || len(view.Regions) != 4 || len(view.LeaseStatuses) != 1 ||
		len(view.Removals) != 1 {
		t.Errorf("the view is %v", view)
	}
	former := view.Regions["former"]
	if former.Serves("acme") || !former.MayHold("acme") || !view.Regions["joint"].Serves("acme") {
		t.Errorf("the view has changed where acme may go: %v", view)
	}
	if d.String() != before {
		t.Error("the directory itself has changed")
	}
}

func TestEveryFieldOfTheDirectoryIsDecidedOn(t *testing.T) {
	const (
		inViewOf = " format version tenants regions templates secrets killed_key_ids lease_statuses own_templates" +
			" voters removals quarantined webhooks"
		leftOut          = " keys ownerships registry drills version_base journal packed_templates names"
		inIdentityViewOf = " keyring "
		decided          = inViewOf + leftOut + inIdentityViewOf
	)
	fields := new(directorypb.Directory).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if name := fields.Get(i).Name(); !strings.Contains(decided, string(" "+name+" ")) {
			t.Errorf("say in viewOf, and here, what a reserved region gets of %s", name)
		}
	}
}

func TestOnlyRegionsThatVoteBreakATie(t *testing.T) {
	a, b, c := &directorypb.Region{Name: "a"}, &directorypb.Region{Name: "b"}, &directorypb.Region{Name: "c"}
	own := &directorypb.Region{Name: "own", Tenants: []string{"acme"}}
	for name, test := range map[string]struct {
		directory *directorypb.Directory
		lost      string
		taken     bool
	}{
		"one of three shared":  {&directorypb.Directory{Regions: regionsOf(a, b, c, own)}, "a", true},
		"one of two shared":    {&directorypb.Directory{Regions: regionsOf(a, b, own)}, "a", false},
		"reserved, beside two": {&directorypb.Directory{Regions: regionsOf(a, b, own)}, "own", true},
		"reserved, beside one": {&directorypb.Directory{Regions: regionsOf(a, own)}, "own", false},
		"reserved, and made a voter": {
			&directorypb.Directory{Regions: regionsOf(a, b, own), Voters: []*directorypb.Member{{Region: "own"}}},
			"a",
			true,
		},
	} {
		test.directory.LeaseStatuses = map[string]*directorypb.LeaseStatus{}
		lapse(test.directory, test.lost)
		if (test.directory.LeaseStatuses[test.lost].Generation > 0) != test.taken {
			t.Errorf("%s: the lease status is %v", name, test.directory.LeaseStatuses[test.lost])
		}
	}
}
