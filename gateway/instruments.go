package gateway

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/region/telemetry"
)

// Outcomes of a create.
const (
	created     = "created"
	refused     = "refused"     // for a reason of the client's: its request, or its quota
	unavailable = "unavailable" // no region could take it
	abandoned   = "abandoned"   // the client left
)

type instruments struct {
	requests      *telemetry.Requests
	creates       *prometheus.CounterVec
	createSeconds *prometheus.HistogramVec
	failovers     *prometheus.CounterVec
}

// instrument is called once the gateway has its directory and its regions.
func (g *gateway) instrument(out telemetry.Outputs) *instruments {
	in := &instruments{
		requests:      telemetry.NewRequests(out, g.cfg.Logger),
		creates:       out.Counters("skerry_creates_total", "Creates that have ended. Only those that succeed have a region and a pool.", "outcome", "region", "pool"),
		createSeconds: out.Timers("skerry_create_seconds", "Time that successful creates took at the gateway.", "region", "pool"),
		failovers:     out.Counters("skerry_create_failovers_total", "Creates that were meant for this region, and went to another.", "region"),
	}
	// A rate misses what a counter starts with, so these start at zero.
	for _, outcome := range []string{refused, unavailable, abandoned} {
		in.creates.WithLabelValues(outcome, "", "")
	}
	out.OnScrape(func(s telemetry.Scrape) {
		for _, region := range g.regions.All() {
			in.failovers.WithLabelValues(region.Name())
			for _, pool := range []string{api.PoolHit, api.PoolMiss} {
				in.creates.WithLabelValues(created, region.Name(), pool)
			}
			measureRegion(s, region)
		}
		g.directory.Measure(s)
		if g.cfg.Certificates != nil {
			var expiry float64
			if ends, err := g.cfg.Certificates.Expiry(); err == nil {
				expiry = float64(ends.Unix())
			}
			s.Gauge("skerry_public_certificate_expiry_timestamp_seconds", "When the first of the certificates that clients see runs out, or 0 while one is missing.", expiry)
		}
		s.Gauge("skerry_creates_in_flight", "Creates that are under way.", float64(len(g.creates)))
	})
	return in
}

func measureRegion(s telemetry.Scrape, region *regionclient.Region) {
	s.Flag("skerry_region_healthy", "Whether this gateway sends creates to the region.", region.Healthy(), "region", region.Name())
	for _, scheduler := range region.Probes() {
		s.Flag("skerry_scheduler_reachable", "Whether a scheduler answers this gateway.", scheduler.Status != nil, "region", region.Name(), "scheduler", scheduler.Name)
	}
}

// observe gives every request an ID, and accounts for it.
func (in *instruments) observe(next http.Handler, clientOf func(*http.Request) string) http.Handler {
	noted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		telemetry.Note(r.Context(), "client", clientOf(r))
		next.ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin, kind := telemetry.OriginIn(r.Header), telemetry.KindAPI
		if !api.IsRequestID(origin.RequestID) {
			origin.RequestID = ids.Random()
		}
		if isProbe(r.URL.Path) {
			kind = telemetry.KindProbe
		}
		in.requests.Serve(w, r, kind, telemetry.OtherRoute, origin, noted, routineLevel)
	})
}

func isProbe(path string) bool { return path == "/healthz" || path == "/readyz" }

// routineLevel keeps polls, and the traffic of sandboxes' own servers, out of the usual log.
func routineLevel(x *telemetry.Exchange) slog.Level {
	if x.Kind == telemetry.KindProbe || x.Kind == telemetry.KindPort ||
		x.Route == "GET /health" || x.Route == "GET /admin/status" || strings.HasPrefix(x.Route, "GET /console") {
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

// nameRoute is the control plane's first middleware.
func nameRoute(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		r, kind := c.Request(), telemetry.KindAPI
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
func nameTarget(r *http.Request, t target) {
	noteSandbox(r.Context(), t.id)
	if t.isService() {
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

// A nodeTransport tells a node whose request it has, and notes where that went.
type nodeTransport struct {
	telemetry.Pool
	region, node string
}

func (t nodeTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path != nodepb.PingPath {
		telemetry.Note(r.Context(), "region", t.region)
		telemetry.Note(r.Context(), "node", t.node)
		telemetry.Stamp(r)
	}
	return t.Pool.RoundTrip(r)
}

// A createTally is what one create has come to.
type createTally struct {
	began time.Time
	// These are nil unless it has succeeded. nearest is the region that it was meant for.
	nearest, region *regionclient.Region
	reply           *schedulerpb.CreateResponse
	// noRoom says that it was refused for want of a region, or of room at this gateway.
	noRoom bool
}

func (in *instruments) countCreate(ctx context.Context, t *createTally, err error) {
	refusal, _ := errors.AsType[*api.Error](err)
	switch {
	case t.region != nil:
		pool := api.PoolMiss
		if t.reply.FromPool {
			pool = api.PoolHit
		}
		telemetry.Note(ctx, "sandbox", t.reply.Sandbox.Id)
		in.creates.WithLabelValues(created, t.region.Name(), pool).Inc()
		in.createSeconds.WithLabelValues(t.region.Name(), pool).Observe(time.Since(t.began).Seconds())
		telemetry.Note(ctx, "region", t.region.Name())
		telemetry.Note(ctx, "node", t.reply.Route.GetNode())
		telemetry.Note(ctx, "pool", pool)
		if t.nearest != t.region {
			in.failovers.WithLabelValues(t.nearest.Name()).Inc()
			telemetry.Note(ctx, "passed_over", t.nearest.Name())
		}
	case ctx.Err() != nil:
		in.creates.WithLabelValues(abandoned, "", "").Inc()
	case t.noRoom || refusal == nil || refusal.Code == http.StatusServiceUnavailable:
		in.creates.WithLabelValues(unavailable, "", "").Inc()
	default:
		in.creates.WithLabelValues(refused, "", "").Inc()
	}
}
