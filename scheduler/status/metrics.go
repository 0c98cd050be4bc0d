package status

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
)

// Counters count losses, recoveries and attempts at webhooks, across terms.
type Counters struct {
	lost, restored, takenOver prometheus.Counter
	accepted, refused         prometheus.Counter
}

// NewCounters registers them.
func NewCounters(out telemetry.Outputs) *Counters {
	recovered := out.Counters("skerry_sandboxes_recovered_total",
		"Sandboxes that went back to a pause or a checkpoint, after the loss of their copy or of their region.", "cause")
	lost := out.Counters("skerry_sandboxes_lost_total",
		"Sandboxes that ended for good without being asked to: by a crash, or with their node.")
	attempts := out.Counters("skerry_webhook_attempts_total", "Attempts to deliver an event to a webhook.", "outcome")
	return &Counters{
		accepted:  attempts.WithLabelValues("accepted"),
		refused:   attempts.WithLabelValues("failed"),
		lost:      lost.WithLabelValues(),
		restored:  recovered.WithLabelValues("copy_lost"),
		takenOver: recovered.WithLabelValues("region_lost"),
	}
}

// Observe is a term.Observer. Only a leader's own commits reach it, so a replay counts nothing.
func (c *Counters) Observe(entry *statepb.Entry, touched []*state.Sandbox) {
	switch {
	case entry.GetMarkForRestore() != nil, entry.GetRevert() != nil:
		c.restored.Inc()
	case entry.GetAdopt() != nil && !entry.GetAdopt().Planned:
		c.takenOver.Inc()
	case len(entry.GetRemove().GetOnlyEpochs()) > 0: // their copies have ended by themselves
		c.lost.Add(float64(len(touched)))
	}
}

// CountAttempt counts one at a webhook.
func (c *Counters) CountAttempt(accepted bool) {
	if accepted {
		c.accepted.Inc()
	} else {
		c.refused.Inc()
	}
}

// Measure is for a scrape. Only a leader gives these, so that each region is described once.
func (r *Reporter) Measure(s telemetry.Scrape) {
	operator := r.Term.Record.OperatorState()
	s.Flag("skerry_region_draining", "Whether an operator drains the region.", operator.Draining)
	s.Flag("skerry_region_held",
		"Whether the region's record has gone back in time, and waits for an operator.", operator.Quarantined)
	s.Gauge("skerry_region_lease_seconds",
		"What is left of the region's lease. Without one, durable sandboxes are frozen.", r.Lease.Remaining().Seconds())
	s.Gauge("skerry_replicas",
		"Sandboxes of other regions that this is the standby for.", float64(r.Term.Record.Counts().Replicas))

	byState := map[string]int{nodeReady: 0, nodeDraining: 0, nodeUnready: 0, nodeUnreachable: 0}
	storeID := r.Term.Record.StoreID()
	for _, node := range r.Nodes.Fleet.Nodes() {
		byState[stateOfNode(node, storeID, operator)]++
	}
	gauges(s, "skerry_nodes", "Nodes that the leader has heard of.", "state", byState)
	r.measureSandboxes(s)
	r.measureLosses(s)
	r.measureEvents(s)
}

func (r *Reporter) measureEvents(s telemetry.Scrape) {
	totals := r.Term.Record.Events.Totals()
	s.Gauge("skerry_webhook_events_waiting",
		"Events that a webhook has yet to accept, once for each webhook.", float64(totals.Waiting))
	s.Counter("skerry_webhook_events_dropped_total",
		"Events that a bound has removed before a webhook accepted them.", float64(totals.Dropped))
	s.Gauge("skerry_events_bytes", "What lifecycle events take of the region's record.", float64(totals.Bytes))
}

func (r *Reporter) measureSandboxes(s telemetry.Scrape) {
	c := r.takeCensus()
	gauges(s, "skerry_sandboxes", "Sandboxes on the region's record.", "state",
		map[string]int{"running": c.running, "paused": c.paused, "suspended": c.suspended, "in_transit": c.inTransit})
	gauges(s, "skerry_durable_sandboxes",
		"Durable sandboxes, by what would save them from the loss of the region. The confined may be in no other.",
		"protection", map[string]int{"standby": c.protected, "none": c.unprotected, "confined": c.confined})
	s.Gauge("skerry_sandboxes_stuck",
		"Sandboxes that should move or be restored, and whose last attempt failed.", float64(len(c.stuck)))
	s.Gauge("skerry_checkpoint_age_seconds",
		"The most work that any running durable sandbox would lose now.", c.oldest.Seconds())
	s.Gauge("skerry_checkpoints_late",
		"Running durable sandboxes that would lose more than three intervals and 30 seconds.", float64(c.late))
	waiting := 0
	for _, count := range r.onSilentNodes() {
		waiting += count
	}
	s.Gauge("skerry_sandboxes_unreachable", "Sandboxes that wait for a node that is silent.", float64(waiting))
}

func (r *Reporter) measureLosses(s telemetry.Scrape) {
	incidents := map[string]int{api.IncidentLost: 0, api.IncidentRewound: 0}
	for _, incident := range r.recentIncidents("") {
		if time.Since(time.UnixMilli(incident.UnixMs)) < time.Hour {
			incidents[incident.KindName()]++
		}
	}
	gauges(s, "skerry_incidents_last_hour",
		"Sandboxes that were lost, or went back in time, in the last hour.", "kind", incidents)

	problems := map[homes.Kind]int{homes.NoCopy: 0, homes.Behind: 0, homes.Unavailable: 0, homes.LostWrites: 0}
	for _, problem := range r.Volumes.Problems() {
		problems[problem.Kind]++
	}
	gauges(s, "skerry_volume_problems", "Volumes that have lost writes in the last day, or could.", "kind", problems)
}

// gauges gives one for each value of a label.
func gauges[K ~string](s telemetry.Scrape, name, help, label string, values map[K]int) {
	for value, count := range values {
		s.Gauge(name, help, float64(count), label, string(value))
	}
}
