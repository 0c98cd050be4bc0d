package egress

import (
	"sync/atomic"

	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/region/telemetry"
)

// counters count what the sandboxes' logs have, without saying whose it was.
type counters struct{ allowed, failed, byPolicy, byOperator, overLimit atomic.Uint64 }

func (c *counters) count(v policy.Verdict, problem error) {
	switch {
	case v.Allowed && problem == nil:
		c.allowed.Add(1)
	case v.Allowed:
		c.failed.Add(1)
	case v == tooBusy:
		c.overLimit.Add(1)
	case v.Operators:
		c.byOperator.Add(1)
	default:
		c.byPolicy.Add(1)
	}
}

// Measure gives the proxy's metrics.
func (p *Proxy) Measure(s telemetry.Scrape) {
	const name, help = "skerry_egress_attempts_total", "Connections and lookups that sandboxes have tried."
	for verdict, count := range map[string]*atomic.Uint64{
		"allowed":             &p.counters.allowed,
		"failed":              &p.counters.failed,
		"refused_by_policy":   &p.counters.byPolicy,
		"refused_by_operator": &p.counters.byOperator,
		"refused_by_limit":    &p.counters.overLimit,
	} {
		s.Counter(name, help, float64(count.Load()), "verdict", verdict)
	}
	s.Gauge("skerry_egress_connections", "Connections and lookups that are under way.", float64(p.busy.Load()))
	s.Gauge("skerry_egress_connections_limit", "The most that the node carries at once.", float64(p.maxBusy))
}
