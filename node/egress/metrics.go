package egress

import (
	"sync/atomic"

	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/region/telemetry"
)

// A tally counts what the sandboxes' logs have, without saying whose it was.
type tally struct{ allowed, failed, byPolicy, byOperator, overLimit atomic.Uint64 }

func (t *tally) count(v policy.Verdict, problem error) {
	switch {
	case v.Allowed && problem == nil:
		t.allowed.Add(1)
	case v.Allowed:
		t.failed.Add(1)
	case v == tooBusy:
		t.overLimit.Add(1)
	case v.Operators:
		t.byOperator.Add(1)
	default:
		t.byPolicy.Add(1)
	}
}

// Measure gives the proxy's metrics.
func (p *Proxy) Measure(s telemetry.Scrape) {
	const name, help = "skerry_egress_attempts_total", "Connections and lookups that sandboxes have tried."
	for verdict, count := range map[string]*atomic.Uint64{
		"allowed": &p.tally.allowed, "failed": &p.tally.failed,
		"refused_by_policy": &p.tally.byPolicy, "refused_by_operator": &p.tally.byOperator, "refused_by_limit": &p.tally.overLimit,
	} {
		s.Counter(name, help, float64(count.Load()), "verdict", verdict)
	}
	s.Gauge("skerry_egress_connections", "Connections and lookups that are under way.", float64(p.busy.Load()))
	s.Gauge("skerry_egress_connections_limit", "The most that the node carries at once.", float64(p.maxBusy))
}
