package gateway

import "github.com/labstack/echo/v4"

func (g *gateway) routeObservation(e *echo.Echo) {
	// To these, an SDK would take 404 to mean that the sandbox is gone.
	for _, route := range []string{"metrics", "logs"} {
		e.GET("/sandboxes/:id/"+route, func(echo.Context) error { return unsupported("the " + route + " route") }, g.requireKey)
	}
}
