package admin

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

func describeTemplate(t *directorypb.Template) api.Template {
	return api.Template{
		ID: t.Id, CPUCount: t.Spec.Cpus, MemoryMB: t.Spec.MemoryMb, DiskSizeMB: t.Spec.DiskMb,
		PreloadInterpreter: t.Spec.PreloadInterpreter, ExtraImage: t.Spec.ExtraImage, PoolSize: t.PoolSize,
		Isolate: t.Spec.Isolate,
	}
}

func (h *Handlers) listTemplates(c echo.Context) error {
	return c.JSON(http.StatusOK, httpx.ListOf(h.Directory.Current().Templates, describeTemplate))
}

func (h *Handlers) getTemplate(c echo.Context) error {
	template := cmp.Or(h.Directory.Current().Templates[c.Param("id")], directorypb.ExtraTemplates()[c.Param("id")])
	if template == nil {
		return api.Errorf(http.StatusNotFound, "template %.80q was not found; `skerry templates list` shows them",
			c.Param("id"))
	}
	return c.JSON(http.StatusOK, describeTemplate(template))
}

func (h *Handlers) putTemplate(c echo.Context) error {
	var body api.Template
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if body.ExtraImage != "" && !slices.Contains(directorypb.ExtraImages, body.ExtraImage) {
		return httpx.BadRequest("extraImage must be one of %s", strings.Join(directorypb.ExtraImages, ", "))
	}
	template := &directorypb.Template{Id: c.Param("id"), PoolSize: body.PoolSize, Spec: &directorypb.MachineSpec{
		Cpus: body.CPUCount, MemoryMb: body.MemoryMB, DiskMb: body.DiskSizeMB, PreloadInterpreter: body.PreloadInterpreter,
		ExtraImage: body.ExtraImage, Isolate: body.Isolate,
	}}
	change := &directorypb.Change{Kind: &directorypb.Change_PutTemplate{PutTemplate: template}}
	if err := calls.Change(c, h.Directory, change); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, describeTemplate(template))
}
