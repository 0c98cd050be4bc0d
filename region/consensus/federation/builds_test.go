package federation

import (
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
)

// request adds a build as a gateway does.
func (b builds) request(id string) error {
	build := &directorypb.Build{Id: id, Tags: []string{directorypb.DefaultTag}, Region: "fra", KeepMs: 1000}
	return b.change(&directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Add{Add: build}})
}

func (b builds) startWith(id, image, previous string) error {
	spec := &directorypb.MachineSpec{Image: directorypb.ImageOf(b.tenant, image)}
	start := &directorypb.Build{Spec: spec, Queued: true, PreviousId: previous}
	return b.change(&directorypb.TemplateChange{BuildId: id, Kind: &directorypb.TemplateChange_Start{Start: start}})
}

func (b builds) template() *directorypb.OwnTemplate {
	return b.state.ownTemplates().Get(b.tenant, b.name)
}

func TestManyClientsBuildOneTemplateAtOnce(t *testing.T) {
	b := builds{t, newState(), "t", "app"}
	const clients = 3 * maxUntagged
	for i := range clients {
		b.must(b.request(fmt.Sprint(i)))
	}
	for i := range clients {
		b.must(b.startWith(fmt.Sprint(i), "shared", ""))
	}
	for i := range clients {
		b.must(b.change(finishing(fmt.Sprint(i), "")))
	}
	for i := range clients {
		if b.template().Tagged(fmt.Sprint(i)) == nil {
			t.Errorf("build %d is no longer ready", i)
		}
	}

	later := b.wrap(&directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Untag{Untag: &directorypb.Tags{}}})
	later.GetTemplate().NowUnixMs = 2000
	b.must(apply(b.state, later))
	if kept := len(b.template().Builds); kept != maxUntagged+1 {
		t.Errorf("%d builds are remembered after their clients have gone", kept)
	}
}

func TestAWithdrawnBuildLeavesNothing(t *testing.T) {
	b := builds{t, newState(), "t", "app"}
	withdraw := func(id string) error {
		return b.change(&directorypb.TemplateChange{BuildId: id, Kind: &directorypb.TemplateChange_Withdraw{Withdraw: true}})
	}
	b.must(b.request("a"), withdraw("a"))
	if b.template() != nil {
		t.Error("its template is left")
	}
	b.must(b.request("a"), b.request("b"), b.startWith("b", "b", ""), withdraw("a"), withdraw("b"))
	b.want("b_BUILDING[]")
}

func TestARegionDropsOnlyTheImplicitTemplatesThatItHasBuilt(t *testing.T) {
	remove := &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_RemoveCreatedUnixMs{RemoveCreatedUnixMs: 1}}
	own := &directorypb.OwnTemplate{Builds: []*directorypb.Build{{Region: "fra"}}}
	implicit := &directorypb.OwnTemplate{Builds: own.Builds, ImageReference: "python"}
	if !regionMayChange("fra", implicit, remove) || regionMayChange("sjc", implicit, remove) ||
		regionMayChange("fra", own, remove) || regionMayChange("fra", nil, remove) {
		t.Error("a region has the wrong rights")
	}
}

func TestOnlyTheLastBuildKeepsItsInputs(t *testing.T) {
	b := builds{t, newState(), "t", "app"}
	for _, id := range []string{"a", "b"} {
		finish := finishing(id, "")
		finish.GetFinish().Inputs = []byte(id)
		b.must(b.request(id), b.startWith(id, id, ""), b.change(finish))
	}
	if all := b.template().Builds; all[0].Outcome.Inputs != nil || string(all[1].Outcome.Inputs) != "b" {
		t.Error(all)
	}
}

func TestAnUnchangedBuildTakesThePreviousImage(t *testing.T) {
	b := builds{t, newState(), "t", "app"}
	build := func(id string) { b.must(b.request(id), b.startWith(id, id, ""), b.change(finishing(id, ""))) }
	build("a")
	b.must(b.request("same"), b.startWith("same", "same", "a"))
	build("b")
	build("c")
	unchanged := finishing("same", "")
	unchanged.GetFinish().Unchanged = true
	b.want("a_READY[] same_BUILDING[] b_READY[] c_READY[default]")
	b.must(b.change(unchanged))
	if image := b.template().Build("same").Spec.Image.Id; image != "image-a" {
		t.Error(image)
	}
}
