// Package admin serves the routes with which a deployment is run from day to day: keys, tenants,
// the stock templates, status, drains, reservations and a forced failover. A tenant's admin key
// opens a few of them, for that tenant.
package admin

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/clientinfo"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// A Directory has the keys, the tenants and the regions.
type Directory interface {
	Current() *directorypb.Directory
	calls.Federation
}

// An AuditLog returns the latest events of a tenant, or for "" of all.
type AuditLog interface {
	Read(tenant string, limit int) ([]api.AuditEvent, error)
}

// Handlers serves the routes.
type Handlers struct {
	Router    *router.Router
	Directory Directory
	Locator   *clientinfo.Locator
	Audit     AuditLog
}

// Register adds the routes.
func (h *Handlers) Register(e *echo.Echo, guard *auth.Guard) {
	e.GET("/admin/keys", h.listKeys, guard.RequireAdmin)
	e.POST("/admin/keys", h.createKey, guard.RequireAdmin)
	e.DELETE("/admin/keys/:id", h.revokeKey, guard.RequireAdmin)
	e.GET("/admin/tenants", h.listTenants, guard.RequireAdmin)
	e.GET("/admin/usage", h.usage, guard.RequireAdmin)
	e.GET("/admin/audit", h.readAudit, guard.RequireAdmin)

	e.GET("/admin/status", h.status, guard.RequireOperator)
	e.PUT("/admin/tenants/:id", h.putTenant, guard.RequireOperator)
	for _, method := range []string{http.MethodPut, http.MethodDelete} {
		e.Add(method, "/admin/regions/:id/drain", h.drainRegion, guard.RequireOperator)
		e.Add(method, "/admin/nodes/:id/drain", h.drainNode, guard.RequireOperator)
	}
	e.POST("/admin/failover", h.forceFailover, guard.RequireOperator)
	e.GET("/admin/templates", h.listTemplates, guard.RequireOperator)
	e.GET("/admin/templates/:id", h.getTemplate, guard.RequireOperator)
	e.PUT("/admin/templates/:id", h.putTemplate, guard.RequireOperator)
	e.GET("/admin/reservations", h.listReservations, guard.RequireOperator)
	e.PUT("/admin/regions/:id/reservation", h.reserve, guard.RequireOperator)
	e.DELETE("/admin/regions/:id/reservation", h.release, guard.RequireOperator)
}

// findRegion takes a name as the operator wrote it. field is for the error.
func (h *Handlers) findRegion(field, name string) (*router.Region, error) {
	return h.Router.FindRegion("", field, name)
}
