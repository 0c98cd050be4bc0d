package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

func (g *gateway) routeTemplates(e *echo.Echo) {
	e.GET("/templates", g.listOwnTemplates, g.requireKey)
	e.GET("/v2/templates", g.listOwnTemplates, g.requireKey)
	e.GET("/default-templates", g.listDefaultTemplates, g.requireKey)
	e.GET("/templates/:id", g.getTemplateWithBuilds, g.requireKey)
	e.GET("/v2/templates/:id", g.getTemplateInfo, g.requireKey)
	e.PATCH("/v2/templates/:id", g.updateTemplate, g.requireKey)
	e.DELETE("/templates/:id", g.deleteTemplate, g.requireKey)
	e.GET("/templates/aliases/:id", g.getAlias, g.requireKey)

	e.GET("/templates/:id/tags", g.listTags, g.requireKey)
	e.POST("/templates/tags", g.assignTags, g.requireKey)
	e.DELETE("/templates/tags", g.removeTags, g.requireKey)

	e.POST("/v3/templates", g.requestBuild, g.requireKey)
	e.GET("/templates/:id/files/:hash", g.getUploadLink, g.requireKey)
	e.PUT("/templates/:id/files/:hash", g.uploadFiles)
	e.POST("/v2/templates/:id/builds/:build", g.startBuild, g.requireKey)
	e.GET("/templates/:id/builds", g.listBuilds, g.requireKey)
	e.GET("/templates/:id/builds/:build/status", g.getBuildStatus, g.requireKey)
}

// splitName takes [TENANT/]NAME[:TAG], as clients write it. The tag may be empty.
func splitName(tenant, text string) (name, tag string) {
	name, tag, _ = strings.Cut(strings.ToLower(text), ":")
	return strings.TrimPrefix(name, tenant+"/"), tag
}

// pathID returns what the path names.
func pathID(c echo.Context) string {
	if id, err := url.PathUnescape(c.Param("id")); err == nil {
		return id
	}
	return c.Param("id")
}

// A template is a tenant's own. The operator's are shown as one with a single build.
type template struct {
	*directorypb.OwnTemplate
}

func (t template) isOperators() bool { return t.Tenant == "" }

// GetId implements paged.
func (t template) GetId() string { return t.Name } //nolint:revive // as protobuf spells it

func operatorsTemplate(t *directorypb.Template) template {
	b := &directorypb.Build{Id: uuid.NewSHA1(uuid.Nil, []byte(t.Id)).String(), State: directorypb.Build_STATE_READY, Spec: t.Spec, PoolSize: t.PoolSize}
	return template{&directorypb.OwnTemplate{
		Name: t.Id, BuildCount: 1, Builds: []*directorypb.Build{b}, Tags: map[string]*directorypb.Tag{directorypb.DefaultTag: {BuildId: b.Id}},
	}}
}

// findTemplate prefers the tenant's own, so that a new one of the operator's changes no program.
func (g *gateway) findTemplate(c echo.Context, text string) (_ template, tag string, _ error) {
	directory := g.directory.Current()
	name, tag := splitName(tenantOf(c), text)
	if t := directory.OwnTemplate(tenantOf(c), name); t != nil {
		return template{t}, tag, nil
	}
	if t := directory.Templates[name]; t != nil {
		return operatorsTemplate(t), tag, nil
	}
	return template{}, "", api.Errorf(http.StatusNotFound, "template %.80q was not found; `skerry template list` shows them", text)
}

// findOwnTemplate is for a change.
func (g *gateway) findOwnTemplate(c echo.Context, text string) (template, string, error) {
	t, tag, err := g.findTemplate(c, text)
	if err == nil && t.isOperators() {
		err = api.Errorf(http.StatusForbidden, "template %s belongs to the operator", t.Name)
	}
	return t, tag, err
}

// ready returns the build with a tag, which may be empty.
func (t template) ready(tag string) (*directorypb.Build, error) {
	tag = cmp.Or(tag, directorypb.DefaultTag)
	if b := t.Tagged(tag); b != nil {
		return b, nil
	}
	if len(t.Tags) == 0 {
		return nil, api.Errorf(http.StatusNotFound, "template %s has no build that is ready; the status of its last is %s", t.Name, statusOf(t.shown()))
	}
	return nil, api.Errorf(http.StatusNotFound, "template %s has no tag %.80q; its tags are %.400s", t.Name, tag, strings.Join(slices.Sorted(maps.Keys(t.Tags)), ", "))
}

