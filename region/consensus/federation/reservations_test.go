package federation

import (
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/membership/identity"
)

func TestWhoIsLeavingAReservedRegion(t *testing.T) {
	d := &directorypb.Directory{
		Tenants: map[string]*directorypb.Tenant{"a": {}, "b": {}, "c": {}},
		Regions: map[string]*directorypb.Region{"hub": {Name: "hub"}, "own": {Name: "own"}},
	}
	for _, step := range []struct {
		why      string
		change   func(*directorypb.Directory, *directorypb.Region) error
		asked    *directorypb.Region
		expected string
	}{
		{"all the others", reserve, &directorypb.Region{Tenants: []string{"a", "a"}}, "[a] [b c]"},
		{"it cannot add any, nor drop its own", vacate, &directorypb.Region{Leaving: []string{"z", "b", "a"}}, "[a] [c]"},
		{"a repeat brings none back", reserve, &directorypb.Region{Tenants: []string{"a"}}, "[a] [c]"},
		{"one comes back, and one is shut out", reserve, &directorypb.Region{Tenants: []string{"c"}}, "[c] [a]"},
		{"a release", reserve, &directorypb.Region{}, "[] []"},
	} {
		step.asked.Name = "own"
		err := step.change(d, step.asked)
		if got := fmt.Sprint(d.Regions["own"].Tenants, d.Regions["own"].Leaving); err != nil || got != step.expected {
			t.Fatalf("%s: got %s, %v", step.why, got, err)
		}
	}
}

func TestARegionIsScreenedBeforeAndAfterItIsListed(t *testing.T) {
	s := newState()
	s.setRegistry(&joinpb.Registry{Sites: map[string]*joinpb.Site{"own": {Tenants: []string{"a"}}, "open": {}}})
	removal := &directorypb.Removal{Region: "gone"}
	d := &directorypb.Directory{
		Tenants:  map[string]*directorypb.Tenant{"a": {}, "b": {}},
		Removals: map[string]*directorypb.Removal{removal.Key(): removal},
	}
	for name, want := range map[string]int{"open": 2, "own": 1, "gone": 0} {
		visible := d
		if region := s.reservationOf(identity.ID{Role: identity.Scheduler, Region: name}, d); region != nil {
			visible = viewOf(d, region)
		}
		if len(visible.Tenants) != want {
			t.Errorf("region %s is shown %v", name, visible.Tenants)
		}
	}
}
