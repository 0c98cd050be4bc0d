package gateway

import (
	"errors"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/front"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/telemetry"
)

// Routes lists those of the control plane, as "METHOD PATH".
func Routes() (routes []string) {
	for _, route := range new(gateway).controlPlane().Routes() {
		routes = append(routes, route.Method+" "+route.Path)
	}
	return routes
}

func (g *gateway) controlPlane() *echo.Echo {
	e := echo.New()
	e.HTTPErrorHandler = g.writeError
	e.Use(nameRoute)
	routeContract(e)
	e.GET("/healthz", g.healthz)
	e.GET("/readyz", g.readyz)
	e.GET(discoveryPath, g.discovery)
	e.GET(keysPath, g.workloadKeys)

	for _, generation := range []string{"", "/v2"} {
		e.POST(generation+"/sandboxes", g.create, g.requireKey)
		e.GET(generation+"/sandboxes", g.list, g.requireKey)
		e.POST(generation+"/sandboxes/:id/connect", g.connect, g.requireKey)
	}
	e.GET("/sandboxes/:id", g.get, g.requireKey)
	e.DELETE("/sandboxes/:id", g.kill, g.requireKey)
	e.POST("/sandboxes/:id/timeout", g.setTimeout, g.requireKey)
	e.POST("/sandboxes/:id/refreshes", g.refresh, g.requireKey)
	e.POST("/sandboxes/:id/pause", g.pause, g.requireKey)
	e.POST("/sandboxes/:id/resume", g.resume, g.requireKey)
	e.PUT("/sandboxes/:id/paused-retention", g.setRetention, g.requireKey)
	e.POST("/sandboxes/:id/fork", g.fork, g.requireKey)
	e.POST("/sandboxes/:id/rollback", g.rollback, g.requireKey)
	e.GET("/sandboxes/:id/diff", g.diff, g.requireKey)
	e.POST("/sandboxes/:id/snapshots", g.createSnapshot, g.requireKey)
	e.POST("/sandboxes/:id/checkpoint", g.checkpoint, g.requireKey)
	e.POST("/sandboxes/:id/migrate", g.migrate, g.requireKey)
	e.GET("/sandboxes/:id/events", g.events, g.requireKey)
	e.GET("/snapshots", g.listSnapshots, g.requireKey)
	e.PUT("/sandboxes/:id/network", g.setNetwork, g.requireKey)
	e.GET("/sandboxes/:id/egress", g.egressLog, g.requireKey)
	e.POST("/secrets", g.createSecret, g.requireKey)
	e.GET("/secrets", g.listSecrets, g.requireKey)
	e.GET("/secrets/:id", g.getSecret, g.requireKey)
	e.POST("/secrets/:id", g.updateSecret, g.requireKey)
	e.DELETE("/secrets/:id", g.deleteSecret, g.requireKey)
	e.GET("/regions", g.listRegions, g.requireKey)
	g.routeTemplates(e)
	g.routeObservation(e)
	g.routeVolumes(e)
	g.routeMembers(e)
	g.routeReservations(e)
	g.routeMCP(e)
	g.routeBackups(e)
	g.routeConsole(e)

	e.GET("/admin/keys", g.listKeys, g.requireAdmin)
	e.POST("/admin/keys", g.createKey, g.requireAdmin)
	e.DELETE("/admin/keys/:id", g.revokeKey, g.requireAdmin)
	e.GET("/admin/tenants", g.listTenants, g.requireAdmin)
	e.GET("/admin/usage", g.usage, g.requireAdmin)
	e.GET("/admin/audit", g.readAudit, g.requireAdmin)

	e.GET("/admin/settled", g.settled, g.requireOperator)
	e.GET("/admin/status", g.status, g.requireOperator)
	e.PUT("/admin/tenants/:id", g.putTenant, g.requireOperator)
	for _, method := range []string{http.MethodPut, http.MethodDelete} {
		e.Add(method, "/admin/regions/:id/drain", g.drainRegion, g.requireOperator)
		e.Add(method, "/admin/nodes/:id/drain", g.drainNode, g.requireOperator)
	}
	e.POST("/admin/failover", g.failOver, g.requireOperator)
	e.POST("/admin/faults", g.injectFault, g.requireOperator)
	e.GET("/admin/templates", g.listTemplates, g.requireOperator)
	e.GET("/admin/templates/:id", g.getTemplate, g.requireOperator)
	e.PUT("/admin/templates/:id", g.putTemplate, g.requireOperator)
	return e
}

func (g *gateway) handler() http.Handler {
	e := g.controlPlane()
	// Calls into sandboxes bypass echo, so that nothing buffers them.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refusal := g.hosts.check(r); refusal != nil {
			refusal.Write(w)
		} else if target, ok := targetOf(r); ok {
			nameTarget(r, target)
			g.proxy(w, r, target)
		} else {
			e.ServeHTTP(w, r)
		}
	})
}

// keepAlive leaves out sandboxes' own ports, whose clients and answers are not ours.
func keepAlive(handler http.Handler, interval time.Duration) http.Handler {
	keptAlive := front.KeepAlive(handler, interval)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if target, ok := targetOf(r); ok && !target.isService() {
			handler.ServeHTTP(w, r)
		} else {
			keptAlive.ServeHTTP(w, r)
		}
	})
}

func unsupported(what string) *api.Error {
	return api.Errorf(http.StatusNotImplemented, "this release of Skerry does not support %s", what)
}

// writeError shows an *api.Error to the user, and logs anything else.
func (g *gateway) writeError(err error, c echo.Context) {
	var visible *api.Error
	var routing *echo.HTTPError
	r := c.Request()
	switch {
	case c.Response().Committed:
		return
	case errors.As(err, &visible):
	case errors.As(err, &routing):
		visible = api.Errorf(routing.Code, "there is no route %s %.100q", r.Method, r.URL.Path)
	case r.Context().Err() != nil:
		panic(http.ErrAbortHandler) // the client has left
	default:
		g.cfg.Logger.Error("request failed", "request_id", telemetry.RequestID(r.Context()), "method", r.Method, "route", c.Path(), "error", err)
		visible = api.Errorf(http.StatusInternalServerError, "internal error; the gateway's log has the cause, under request %s", telemetry.RequestID(r.Context()))
	}
	visible.Write(c.Response())
}
