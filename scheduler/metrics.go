package scheduler

import (
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/homes"
	"skerry.dev/skerry/scheduler/state"
)

// The Raft groups, as labels.
const (
	regionGroup     = "region"
	federationGroup = "federation"
)

// A checkpoint is late once it is lateIntervals of its interval old, and lateSlack more.
const (
	lateIntervals = 3
	lateSlack     = 30 * time.Second
)

type metrics struct {
	commits                   *prometheus.HistogramVec
	lost, restored, takenOver prometheus.Counter
}

func newMetrics(out telemetry.Outputs) metrics {
	recovered := out.Counters("skerry_sandboxes_recovered_total", "Sandboxes that went back to a pause or a checkpoint, after the loss of their copy or of their region.", "cause")
	return metrics{
		commits:  out.Timers("skerry_raft_commit_seconds", "Time that this scheduler, as the leader, took to commit and apply an entry.", "group"),
		lost:     out.Counters("skerry_sandboxes_lost_total", "Sandboxes that ended for good without being asked to: by a crash, or with their node.").WithLabelValues(),
		restored: recovered.WithLabelValues("copy_lost"), takenOver: recovered.WithLabelValues("region_lost"),
	}
}

// countCommitted is told by the leader alone, so that a replay of the log counts nothing.
func (m metrics) countCommitted(entry *statepb.Entry) {
	if entry.GetMarkForRestore() != nil || entry.GetRevert() != nil {
		m.restored.Inc()
	} else if adopt := entry.GetAdopt(); adopt != nil && !adopt.Planned {
		m.takenOver.Inc()
	}
}

// giveMetrics is for a scrape.
func (s *scheduler) giveMetrics(scrape telemetry.Scrape) {
	s.log.Measure(scrape, regionGroup)
	s.voter.Measure(scrape, federationGroup)
	s.directory.Measure(scrape)
	if l := s.leader.Load(); l != nil {
		l.measureRegion(scrape)
	}
}

// measureRegion is the leader's alone, so that each region is described once.
func (l *leader) measureRegion(s telemetry.Scrape) {
	orders := l.record.OperatorState()
	s.Flag("skerry_region_draining", "Whether an operator drains the region.", orders.Draining)
	s.Flag("skerry_region_held", "Whether the region's record has gone back in time, and waits for an operator.", orders.Quarantined)
	s.Gauge("skerry_region_lease_seconds", "What is left of the region's lease. Without one, durable sandboxes are frozen.", max(0, l.regionLease().Sub(l.clock())).Seconds())
	s.Gauge("skerry_replicas", "Sandboxes of other regions that this is the standby for.", float64(len(l.record.Replicas())))

	nodes := map[string]int{"ready": 0, "draining": 0, "unready": 0, "unreachable": 0}
	for _, node := range l.fleet.Nodes() {
		switch {
		case slices.Contains(orders.DrainingNodes, node.Report.Node):
			nodes["draining"]++
		case !node.Reachable:
			nodes["unreachable"]++
		case l.isMember(node) && len(node.Report.Templates) > 0:
			nodes["ready"]++
		default:
			nodes["unready"]++
		}
	}
	for state, count := range nodes {
		s.Gauge("skerry_nodes", "Nodes that the leader has heard of.", float64(count), "state", state)
	}

	c := l.takeCensus(time.Now())
	for state, count := range map[string]int{"running": c.running, "paused": c.paused, "suspended": c.suspended, "in_transit": c.inTransit} {
		s.Gauge("skerry_sandboxes", "Sandboxes on the region's record.", float64(count), "state", state)
	}
	for protection, count := range map[string]int{"standby": c.protected, "none": c.unprotected, "confined": c.confined} {
		s.Gauge("skerry_durable_sandboxes", "Durable sandboxes, by what would save them from the loss of the region. The confined may be in no other.", float64(count), "protection", protection)
	}
	waiting := 0
	for _, count := range l.onSilentNodes() {
		waiting += count
	}
	s.Gauge("skerry_sandboxes_unreachable", "Sandboxes that wait for a node that is silent.", float64(waiting))
	incidents := map[string]int{api.IncidentLost: 0, api.IncidentRewound: 0}
	for _, incident := range l.recentIncidents("") {
		if time.Since(time.UnixMilli(incident.UnixMs)) < time.Hour {
			incidents[incident.KindName()]++
		}
	}
	for kind, count := range incidents {
		s.Gauge("skerry_incidents_last_hour", "Sandboxes that were lost, or went back in time, in the last hour.", float64(count), "kind", kind)
	}
	volumes := map[homes.Kind]int{homes.NoCopy: 0, homes.Behind: 0, homes.Unavailable: 0, homes.LostWrites: 0}
	for _, problem := range l.volumeProblems() {
		volumes[problem.Kind]++
	}
	for kind, count := range volumes {
		s.Gauge("skerry_volume_problems", "Volumes that have lost writes in the last day, or could.", float64(count), "kind", string(kind))
	}
	s.Gauge("skerry_sandboxes_stuck", "Sandboxes that should move or be restored, and whose last attempt failed.", float64(c.stuck))
	s.Gauge("skerry_checkpoint_age_seconds", "The most work that any running durable sandbox would lose now.", c.oldest.Seconds())
	s.Gauge("skerry_checkpoints_late", "Running durable sandboxes that would lose more than three intervals and 30 seconds.", float64(c.late))
}

// A protection is what would save a durable sandbox from the loss of its region.
type protection int

const (
	unprotected protection = iota
	protected
	// confined is for one that may be in no other region.
	confined
)

func (l *leader) protectionOf(s *state.Sandbox) protection {
	switch {
	case !s.Durable():
		return unprotected
	case !l.mayHaveStandby(s):
		return confined
	case l.hasWorkingStandby(s):
		return protected
	default:
		return unprotected
	}
}

// A census sums up a region's sandboxes.
type census struct {
	running, paused, suspended, inTransit, stuck int
	// These are of the durable ones.
	protected, unprotected, confined, late int
	oldest                                 time.Duration
}

func (l *leader) takeCensus(now time.Time) (c census) {
	for _, s := range l.record.All() {
		care := l.cares.get(s.Id)
		c.add(s, care, l.protectionOf(s), now)
		if care.moving.problem != "" && (s.InTransit || l.isSentAway(s)) {
			c.stuck++
		}
	}
	return c
}

func (c *census) add(s *state.Sandbox, care care, protection protection, now time.Time) {
	switch {
	case s.InTransit:
		c.inTransit++
	case s.Asleep():
		c.paused++
	case s.Paused():
		c.suspended++
	default:
		c.running++
	}
	if !s.Durable() || !hasCheckpoint(s) { // its create is under way
		return
	}
	d := s.Durability
	relied := d.Last
	switch protection {
	case confined:
		c.confined++
	case unprotected:
		c.unprotected++
	case protected:
		c.protected++
		relied = d.Safe
	}
	if !s.Running() || s.InTransit {
		return
	}
	since := time.UnixMilli(relied.TakenUnixMs)
	if care.unchanged && relied.Id == d.Last.Id { // an idle sandbox takes no checkpoints, and has nothing to lose
		since = care.looked
	}
	age := now.Sub(since)
	c.oldest = max(c.oldest, age)
	if age > lateIntervals*time.Duration(d.IntervalMs)*time.Millisecond+lateSlack {
		c.late++
	}
}
