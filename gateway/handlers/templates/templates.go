package templates

import (
	"maps"
	"math"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// findOwnTemplate is for a change, so it refuses the operator's.
func (h *Handlers) findOwnTemplate(c echo.Context, text string) (catalog.Template, string, error) {
	t, tag, err := h.Catalog.Template(c, text)
	if err == nil && t.IsOperators() {
		err = api.Errorf(http.StatusForbidden, "template %s belongs to the operator", t.Name)
	}
	return t, tag, err
}

func describeTemplate(t catalog.Template) api.TemplateInfo {
	b := t.Shown()
	info := api.TemplateInfo{
		TemplateID:  t.Name,
		Names:       []string{t.Name},
		Aliases:     []string{t.Name},
		Public:      t.IsOperators(),
		IsDefault:   t.IsOperators(),
		Image:       t.ImageReference,
		BuildID:     b.Id,
		BuildStatus: catalog.BuildStatus(b),
		BuildQueued: b.Queued,
		BuildCount:  t.BuildCount,
		EnvdVersion: api.EnvdVersion,
		CPUCount:    b.Spec.Cpus,
		MemoryMB:    b.Spec.MemoryMb,
		DiskSizeMB:  b.Spec.DiskMb,
		PoolSize:    b.PoolSize,
		ImageMB:     b.Outcome.GetImageBytes() >> 20,
		CreatedAt:   describe.Time(t.CreatedUnixMs),
		UpdatedAt:   describe.Time(t.UpdatedUnixMs),
	}
	if b == t.Tagged(directorypb.DefaultTag) {
		info.DefaultBuild = new(describeBuild(t, b))
	}
	return info
}

// listOwnTemplates goes from the newest. Only the newer route has pages.
func (h *Handlers) listOwnTemplates(c echo.Context) error {
	limit, after, err := httpx.ReadPage(c, httpx.MaxPage)
	if err != nil {
		return err
	}
	if c.Path() != "/v2/templates" {
		limit = math.MaxInt
	}
	wantsImplicit := c.Path() == "/image-templates"
	var own []catalog.Template
	for t := range h.Directory.Templates().NewestFirst(auth.TenantOf(c), after.GetStartedUnixMs(), after.GetId()) {
		if (t.ImageReference != "") == wantsImplicit {
			own = append(own, catalog.Template{OwnTemplate: t})
		}
		if len(own) > limit {
			break
		}
	}
	return httpx.WritePage(c, own, limit, describeTemplate)
}

func (h *Handlers) listDefaultTemplates(c echo.Context) error {
	templates := directorypb.ExtraTemplates()
	maps.Copy(templates, h.Directory.Current().Templates)
	list := httpx.ListOf(templates, func(t *directorypb.Template) api.TemplateInfo {
		return describeTemplate(catalog.OperatorsTemplate(t))
	})
	return c.JSON(http.StatusOK, list)
}

func (h *Handlers) getTemplateInfo(c echo.Context) error {
	t, _, err := h.Catalog.Template(c, httpx.PathID(c))
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeTemplate(t))
}

func (h *Handlers) getAlias(c echo.Context) error {
	t, tag, err := h.Catalog.Template(c, httpx.PathID(c))
	// Programs ask this to learn whether they have to build it, so one that has failed is free.
	if err == nil && (tag != "" || len(t.Tags) == 0) {
		_, err = t.Ready(tag)
	}
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, api.TemplateAlias{TemplateID: t.Name, Public: t.IsOperators()})
}

func (h *Handlers) updateTemplate(c echo.Context) error {
	t, _, err := h.findOwnTemplate(c, httpx.PathID(c))
	if err != nil {
		return err
	}
	var body api.TemplateUpdate
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if body.Public {
		return httpx.Unsupported("public templates; each tenant builds its own")
	}
	return c.JSON(http.StatusOK, api.TemplateNames{Names: []string{t.Name}})
}

// deleteTemplate also takes a snapshot, as in E2B.
func (h *Handlers) deleteTemplate(c echo.Context) error {
	if _, _, err := h.Catalog.Template(c, httpx.PathID(c)); err != nil {
		return h.deleteSnapshot(c)
	}
	t, tag, err := h.findOwnTemplate(c, httpx.PathID(c))
	if err != nil {
		return err
	}
	if tag != "" {
		return httpx.BadRequest("this deletes a template with all its tags; leave the tag out, or remove just that")
	}
	change := &directorypb.TemplateChange{
		Kind: &directorypb.TemplateChange_RemoveCreatedUnixMs{RemoveCreatedUnixMs: t.CreatedUnixMs},
	}
	if err := h.changeTemplate(c, t.Name, change); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (h *Handlers) deleteSnapshot(c echo.Context) error {
	found, err := h.Catalog.Snapshots(c, "template or snapshot", httpx.PathID(c))
	if err != nil {
		return err
	}
	for _, s := range found {
		ref := &schedulerpb.Ref{Tenant: auth.TenantOf(c), Id: s.Id}
		about := router.Subject{Kind: "snapshot", ID: s.Id, Timeout: router.CallTimeout}
		remove := router.Once(failure.NotFound, schedulerpb.SchedulerClient.DeleteSnapshot)
		if _, _, err := calls.About(c, h.Router, about, ref, remove); err != nil {
			return err
		}
	}
	return c.NoContent(http.StatusNoContent)
}

func (h *Handlers) changeTemplate(c echo.Context, name string, change *directorypb.TemplateChange) error {
	auth.AuditOf(c).Target = name
	return h.apply(c.Request().Context(), &directorypb.OwnTemplate{Tenant: auth.TenantOf(c), Name: name}, change)
}