// shown returns the build that stands for the template.
func (t template) shown() *directorypb.Build {
	return cmp.Or(t.Tagged(directorypb.DefaultTag), t.Builds[len(t.Builds)-1])
}

func timeOf(unixMs int64) time.Time { return time.UnixMilli(unixMs).UTC() }

func (t template) describe() api.TemplateInfo {
	b := t.shown()
	info := api.TemplateInfo{
		TemplateID: t.Name, Names: []string{t.Name}, Aliases: []string{t.Name}, Public: t.isOperators(), IsDefault: t.isOperators(),
		BuildID: b.Id, BuildStatus: statusOf(b), BuildCount: t.BuildCount, EnvdVersion: api.EnvdVersion,
		CPUCount: b.Spec.Cpus, MemoryMB: b.Spec.MemoryMb, DiskSizeMB: b.Spec.DiskMb, PoolSize: b.PoolSize, ImageMB: b.Outcome.GetImageBytes() >> 20,
		CreatedAt: timeOf(t.CreatedUnixMs), UpdatedAt: timeOf(t.UpdatedUnixMs),
	}
	if b == t.Tagged(directorypb.DefaultTag) {
		info.DefaultBuild = new(t.describeBuild(b))
	}
	return info
}

// listOwnTemplates goes from the newest. Only the newer route has pages.
func (g *gateway) listOwnTemplates(c echo.Context) error {
	limit, after, err := readPage(c, maxPageV2)
	if err != nil {
		return err
	}
	var own []template
	for _, t := range g.directory.Current().OwnTemplates {
		if t.Tenant == tenantOf(c) && (after == nil || newestFirst(template{t}, position{after}) > 0) {
			own = append(own, template{t})
		}
	}
	slices.SortFunc(own, newestFirst)
	if c.Path() == "/templates" {
		limit = len(own)
	}
	return writePage(c, own, limit, template.describe)
}

func (g *gateway) listDefaultTemplates(c echo.Context) error {
	return c.JSON(http.StatusOK, listOf(g.directory.Current().Templates, func(t *directorypb.Template) api.TemplateInfo {
		return operatorsTemplate(t).describe()
	}))
}

func (g *gateway) getTemplateInfo(c echo.Context) error {
	t, _, err := g.findTemplate(c, pathID(c))
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, t.describe())
}

func (g *gateway) getAlias(c echo.Context) error {
	t, tag, err := g.findTemplate(c, pathID(c))
	// Programs ask this to learn whether they have to build it, so one that has failed is free.
	if err == nil && (tag != "" || len(t.Tags) == 0) {
		_, err = t.ready(tag)
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, api.TemplateAlias{TemplateID: t.Name, Public: t.isOperators()})
}

func (g *gateway) updateTemplate(c echo.Context) error {
	var body api.TemplateUpdate
	t, _, err := g.findOwnTemplate(c, pathID(c))
	if err != nil {
		return err
	}
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if body.Public {
		return unsupported("public templates; each tenant builds its own")
	}
	return c.JSON(http.StatusOK, api.TemplateNames{Names: []string{t.Name}})
}

// deleteTemplate also takes a snapshot, as in E2B.
func (g *gateway) deleteTemplate(c echo.Context) error {
	if _, _, err := g.findTemplate(c, pathID(c)); err != nil {
		return g.deleteSnapshot(c)
	}
	t, tag, err := g.findOwnTemplate(c, pathID(c))
	if err != nil {
		return err
	}
	if tag != "" {
		return badRequest("this deletes a template with all its tags; leave the tag out, or remove just that")
	}
	change := &directorypb.TemplateChange{Kind: &directorypb.TemplateChange_RemoveCreatedUnixMs{RemoveCreatedUnixMs: t.CreatedUnixMs}}
	if err := g.changeTemplate(c, t.Name, change); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (g *gateway) changeTemplate(c echo.Context, name string, change *directorypb.TemplateChange) error {
	change.Tenant, change.Name, change.NowUnixMs, auditOf(c).Target = tenantOf(c), name, time.Now().UnixMilli(), name
	return g.change(c, &directorypb.Change{Kind: &directorypb.Change_Template{Template: change}})
}
