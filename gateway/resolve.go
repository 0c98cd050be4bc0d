package gateway

import (
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
)

// resolveName replaces a sandbox's name in a request's path by its ID, so that every route takes
// both, and no handler has to know of names.
func (s *Server) resolveName(c echo.Context) error {
	if !strings.Contains(c.Path(), "/sandboxes/:id") {
		return nil
	}
	tenant := auth.TenantOf(c)
	if tenant == "" { // the operator, in the console
		tenant = c.QueryParam("tenant")
	}
	ctx := c.Request().Context()
	id, err := s.names.Resolve(ctx, tenant, c.Param("id"))
	if err != nil || id == c.Param("id") {
		return err
	}
	values := slices.Clone(c.ParamValues())
	values[slices.Index(c.ParamNames(), "id")] = id
	c.SetParamValues(values...)
	noteSandbox(ctx, id)
	return nil
}
