package gateway

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

func (g *gateway) routeReservations(e *echo.Echo) {
	e.GET("/admin/reservations", g.listReservations, g.requireOperator)
	e.PUT("/admin/regions/:id/reservation", g.reserve, g.requireOperator)
	e.DELETE("/admin/regions/:id/reservation", g.release, g.requireOperator)
}

func (g *gateway) describeReservation(r *directorypb.Region) api.Reservation {
	return api.Reservation{
		Region: r.GetName(), Tenants: r.GetTenants(), Leaving: append([]string{}, r.GetLeaving()...),
		Voters: append([]string{}, g.directory.Current().VotersIn(r.GetName())...),
	}
}

func (g *gateway) listReservations(c echo.Context) error {
	all := listOf(g.directory.Current().Regions, g.describeReservation)
	return c.JSON(http.StatusOK, slices.DeleteFunc(all, func(r api.Reservation) bool { return len(r.Tenants) == 0 }))
}

func (g *gateway) reserve(c echo.Context) error {
	var body api.NewReservation
	if err := readJSON(c, &body); err != nil {
		return err
	}
	if len(body.Tenants) == 0 {
		return badRequest("tenants must name at least one; to open the region to all, use `skerry region release`")
	}
	region, err := g.findRegion("the path", c.Param("id"))
	if err != nil {
		return err
	}
	directory, reserved := g.directory.Current(), &directorypb.Region{Name: region.Name(), Tenants: body.Tenants}
	for _, tenant := range body.Tenants {
		// A slip of the pen would send the right tenant away.
		if directory.Tenants[tenant] == nil && !slices.Contains(directory.Regions[region.Name()].GetTenants(), tenant) {
			return badRequest("there is no tenant %.80q; `skerry tenants list` shows them, and `skerry tenants set` makes one", tenant)
		}
	}
	after := maps.Clone(directory.Regions)
	after[region.Name()] = reserved
	for _, id := range slices.Sorted(maps.Keys(directory.Tenants)) {
		if tenant := directory.Tenants[id]; isStranded(tenant, after) && !isStranded(tenant, directory.Regions) {
			return api.Errorf(http.StatusConflict, "tenant %s may use only %s, and would have no region left; first change that with `skerry tenants set %[1]s --regions`",
				id, strings.Join(tenant.Regions, ", "))
		}
	}
	if err := g.setReservation(c, reserved); err != nil {
		return err
	}
	return c.JSON(http.StatusOK, g.describeReservation(g.directory.Current().Regions[region.Name()]))
}

func (g *gateway) release(c echo.Context) error {
	region, err := g.findRegion("the path", c.Param("id"))
	if err != nil {
		return err
	}
	if err := g.setReservation(c, &directorypb.Region{Name: region.Name()}); err != nil {
		return err
	}
	return c.NoContent(http.StatusNoContent)
}

func (g *gateway) setReservation(c echo.Context, region *directorypb.Region) error {
	err := g.change(c, &directorypb.Change{Kind: &directorypb.Change_ReserveRegion{ReserveRegion: region}})
	if err == nil {
		g.spread(c, "")
	}
	return err
}

// isStranded reports whether a tenant's own list has only regions that do not serve it.
func isStranded(tenant *directorypb.Tenant, regions map[string]*directorypb.Region) bool {
	return len(tenant.Regions) > 0 && !slices.ContainsFunc(tenant.Regions, func(name string) bool {
		return regions[name] != nil && regions[name].Serves(tenant.Id)
	})
}
