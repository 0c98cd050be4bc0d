package sandboxes

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/telemetry"
)

// Outcomes of a create.
const (
	created     = "created"
	refused     = "refused"     // for a reason of the client's: its request, or its quota
	unavailable = "unavailable" // no region could take it
	abandoned   = "abandoned"   // the client left
)

// Metrics counts creates.
type Metrics struct {
	creates       *prometheus.CounterVec
	createSeconds *prometheus.HistogramVec
	failovers     *prometheus.CounterVec
}

// NewMetrics registers the metrics of the creates that go through a router.
func NewMetrics(out telemetry.Outputs, r *router.Router) *Metrics {
	m := &Metrics{
		creates: out.Counters("skerry_creates_total",
			"Creates that have ended. Only those that succeed have a region and a pool.", "outcome", "region", "pool"),
		createSeconds: out.Timers("skerry_create_seconds",
			"Time that successful creates took at the gateway.", "region", "pool"),
		failovers: out.Counters("skerry_create_failovers_total",
			"Creates that were meant for this region, and went to another.", "region"),
	}
	// A rate misses what a counter starts with, so these start at zero.
	for _, outcome := range []string{refused, unavailable, abandoned} {
		m.creates.WithLabelValues(outcome, "", "")
	}
	out.OnScrape(func(s telemetry.Scrape) {
		for _, region := range r.Regions() {
			m.failovers.WithLabelValues(region.Name())
			for _, pool := range []string{api.PoolHit, api.PoolMiss} {
				m.creates.WithLabelValues(created, region.Name(), pool)
			}
		}
		s.Gauge("skerry_creates_in_flight", "Creates that are under way.", float64(r.CreatesInFlight()))
	})
	return m
}

func (m *Metrics) countCreated(ctx context.Context, made router.Created, began time.Time) {
	region := made.Region.Name()
	pool := api.PoolMiss
	if made.Reply.FromPool {
		pool = api.PoolHit
	}
	m.creates.WithLabelValues(created, region, pool).Inc()
	m.createSeconds.WithLabelValues(region, pool).Observe(time.Since(began).Seconds())
	telemetry.Note(ctx, "sandbox", made.Reply.Sandbox.Id)
	telemetry.Note(ctx, "region", region)
	telemetry.Note(ctx, "node", made.Reply.Route.GetNode())
	telemetry.Note(ctx, "pool", pool)
	if made.FirstChoice != made.Region {
		m.failovers.WithLabelValues(made.FirstChoice.Name()).Inc()
		telemetry.Note(ctx, "passed_over", made.FirstChoice.Name())
	}
}

func (m *Metrics) countFailure(ctx context.Context, err error) {
	refusal, isRefusal := errors.AsType[*api.Error](err)
	outcome := refused
	switch {
	case ctx.Err() != nil:
		outcome = abandoned
	case router.IsNoRoom(err), !isRefusal, refusal.Code == http.StatusServiceUnavailable:
		outcome = unavailable
	}
	m.creates.WithLabelValues(outcome, "", "").Inc()
}
