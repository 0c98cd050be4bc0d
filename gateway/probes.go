package gateway

import (
	"cmp"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/certs"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
)

// probes answers the health checks of load balancers and orchestrators.
type probes struct {
	router       *router.Router
	directory    func() *directorypb.Directory
	certificates certs.Source    // nil without TLS
	draining     <-chan struct{} // closed once the gateway is stopping
}

func (p *probes) register(e *echo.Echo) {
	e.GET("/healthz", p.healthz)
	e.GET("/readyz", p.readyz)
}

func isProbe(path string) bool { return path == "/healthz" || path == "/readyz" }

func (p *probes) healthz(c echo.Context) error {
	if p.directory().Version == 0 {
		return httpx.ErrNoDirectory
	}
	return c.String(http.StatusOK, "ok\n")
}

// readyz goes only by what is this gateway's own. Were it to fail with the federation or the
// regions, all gateways would be withdrawn at once, and with them the sandboxes that still run.
// Where others can tell that case from one gateway's isolation, they may ask about regions too.
func (p *probes) readyz(c echo.Context) error {
	c.Response().Header().Set("Cache-Control", "no-store")
	wanted, err := strconv.ParseUint(cmp.Or(c.QueryParam("regions"), "0"), 10, 16)
	if err != nil {
		return httpx.BadRequest("regions must be a number, such as 1")
	}
	select {
	case <-p.draining:
		return api.Errorf(http.StatusServiceUnavailable, "this gateway is stopping; use another")
	default:
	}
	if p.certificates != nil {
		if _, err := p.certificates.Expiry(); err != nil {
			return api.Errorf(http.StatusServiceUnavailable, "%v; the gateway's log has the cause", err)
		}
	}
	var healthy uint64
	for _, region := range p.router.Regions() {
		if region.Healthy() && !p.router.IsReserved(region) {
			healthy++
		}
	}
	if healthy < wanted {
		return api.Errorf(http.StatusServiceUnavailable,
			"this gateway finds fewer than %d regions healthy; see `skerry status`", wanted)
	}
	return p.healthz(c)
}
