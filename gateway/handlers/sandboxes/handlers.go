// Package sandboxes serves a tenant's routes for the life of a sandbox: create, get, list, pause,
// resume, fork, move and kill.
package sandboxes

import (
	"context"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/catalog"
	"skerry.dev/skerry/gateway/clientinfo"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/names"
	"skerry.dev/skerry/gateway/netpolicy"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
)

// Guests carries a request to a sandbox's daemon, and returns nil once that has answered.
type Guests interface {
	Forward(w http.ResponseWriter, r *http.Request, id string) *api.Error
}

// Images gives each image that a create names an implicit template.
type Images interface {
	// StandIn returns the template that a reference stands for, or "" if it is to a registry's image.
	StandIn(reference string) string
	// Name returns the name of an image's implicit template.
	Name(reference string) (string, error)
	// Await returns a build of that which is ready. If need be, it has the image pulled first, in one of
	// the regions, and started at the size in spec.
	Await(
		ctx context.Context, tenant, reference string, spec *directorypb.MachineSpec, regions []*router.Region,
	) (*directorypb.Build, error)
}

// Handlers serves the routes.
type Handlers struct {
	Router    *router.Router
	Directory func() *directorypb.Directory
	Catalog   *catalog.Catalog
	Names     *names.Registry
	Images    Images
	Network   *netpolicy.Reader
	Locator   *clientinfo.Locator
	Hosts     hostnames.Hosts
	Tokens    auth.Tokens
	Guests    Guests
	Metrics   *Metrics
	// DigestKey is for the digest of a create that has an idempotency key or a name. It must never change.
	DigestKey []byte
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	for _, generation := range []string{"", "/v2"} {
		e.POST(generation+"/sandboxes", h.create, guard.RequireKey)
		e.GET(generation+"/sandboxes", h.list, guard.RequireKey)
		e.POST(generation+"/sandboxes/:id/connect", h.connect, guard.RequireKey)
	}
	e.GET("/sandboxes/:id", h.get, guard.RequireKey)
	e.DELETE("/sandboxes/:id", h.kill, guard.RequireKey)
	e.POST("/sandboxes/:id/timeout", h.setTimeout, guard.RequireKey)
	e.POST("/sandboxes/:id/refreshes", h.refresh, guard.RequireKey)
	e.POST("/sandboxes/:id/pause", h.pause, guard.RequireKey)
	e.POST("/sandboxes/:id/resume", h.resume, guard.RequireKey)
	e.PUT("/sandboxes/:id/paused-retention", h.setRetention, guard.RequireKey)
	e.POST("/sandboxes/:id/fork", h.fork, guard.RequireKey)
	e.POST("/sandboxes/:id/rewind", h.rewind, guard.RequireKey)
	e.POST("/sandboxes/:id/rollback", h.rollback, guard.RequireKey)
	e.GET("/sandboxes/:id/diff", h.diff, guard.RequireKey)
	e.POST("/sandboxes/:id/checkpoint", h.checkpoint, guard.RequireKey)
	e.POST("/sandboxes/:id/migrate", h.migrate, guard.RequireKey)
	e.PUT("/sandboxes/:id/network", h.setNetwork, guard.RequireKey)
	e.GET("/regions", h.listRegions, guard.RequireKey)
}

// isV2 reports whether a request is for the second generation of a route.
func isV2(c echo.Context) bool { return strings.HasPrefix(c.Path(), "/v2/") }

// withTokens describes a sandbox to its owner.
func (h *Handlers) withTokens(r *http.Request, s *schedulerpb.Sandbox) *api.Sandbox {
	d := describe.Sandbox(s)
	d.EnvdAccessToken = h.Tokens.Access(s.Id)
	d.TrafficAccessToken = h.Tokens.Traffic(s.Id)
	if s.Name() != "" {
		d.EnvdAccessToken = auth.WithID(s.Id, d.EnvdAccessToken)
		d.TrafficAccessToken = auth.WithID(s.Id, d.TrafficAccessToken)
	}
	d.Domain = h.Hosts.SandboxDomain(r)
	d.AllowInternetAccess = new(!s.Network.GetEgress().GetOffline())
	d.Network = netpolicy.Describe(s.Network)
	return &d
}

// respond gives a sandbox, with its tokens, to its owner.
func (h *Handlers) respond(c echo.Context, status int, region *router.Region, s *schedulerpb.Sandbox) error {
	c.Response().Header().Set(api.HeaderRegion, region.Name())
	c.Response().Header().Set(api.HeaderRuntime, s.Runtime)
	return c.JSON(status, h.withTokens(c.Request(), s))
}

// showPool tells whether a sandbox was ready ahead of its request.
func showPool(c echo.Context, hit bool) {
	c.Response().Header().Set(api.HeaderPool, api.PoolMiss)
	if hit {
		c.Response().Header().Set(api.HeaderPool, api.PoolHit)
	}
}
