package gateway

import (
	"context"
	"sync"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/console"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
)

// consoleState is what the console's routes share. Its zero value is ready.
type consoleState struct {
	views     views
	terminals terminals
}

func (g *gateway) routeConsole(e *echo.Echo) {
	e.Use(g.timeCreates)
	for _, path := range []string{"/console", "/console/"} {
		e.GET(path, func(c echo.Context) error {
			console.ServePage(c.Response())
			return nil
		})
	}
	e.GET("/console/static/:file", func(c echo.Context) error {
		if !console.ServeFile(c.Response(), c.Request(), c.Param("file")) {
			return echo.ErrNotFound
		}
		return nil
	})

	e.GET("/console/api/overview", g.overview, g.requireViewer)
	e.GET("/console/api/trends", g.trends, g.requireViewer)
	e.GET("/console/api/sandboxes", g.searchSandboxes, g.requireViewer)
	const sandbox = "/console/api/sandboxes/:id"
	e.GET(sandbox, g.showSandbox, g.requireViewer, asOwner)
	e.GET(sandbox+"/metrics", g.metrics, g.requireViewer, asOwner)
	e.GET(sandbox+"/egress", g.egressLog, g.requireViewer, asOwner)
	e.GET(sandbox+"/events", g.events, g.requireViewer, asOwner)
	e.GET(sandbox+"/logs", g.logs, g.requireViewer, asOwner)
	e.GET(sandbox+"/terminal", g.terminal, acceptKeyAsProtocol, g.requireViewer, asOwner)

	e.GET("/admin/drills", g.listDrills, g.requireOperator)
	e.POST("/admin/drills", g.addDrill, g.requireOperator)
	e.GET("/admin/drills/:id", g.getDrill, g.requireOperator)
}

// startConsole samples the regions until ctx ends or stop is called, and then hangs up
// the terminals. stop waits for that.
func (g *gateway) startConsole(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		g.sampleRegions(ctx)
		g.console.terminals.closeAll()
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// requireViewer lets in the operator, and any of a tenant's keys.
func (g *gateway) requireViewer(next echo.HandlerFunc) echo.HandlerFunc {
	asOperator, asTenant := g.requireOperator(next), g.requireKey(next)
	return func(c echo.Context) error {
		console.Isolate(c.Response().Header())
		if g.cfg.Credentials.IsAdminKey(c.Request().Header.Get(api.HeaderAPIKey)) {
			return asOperator(c)
		}
		return asTenant(c)
	}
}

// asOwner lets the operator stand in for the tenant that a request names. The audit log
// then has both, so the tenant can read what was done.
func asOwner(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) (err error) {
		who := callerOf(c)
		who.tenant, err = tenantInView(c, c.QueryParam("tenant"))
		if err != nil {
			return err
		}
		if err := ids.CheckName("tenant", who.tenant); err != nil {
			return badRequest("name the sandbox's owner in the query parameter tenant: %v", err)
		}
		c.Set(callerKey, who)
		return next(c)
	}
}
