// Package templates serves a tenant's routes for templates, their tags and their builds. A build
// is requested (request.go), given its files (uploads.go), started (start.go, recipe.go), and then
// polled (builds.go) or cancelled (cancel.go). A create that names an image has it built too
// (implicit.go).
package templates

import (
	"context"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/clientinfo"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/directorypb"
)

// A Directory has the templates, and the state of their builds.
type Directory interface {
	Current() *directorypb.Directory
	Templates() *directorypb.TemplateSet
	// Await returns once Current has at least that version.
	Await(ctx context.Context, version uint64) error
	calls.Federation
}

// Handlers serves the routes.
type Handlers struct {
	Router    *router.Router
	Directory Directory
	Catalog   *catalog.Catalog
	Nodes     *nodeclient.Pool
	Locator   *clientinfo.Locator
	Tokens    auth.Tokens
	// UploadOrigin starts the links for uploads. If it is empty, they have the request's origin.
	UploadOrigin string
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.GET("/templates", h.listOwnTemplates, guard.RequireKey)
	e.GET("/v2/templates", h.listOwnTemplates, guard.RequireKey)
	e.GET("/image-templates", h.listOwnTemplates, guard.RequireKey)
	e.GET("/default-templates", h.listDefaultTemplates, guard.RequireKey)
	e.GET("/templates/:id", h.getTemplateWithBuilds, guard.RequireKey)
	e.GET("/v2/templates/:id", h.getTemplateInfo, guard.RequireKey)
	e.PATCH("/v2/templates/:id", h.updateTemplate, guard.RequireKey)
	e.DELETE("/templates/:id", h.deleteTemplate, guard.RequireKey)
	e.GET("/templates/aliases/:id", h.getAlias, guard.RequireKey)

	e.GET("/templates/:id/tags", h.listTags, guard.RequireKey)
	e.POST("/templates/tags", h.assignTags, guard.RequireKey)
	e.DELETE("/templates/tags", h.removeTags, guard.RequireKey)

	e.POST("/v3/templates", h.requestBuild, guard.RequireKey)
	e.GET("/templates/:id/files/:hash", h.getUploadLink, guard.RequireKey)
	e.PUT("/templates/:id/files/:hash", h.uploadFiles)
	e.POST("/v2/templates/:id/builds/:build", h.startBuild, guard.RequireKey)
	e.POST("/templates/:id/cancel", h.cancelBuilds, guard.RequireKey)
	e.GET("/templates/:id/builds", h.listBuilds, guard.RequireKey)
	e.GET("/templates/:id/builds/:build/status", h.getBuildStatus, guard.RequireKey)
}
