package sandboxes

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/gateway/describe"
	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
)

// listRegions shows where the caller's sandboxes can be, nearest first.
func (h *Handlers) listRegions(c echo.Context) error {
	from, err := h.Locator.Locate(c.Request())
	if err != nil {
		return err
	}
	list := []api.Region{}
	for _, r := range geo.Rank(from, h.Router.RegionsServing(auth.TenantOf(c))) {
		list = append(list, describe.Region(r, from))
	}
	return c.JSON(http.StatusOK, list)
}
