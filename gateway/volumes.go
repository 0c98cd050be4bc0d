package gateway

import "github.com/labstack/echo/v4"

func (g *gateway) routeVolumes(e *echo.Echo) {
	e.POST("/volumes", func(echo.Context) error { return unsupported("volumes") }, g.requireKey)
}
