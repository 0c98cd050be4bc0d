package gateway

import (
	"math"
	"net"
	"net/http"
	"net/netip"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/regions"
)

// A locator says where a request comes from.
type locator struct {
	database             *geo.Database // nil if there is none
	fallback             geo.Point
	forwardedFor, realIP echo.IPExtractor
}

func newLocator(cfg Config) (_ *locator, err error) {
	// echo's defaults trust every private address, which could be a sandbox's.
	trust := []echo.TrustOption{echo.TrustLoopback(false), echo.TrustLinkLocal(false), echo.TrustPrivateNet(false)}
	for _, prefix := range cfg.TrustedProxies {
		trust = append(trust, echo.TrustIPRange(&net.IPNet{
			IP: prefix.Masked().Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen()),
		}))
	}
	l := &locator{
		fallback:     cfg.Position,
		forwardedFor: echo.ExtractIPFromXFFHeader(trust...),
		realIP:       echo.ExtractIPFromRealIPHeader(trust...),
	}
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
	if addr, err := netip.ParseAddr(l.clientIP(r)); err == nil {
		if point, ok := l.database.Locate(addr); ok {
			return point, nil
		}
	}
	return l.fallback, nil
}

func (l *locator) clientIP(r *http.Request) string {
	if r.Header.Get(echo.HeaderXForwardedFor) == "" {
		return l.realIP(r)
	}
	return l.forwardedFor(r)
}

func describeRegion(r *regions.Region, from geo.Point) api.Region {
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
