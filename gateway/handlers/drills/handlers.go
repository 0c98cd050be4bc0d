// Package drills serves the operator's routes for drills: injecting a fault that undoes itself,
// and keeping the reports.
package drills

import (
	"log/slog"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/fault"
)

// A Directory has the reports, so every gateway has them, also while it is cut off.
type Directory interface {
	Current() *directorypb.Directory
	calls.Federation
}

// Handlers serves the routes.
type Handlers struct {
	Router    *router.Router
	Directory Directory
	// Name is this gateway's.
	Name string
	// DevDir, if not empty, is that of the `skerry dev` which drills can ask for real faults.
	DevDir string
	Logger *slog.Logger

	fault fault.Switch
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.POST("/admin/faults", h.injectFault, guard.RequireOperator)
	e.GET("/admin/drills", h.listDrills, guard.RequireOperator)
	e.POST("/admin/drills", h.addDrill, guard.RequireOperator)
	e.GET("/admin/drills/:id", h.getDrill, guard.RequireOperator)
}
