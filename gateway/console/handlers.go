// Package console serves the web console: its page, and the routes that only the page calls.
package console

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// A Directory has the tenants and their keys.
type Directory interface {
	Current() *directorypb.Directory
	// SettingsChanged returns a channel that is closed at the next change of those.
	SettingsChanged() <-chan struct{}
}

// History serves the parts of a sandbox's page that the API has too.
type History interface {
	Metrics(echo.Context) error
	Logs(echo.Context) error
	Events(echo.Context) error
	Egress(echo.Context) error
	Timeline(echo.Context) error
	Step(echo.Context) error
	StepDiff(echo.Context) error
}

// A Starter starts sandboxes for a request's tenant.
type Starter interface {
	// Fork makes copies of the sandbox in the request's path.
	Fork(echo.Context, api.Fork) ([]api.Forked, error)
	// CreateFilled keeps a new sandbox only if fill succeeds, and returns its ID.
	CreateFilled(c echo.Context, body api.NewSandbox, fill func(id string) error) (string, error)
}

// Handlers serves the routes.
type Handlers struct {
	Router    *router.Router
	Directory Directory
	Tokens    auth.Tokens
	Audit     auth.AuditLog
	ClientIP  func(*http.Request) string
	// Self returns a transport to this gateway's own routes, whose requests come from where client did.
	Self   func(client *http.Request) http.RoundTripper
	Logger *slog.Logger

	views     views
	nodes     knownNodes
	terminals terminals
}

// Register adds the routes, and middleware that times the API's creates.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard, history History, starter Starter) {
	e.Use(h.timeCreates)
	for _, path := range []string{"/console", "/console/"} {
		e.GET(path, func(c echo.Context) error {
			servePage(c.Response())
			return nil
		})
	}
	e.GET("/console/static/:file", func(c echo.Context) error {
		if !serveFile(c.Response(), c.Request(), c.Param("file")) {
			return echo.ErrNotFound
		}
		return nil
	})

	viewer := requireViewer(guard)
	e.GET("/console/api/overview", h.overview, viewer)
	e.GET("/console/api/trends", h.trends, viewer)
	e.GET("/console/api/sandboxes", h.searchSandboxes, viewer)
	const sandbox = "/console/api/sandboxes/:id"
	e.GET(sandbox, h.showSandbox, viewer, auth.AsOwner)
	e.GET(sandbox+"/metrics", history.Metrics, viewer, auth.AsOwner)
	e.GET(sandbox+"/egress", history.Egress, viewer, auth.AsOwner)
	e.GET(sandbox+"/events", history.Events, viewer, auth.AsOwner)
	e.GET(sandbox+"/logs", history.Logs, viewer, auth.AsOwner)
	e.GET(sandbox+"/timeline", history.Timeline, viewer, auth.AsOwner)
	e.GET(sandbox+"/timeline/:step", history.Step, viewer, auth.AsOwner)
	e.GET(sandbox+"/timeline/:step/diff", history.StepDiff, viewer, auth.AsOwner)
	e.POST(sandbox+"/fork", forkFromStep(starter), viewer, auth.AsOwner)
	e.POST("/console/api/isolates", h.importIsolate(starter), viewer, auth.AsOwner)
	e.POST(sandbox+"/export", h.exportIsolate, viewer, auth.AsOwner)
	e.GET(sandbox+"/terminal", h.terminal, acceptKeyAsProtocol, viewer, auth.AsOwner)
}

// Run samples the regions until ctx ends, and then hangs up the terminals.
func (h *Handlers) Run(ctx context.Context) {
	h.sampleRegions(ctx)
	h.terminals.closeAll()
}

// requireViewer lets in the operator, and any of a tenant's keys.
func requireViewer(guard *auth.Guard) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		asOperator := guard.RequireOperator(next)
		asTenant := guard.RequireKey(next)
		return func(c echo.Context) error {
			isolate(c.Response().Header())
			if guard.IsOperator(c.Request()) {
				return asOperator(c)
			}
			return asTenant(c)
		}
	}
}
