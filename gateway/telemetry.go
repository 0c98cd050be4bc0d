package gateway

import (
	"context"
	"log/slog"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/region/telemetry"
)

// measure adds the gateway's gauges to a scrape.
func (s *Server) measure(scrape telemetry.Scrape) {
	for _, region := range s.router.Regions() {
		measureRegion(scrape, region)
	}
	s.directory.Measure(scrape)
	if s.cfg.Certificates != nil {
		var expiry float64
		if ends, err := s.cfg.Certificates.Expiry(); err == nil {
			expiry = float64(ends.Unix())
		}
		scrape.Gauge("skerry_public_certificate_expiry_timestamp_seconds",
			"When the first of the certificates that clients see runs out, or 0 while one is missing.", expiry)
	}
}

func measureRegion(s telemetry.Scrape, region *router.Region) {
	s.Flag("skerry_region_healthy", "Whether this gateway sends creates to the region.",
		region.Healthy(), "region", region.Name())
	for _, scheduler := range region.Probes() {
		s.Flag("skerry_scheduler_reachable", "Whether a scheduler answers this gateway.",
			scheduler.Status != nil, "region", region.Name(), "scheduler", scheduler.Name)
	}
}

// observe gives every request an ID, and accounts for it.
func observe(next http.Handler, requests *telemetry.Requests, clientOf func(*http.Request) string) http.Handler {
	noted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		telemetry.Note(r.Context(), "client", clientOf(r))
		next.ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := telemetry.OriginIn(r.Header)
		kind := telemetry.KindAPI
		if !api.IsRequestID(origin.RequestID) {
			origin.RequestID = ids.Random()
		}
		if isProbe(r.URL.Path) {
			kind = telemetry.KindProbe
		}
		requests.Serve(w, r, kind, telemetry.OtherRoute, origin, noted, routineLevel)
	})
}

// routineLevel keeps polls, and the traffic of sandboxes' own servers, out of the usual log.
func routineLevel(x *telemetry.Exchange) slog.Level {
	isPoll := x.Route == "GET /health" || x.Route == "GET /admin/status" || strings.HasPrefix(x.Route, "GET /console")
	if isPoll || x.Kind == telemetry.KindProbe || x.Kind == telemetry.KindPort {
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

// nameRoute is the control plane's first middleware.
func nameRoute(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r := c.Request()
		kind := telemetry.KindAPI
		if isProbe(c.Path()) {
			kind = telemetry.KindProbe
		}
		if c.Path() != "" {
			telemetry.SetRoute(r, kind, telemetry.RouteOf(r, c.Path()))
		}
		if strings.HasPrefix(strings.TrimPrefix(c.Path(), "/v2"), "/sandboxes/:id") {
			noteSandbox(r.Context(), c.Param("id"))
		}
		return next(c)
	}
}

// nameTarget is nameRoute, for a call into a sandbox.
func nameTarget(r *http.Request, t hostnames.Target) {
	noteSandbox(r.Context(), t.ID)
	if t.IsService() {
		telemetry.SetRoute(r, telemetry.KindSandbox, telemetry.ServiceRouteOf(r))
	} else {
		telemetry.SetRoute(r, telemetry.KindPort, "port")
	}
}

// noteSandbox checks the ID, since a client may put anything there.
func noteSandbox(ctx context.Context, id string) {
	if ids.IsSandbox(id) {
		telemetry.Note(ctx, "sandbox", id)
	}
}
