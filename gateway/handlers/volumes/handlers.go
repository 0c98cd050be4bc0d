// Package volumes serves a tenant's routes for volumes. Their records are in the regions, and
// their content is streamed to and from the node that is each one's home.
package volumes

import (
	"net/http"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/clientinfo"
	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/volumepb"
)

const maxHomes = 100_000

// Config is what the Handlers need.
type Config struct {
	Router    *router.Router
	Directory func() *directorypb.Directory
	Catalog   *catalog.Catalog
	Nodes     *nodeclient.Pool
	Locator   *clientinfo.Locator
	Hosts     hostnames.Hosts
	Tokens    auth.Tokens
	// NewID makes an ID that names a region.
	NewID func(region string) string
}

// Handlers serves the routes.
type Handlers struct {
	Config
	// homes has the volumes whose content has lately been used, by ID. A stale one does no
	// harm, since a node says so when it is no longer the home.
	homes *lru.Cache[string, *volumepb.Volume]
}

// New returns the Handlers.
func New(cfg Config) *Handlers {
	homes, _ := lru.New[string, *volumepb.Volume](maxHomes) // it fails only for a size below one
	return &Handlers{Config: cfg, homes: homes}
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.POST("/volumes", h.createVolume, guard.RequireKey)
	e.GET("/volumes", h.listVolumes, guard.RequireKey)
	e.GET("/volumes/:id", h.getVolume, guard.RequireKey)
	e.DELETE("/volumes/:id", h.deleteVolume, guard.RequireKey)
	for kind, methods := range map[string][]string{
		"dir":  {http.MethodGet, http.MethodPost},
		"file": {http.MethodGet, http.MethodPut},
		"path": {http.MethodGet, http.MethodPatch, http.MethodDelete},
	} {
		e.Match(methods, "/volumecontent/:id/"+kind, h.volumeContent, guard.RequireVolumeToken)
	}
}
