// Package history serves what a sandbox has done and gone through: its metrics and logs, which
// its node remembers, the hosts that it has contacted, its moves and failovers, and its timeline.
package history

import (
	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/names"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
)

// Handlers serves the routes. The exported ones also serve the console.
type Handlers struct {
	Router *router.Router
	Names  *names.Registry
	Nodes  *nodeclient.Pool
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.GET("/sandboxes/metrics", h.latestMetrics, guard.RequireKey)
	e.GET("/sandboxes/:id/metrics", h.Metrics, guard.RequireKey)
	e.GET("/sandboxes/:id/logs", h.logsV1, guard.RequireKey)
	e.GET("/v2/sandboxes/:id/logs", h.Logs, guard.RequireKey)
	e.GET("/sandboxes/:id/events", h.Events, guard.RequireKey)
	e.GET("/sandboxes/:id/egress", h.Egress, guard.RequireKey)
	e.GET("/sandboxes/:id/timeline", h.Timeline, guard.RequireKey)
	e.DELETE("/sandboxes/:id/timeline", h.deleteTimeline, guard.RequireKey)
	e.GET("/sandboxes/:id/timeline/:step", h.Step, guard.RequireKey)
	e.GET("/sandboxes/:id/timeline/:step/diff", h.StepDiff, guard.RequireKey)
}
