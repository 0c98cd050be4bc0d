package federation

import (
	"fmt"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/membership/identity"
)

// builds changes one tenant's template, and repeats each change as a gateway may.
type builds struct {
	*testing.T
	state        *state
	tenant, name string
}

func (b builds) wrap(c *directorypb.TemplateChange) *directorypb.Change {
	c.Tenant, c.Name, c.NowUnixMs = b.tenant, b.name, 1
	return &directorypb.Change{Kind: &directorypb.Change_Template{Template: c}}
}

func (b builds) change(c *directorypb.TemplateChange) error {
	_ = apply(b.state, b.wrap(c))
	return apply(b.state, b.wrap(c))
}

func (b builds) start(id string, pool uint32) error {
	build := &directorypb.Build{Id: id, Tags: []string{directorypb.DefaultTag}, Region: "fra", PoolSize: pool}
	if err := b.change(&directorypb.TemplateChange{Kind: &directorypb.TemplateChange_Add{Add: build}}); err != nil {
		return err
	}
	return b.change(&directorypb.TemplateChange{
		BuildId: id,
		Kind:    &directorypb.TemplateChange_Start{Start: &directorypb.Build{}},
	})
}

func finishing(id, failure string) *directorypb.TemplateChange {
	return &directorypb.TemplateChange{
		BuildId: id,
		Kind:    &directorypb.TemplateChange_Finish{Finish: &directorypb.Outcome{Failure: failure}},
	}
}

func (b builds) must(errs ...error) {
	b.Helper()
	for _, err := range errs {
		if err != nil {
			b.Fatal(err)
		}
	}
}

// want takes each build as its ID, its state and its tags.
func (b builds) want(want string) {
	b.Helper()
	t := b.state.ownTemplates().Get(b.tenant, b.name)
	var got []string
	for _, build := range t.GetBuilds() {
		got = append(got, fmt.Sprint(build.Id, strings.TrimPrefix(build.State.String(), "STATE"), t.TagsOf(build)))
	}
	if strings.Join(got, " ") != want {
		b.Errorf("got %s, want %s", got, want)
	}
}

func TestATagGoesToTheLastBuildThatSucceeds(t *testing.T) {
	b := builds{t, newState(), "t", "app"}
	b.must(b.start("a", 0), b.start("b", 0), b.start("c", 0), b.change(finishing("b", "")), b.change(finishing("a", "")),
		b.change(finishing("c", "no")))
	b.want("a_READY[] b_READY[default] c_FAILED[]")
	b.must(b.change(finishing("c", "")), b.start("d", 0), b.change(finishing("d", "")))
	b.want("a_RETIRED[] b_READY[] c_FAILED[] d_READY[default]")

	tag := func(id string) error {
		return b.change(&directorypb.TemplateChange{
			BuildId: id,
			Kind:    &directorypb.TemplateChange_Tag{Tag: &directorypb.Tags{Tags: []string{"default"}}},
		})
	}
	b.must(tag("b"))
	if tag("a") == nil || tag("c") == nil {
		t.Error("a build without an image was given a tag")
	}
	b.want("a_RETIRED[] b_READY[default] c_FAILED[] d_READY[]")

	for i := range 2 * maxUntagged {
		b.must(b.start(fmt.Sprint(i), 0), b.change(finishing(fmt.Sprint(i), "no")))
	}
	app := b.state.ownTemplates().Get("t", "app")
	if len(app.Builds) != maxUntagged+2 || app.BuildCount != 2*maxUntagged+4 || app.Tagged("default").Id != "b" ||
		app.Tagged("d") == nil {
		t.Error(app)
	}
}

func TestATenantHasItsShareOfBuildsAndPools(t *testing.T) {
	s := newState()
	b := builds{t, s, "t", "pooled"}
	b.must(b.start("a", maxTenantPool), b.change(finishing("a", "")), b.start("again", maxTenantPool))
	b.name = "more"
	if err := b.start("a", 1); !strings.Contains(fmt.Sprint(err), "sandboxes together") {
		t.Error(err)
	}
	for i := range maxUnqueued - 1 {
		b.must(b.start(fmt.Sprint(i), 0))
	}
	if err := b.start("last", 0); !strings.Contains(fmt.Sprint(err), "builds under way") {
		t.Error(err)
	}
	b.must(builds{t, s, "other", "more"}.start("a", maxTenantPool))
}

func TestOnlyItsRegionEndsABuild(t *testing.T) {
	b := builds{t, newState(), "t", "app"}
	b.must(b.start("a", 0))
	remove := &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_RemoveCreatedUnixMs{RemoveCreatedUnixMs: 1}}
	may := func(region string, c *directorypb.TemplateChange) bool {
		return (&Voter{state: b.state}).mayApply(identity.ID{Role: identity.Scheduler, Region: region}, b.wrap(c))
	}
	if !may("fra", finishing("a", "")) || may("sjc", finishing("a", "")) || may("fra", remove) {
		t.Error("a scheduler has the wrong rights")
	}
	b.must(b.change(remove))
	b.want("")
}
