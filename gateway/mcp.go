package gateway

import "github.com/labstack/echo/v4"

func (g *gateway) routeMCP(e *echo.Echo) {
	e.POST("/mcp", func(echo.Context) error { return unsupported("MCP") }, g.requireKey)
}
