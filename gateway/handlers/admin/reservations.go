package admin

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/calls"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

func (h *Handlers) describeReservation(r *directorypb.Region) api.Reservation {
	return api.Reservation{
		Region: r.GetName(), Tenants: r.GetTenants(), Leaving: append([]string{}, r.GetLeaving()...),
		Voters: append([]string{}, h.Directory.Current().VotersIn(r.GetName())...),
	}
}

func (h *Handlers) listReservations(c echo.Context) error {
	all := httpx.ListOf(h.Directory.Current().Regions, h.describeReservation)
	return c.JSON(http.StatusOK, slices.DeleteFunc(all, func(r api.Reservation) bool { return len(r.Tenants) == 0 }))
}

func (h *Handlers) reserve(c echo.Context) error {
	var body api.NewReservation
	if err := httpx.ReadJSON(c, &body); err != nil {
		return err
	}
	if len(body.Tenants) == 0 {
		return httpx.BadRequest("tenants must name at least one; to open the region to all, use `skerry region release`")
	}
	region, err := h.findRegion("the path", c.Param("id"))
	if err != nil {
		return err
	}
	directory := h.Directory.Current()
	reserved := &directorypb.Region{Name: region.Name(), Tenants: body.Tenants}
	for _, tenant := range body.Tenants {
		// A misspelt name would send the right tenant away.
		if directory.Tenants[tenant] == nil && !slices.Contains(directory.Regions[region.Name()].GetTenants(), tenant) {
			return httpx.BadRequest(
				"there is no tenant %.80q; `skerry tenants list` shows them, and `skerry tenants set` makes one", tenant)
		}
	}
	after := maps.Clone(directory.Regions)
	after[region.Name()] = reserved
	for _, id := range slices.Sorted(maps.Keys(directory.Tenants)) {
		tenant := directory.Tenants[id]
		if hasNoRegion(tenant, after) && !hasNoRegion(tenant, directory.Regions) {
			return api.Errorf(http.StatusConflict, "tenant %s may use only %s, and would have no region left; "+
				"first change that with `skerry tenants set %[1]s --regions`",
				id, strings.Join(tenant.Regions, ", "))
		}
	}
	if err := h.setReservation(c, reserved); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, h.describeReservation(h.Directory.Current().Regions[region.Name()]))
}

func (h *Handlers) release(c echo.Context) error {
	region, err := h.findRegion("the path", c.Param("id"))
	if err != nil {
		return err
	}
	if err := h.setReservation(c, &directorypb.Region{Name: region.Name()}); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (h *Handlers) setReservation(c echo.Context, region *directorypb.Region) error {
	change := &directorypb.Change{Kind: &directorypb.Change_ReserveRegion{ReserveRegion: region}}
	err := calls.Change(c, h.Directory, change)
	if err == nil {
		calls.CatchUp(c, h.Router, "")
	}
	return err
}

// hasNoRegion reports whether a tenant's own list has only regions that do not serve it.
func hasNoRegion(tenant *directorypb.Tenant, regions map[string]*directorypb.Region) bool {
	return len(tenant.Regions) > 0 && !slices.ContainsFunc(tenant.Regions, func(name string) bool {
		return regions[name] != nil && regions[name].Serves(tenant.Id)
	})
}
