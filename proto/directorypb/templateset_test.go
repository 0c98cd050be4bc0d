package directorypb

import (
	"fmt"
	"iter"
	"testing"
)

func names(templates iter.Seq[*OwnTemplate]) string {
	var found []string
	for t := range templates {
		found = append(found, t.Name)
	}
	return fmt.Sprint(found)
}

func withBuild(name string, state Build_State, image string, pool uint32) *OwnTemplate {
	b := &Build{
		Id: "b", State: state, PoolSize: pool,
		Spec: &MachineSpec{Image: &Image{Id: image}}, Outcome: &Outcome{ImageBytes: 7},
	}
	return &OwnTemplate{Tenant: "acme", Name: name, Builds: []*Build{b}, Tags: map[string]*Tag{DefaultTag: {BuildId: "b"}}}
}

func TestATenantsTemplatesArePagedFromTheNewest(t *testing.T) {
	set := NewTemplateSet().With(1,
		&OwnTemplate{Tenant: "a", Name: "before", CreatedUnixMs: 1},
		&OwnTemplate{Tenant: "b", Name: "old", CreatedUnixMs: 1},
		&OwnTemplate{Tenant: "b", Name: "twin1", CreatedUnixMs: 2},
		&OwnTemplate{Tenant: "b", Name: "twin2", CreatedUnixMs: 2},
		&OwnTemplate{Tenant: "b", Name: "new", CreatedUnixMs: 3},
		&OwnTemplate{Tenant: "c", Name: "after", CreatedUnixMs: 9},
	)
	for want, page := range map[string]iter.Seq[*OwnTemplate]{
		"[new twin2 twin1 old]": set.Of("b"),
		"[twin1 old]":           set.NewestFirst("b", 2, "twin2"),
		"[old]":                 set.NewestFirst("b", 2, "deleted"),
		"[]":                    set.NewestFirst("b", 1, "old"),
	} {
		if got := names(page); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAChangeLeavesTheOldSetAsItWas(t *testing.T) {
	describe := func(s *TemplateSet) string {
		building := 0
		for range s.Builds(Build_STATE_BUILDING) {
			building++
		}
		usage := s.UsageOf("acme")
		return fmt.Sprintln(names(s.Pooled()), building, usage.Building, usage.Templates, usage.ImageBytes, s.NamesImage("i"))
	}
	building := NewTemplateSet().With(1, withBuild("app", Build_STATE_BUILDING, "i", 2))
	ready := building.With(2, withBuild("app", Build_STATE_READY, "i", 2))
	shared := ready.With(3, withBuild("big", Build_STATE_READY, "i", 0))
	left := shared.Without(&OwnTemplate{Tenant: "acme", Name: "app"})
	failed := left.With(5, withBuild("big", Build_STATE_FAILED, "i", 0))
	for set, want := range map[*TemplateSet]string{
		building: "[app] 1 1 1 0 true\n",
		ready:    "[app] 0 0 1 7 true\n",
		shared:   "[app] 0 0 2 14 true\n",
		left:     "[] 0 0 1 7 true\n",
		failed:   "[] 0 0 1 0 false\n",
	} {
		if got := describe(set); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if !left.KeepsImagesOf(building) || failed.KeepsImagesOf(left) {
		t.Error("the loss of an image is misjudged")
	}
	if !shared.HasPoolsOf(ready) || ready.HasPoolsOf(building) || left.HasPoolsOf(shared) {
		t.Error("a change of a pool is misjudged")
	}
	now := Revision{SettingsVersion: 1, Templates: shared}
	if now.VersionFor("acme", "app") != 2 || now.VersionFor("acme", "base") != 1 {
		t.Error("a create would wait for the wrong version")
	}
}

// Otherwise each lookup of an image's tag would have every region list its store.
func TestABuildThatChangesNothingLeavesNoGarbage(t *testing.T) {
	building := NewTemplateSet().With(1, withBuild("app", Build_STATE_BUILDING, "new", 0))
	unchanged := building.With(2, withBuild("app", Build_STATE_READY, "previous", 0))
	failed := building.With(2, withBuild("app", Build_STATE_FAILED, "new", 0))
	deleted := building.Without(building.Get("acme", "app"))
	if !unchanged.KeepsImagesOf(building) || failed.KeepsImagesOf(building) || deleted.KeepsImagesOf(building) {
		t.Error("the end of a build is misjudged")
	}
}

func TestALayerCountsOnceAgainstItsTenant(t *testing.T) {
	onBase := func(tenant, name string, top uint64) *OwnTemplate {
		template := withBuild(name, Build_STATE_READY, name, 0)
		template.Tenant = tenant
		template.Builds[0].Outcome.Layers = []*ImageLayer{{Id: 1, Bytes: 100}, {Id: top, Bytes: 1}}
		return template
	}
	a, b := onBase("acme", "a", 2), onBase("acme", "b", 3)
	both := NewTemplateSet().With(1, a, b, onBase("rival", "a", 2)).With(2, a)
	got := fmt.Sprint(both.UsageOf("acme").ImageBytes, both.UsageOf("rival").ImageBytes,
		both.Without(a).UsageOf("acme").ImageBytes, both.Without(a, b).UsageOf("acme").ImageBytes)
	if got != "102 101 101 0" {
		t.Error(got)
	}
}
