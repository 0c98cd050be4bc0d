package gateway

import (
	"math"
	"net/http"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/regionclient"
)

// A locator says where a request comes from.
type locator struct {
	database *geo.Database // nil if there is none
	fallback geo.Point
	proxies  trustedProxies
}

func newLocator(cfg Config) (_ *locator, err error) {
	l := &locator{fallback: cfg.Position, proxies: cfg.TrustedProxies}
	if cfg.GeoIP != "" {
		l.database, err = geo.OpenDatabase(cfg.GeoIP)
	}
	return l, err
}

func (l *locator) locate(r *http.Request) (geo.Point, error) {
	if text := r.Header.Get(api.HeaderLocation); text != "" {
		point, err := geo.ParsePoint(text)
		if err != nil {
			return point, api.Errorf(http.StatusBadRequest, "%s: %v", api.HeaderLocation, err)
		}
		return point, nil
	}
	if l.database == nil {
		return l.fallback, nil
	}
	if addr := l.proxies.clientOf(r); addr.IsValid() {
		if point, ok := l.database.Locate(addr); ok {
			return point, nil
		}
	}
	return l.fallback, nil
}

func (l *locator) clientIP(r *http.Request) string {
	if addr := l.proxies.clientOf(r); addr.IsValid() {
		return addr.String()
	}
	return ""
}

func describeRegion(r *regionclient.Region, from geo.Point) api.Region {
	distance := math.Round(from.DistanceKm(r.Position())*10) / 10
	return api.Region{Name: r.Name(), Healthy: r.Healthy(), DistanceKm: distance, Leader: r.Leader()}
}

func (g *gateway) listRegions(c echo.Context) error {
	from, err := g.locator.locate(c.Request())
	if err != nil {
		return err
	}
	list := []api.Region{}
	for _, r := range geo.Rank(from, g.regionsServing(tenantOf(c))) {
		list = append(list, describeRegion(r, from))
	}
	return c.JSON(http.StatusOK, list)
}
