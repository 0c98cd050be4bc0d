package catalog

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// SplitName takes [TENANT/]NAME[:TAG], as clients write it. The tag may be empty.
func SplitName(tenant, text string) (name, tag string) {
	name, tag, _ = strings.Cut(strings.ToLower(text), ":")
	return strings.TrimPrefix(name, tenant+"/"), tag
}

// A Template is a tenant's own, or one of the operator's, which is shown as having a single build.
type Template struct {
	*directorypb.OwnTemplate
}

// OperatorsTemplate gives one of the operator's templates the form of a tenant's.
func OperatorsTemplate(t *directorypb.Template) Template {
	b := &directorypb.Build{
		Id:       uuid.NewSHA1(uuid.Nil, []byte(t.Id)).String(),
		State:    directorypb.Build_STATE_READY,
		Spec:     t.Spec,
		PoolSize: t.PoolSize,
	}
	return Template{&directorypb.OwnTemplate{
		Name:       t.Id,
		BuildCount: 1,
		Builds:     []*directorypb.Build{b},
		Tags:       map[string]*directorypb.Tag{directorypb.DefaultTag: {BuildId: b.Id}},
	}}
}

// Template returns the one that text names, and the tag in text, which may be empty. It prefers
// the tenant's own, so that a new one of the operator's changes no program. For the same reason, an
// extra image's gives way to the tenant's snapshot of that name. An isolate's does not, since its create
// would then wait for every region.
func (cat *Catalog) Template(c echo.Context, text string) (_ Template, tag string, _ error) {
	directory := cat.Directory()
	name, tag := SplitName(auth.TenantOf(c), text)
	if t := directory.Templates.Get(auth.TenantOf(c), name); t != nil {
		return Template{t}, tag, nil
	}
	if t := cmp.Or(directory.Settings.Templates[name], directorypb.IsolateTemplate(name)); t != nil {
		return OperatorsTemplate(t), tag, nil
	}
	if t := directorypb.ExtraTemplates()[name]; t != nil {
		if _, err := cat.Snapshots(c, "snapshot", text); err != nil {
			return OperatorsTemplate(t), tag, nil
		}
	}
	return Template{}, "", api.Errorf(http.StatusNotFound,
		"template %.80q was not found; `skerry template list` shows them", text)
}

// IsTemplateName reports whether a template would hide a snapshot of that name.
func (cat *Catalog) IsTemplateName(c echo.Context, text string) bool {
	directory := cat.Directory()
	name, _ := SplitName(auth.TenantOf(c), text)
	isOperators := directory.Settings.Templates[name] != nil || directorypb.IsolateTemplate(name) != nil
	return isOperators || directory.Templates.Get(auth.TenantOf(c), name) != nil
}

// IsOperators reports whether the template is the operator's.
func (t Template) IsOperators() bool { return t.Tenant == "" }

// GetId is for paging, in which a template's name is its ID.
func (t Template) GetId() string { return t.Name }

// Ready returns the build with a tag, or for "" the default one.
func (t Template) Ready(tag string) (*directorypb.Build, error) {
	tag = cmp.Or(tag, directorypb.DefaultTag)
	if b := t.Tagged(tag); b != nil {
		return b, nil
	}
	if len(t.Tags) == 0 {
		return nil, api.Errorf(http.StatusNotFound, "template %s has no build that is ready; the status of its last is %s",
			t.Name, api.DescribeStatus(BuildStatus(t.Shown()), t.Shown().Queued))
	}
	return nil, api.Errorf(http.StatusNotFound, "template %s has no tag %.80q; its tags are %.400s",
		t.Name, tag, strings.Join(slices.Sorted(maps.Keys(t.Tags)), ", "))
}

// Shown returns the build that stands for the template.
func (t Template) Shown() *directorypb.Build {
	return cmp.Or(t.Tagged(directorypb.DefaultTag), t.Builds[len(t.Builds)-1])
}

var buildStatuses = map[directorypb.Build_State]string{
	directorypb.Build_STATE_WAITING:  api.BuildWaiting,
	directorypb.Build_STATE_BUILDING: api.BuildBuilding,
	directorypb.Build_STATE_READY:    api.BuildReady,
	directorypb.Build_STATE_RETIRED:  api.BuildReady,
	directorypb.Build_STATE_FAILED:   api.BuildError,
}

// BuildStatus returns a build's state in the API's words. E2B's SDKs fail on any other, so a queued
// build is one that is waiting.
func BuildStatus(b *directorypb.Build) string {
	if b.Queued {
		return api.BuildWaiting
	}
	return buildStatuses[b.State]
}
