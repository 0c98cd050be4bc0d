package gateway

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/proto/api"
)

var errNoDirectory = api.Errorf(http.StatusServiceUnavailable,
	"this gateway has not reached the federation yet; check that its schedulers are running")

func (g *gateway) healthz(c echo.Context) error {
	if g.directory.Current().Version == 0 {
		return errNoDirectory
	}
	return c.String(http.StatusOK, "ok\n")
}

// readyz goes only by what is this gateway's own. Were it to fail with the federation or the
// regions, all gateways would be withdrawn at once, and with them the sandboxes that still run.
// Where others can tell that case from one gateway's isolation, they may ask about regions too.
func (g *gateway) readyz(c echo.Context) error {
	c.Response().Header().Set("Cache-Control", "no-store")
	wanted, err := strconv.ParseUint(cmp.Or(c.QueryParam("regions"), "0"), 10, 16)
	if err != nil {
		return badRequest("regions must be a number, such as 1")
	}
	select {
	case <-g.draining:
		return api.Errorf(http.StatusServiceUnavailable, "this gateway is stopping; use another")
	default:
	}
	if g.cfg.Certificates != nil {
		if _, err := g.cfg.Certificates.Expiry(); err != nil {
			return api.Errorf(http.StatusServiceUnavailable, "%v; the gateway's log has the cause", err)
		}
	}
	var healthy uint64
	for _, region := range g.regions.All() {
		if region.Healthy() && !g.isReserved(region) {
			healthy++
		}
	}
	if healthy < wanted {
		return api.Errorf(http.StatusServiceUnavailable, "this gateway finds fewer than %d regions healthy; see `skerry status`", wanted)
	}
	return g.healthz(c)
}
