package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

// isSilent reports whether a node is not heard, and has given no reason for that. It is true
// of one that this scheduler has never heard too, once it has had the time.
func (l *leader) isSilent(node string) bool {
	if l.fleet.Node(node).Report == nil {
		return time.Since(l.began) > placement.QuietAfter
	}
	return l.isUnreachable(node)
}

// onSilentNodes counts the sandboxes of each.
func (l *leader) onSilentNodes() map[string]int {
	counts := map[string]int{}
	for node := range l.record.Fingerprints() {
		if l.isSilent(node) {
			counts[node] = len(l.record.OnNode(node))
		}
	}
	return counts
}

// hasWorkingStandby reports whether another region could take a sandbox over now. A standby
// that is down stays on record while there is no other.
func (l *leader) hasWorkingStandby(s *state.Sandbox) bool {
	peer := l.peers.Get(s.Ownership.GetStandby())
	return peer != nil && peer.Healthy() && s.Durability.GetSafe() != nil
}

// isUnprotected reports whether a sandbox would be lost with its region, though it is durable
// and may be in another.
func (l *leader) isUnprotected(s *state.Sandbox) bool {
	return hasCheckpoint(s) && s.Confirmed && !l.hasWorkingStandby(s) && l.mayHaveStandby(s)
}

// recentIncidents returns those that operators are shown, newest first. tenant may be empty.
func (l *leader) recentIncidents(tenant string) (recent []*state.Incident) {
	for _, incident := range slices.Backward(l.record.Incidents()) {
		if time.Since(time.UnixMilli(incident.UnixMs)) < api.IncidentsShownFor && (tenant == "" || tenant == incident.Tenant) {
			recent = append(recent, incident)
		}
	}
	return recent
}

// addLosses adds what a tenant has lost or could lose, or for "" what anybody has.
func (l *leader) addLosses(status *schedulerpb.StatusResponse, tenant string) {
	status.Incidents, status.UnprotectedWhy = l.recentIncidents(tenant), map[string]string{}
	for _, s := range l.record.Tended() {
		if tenant != "" && tenant != s.Tenant || !l.isUnprotected(s) {
			continue
		}
		status.Unprotected++
		if len(status.UnprotectedWhy) < api.MaxStuck {
			status.UnprotectedWhy[s.Id] = l.present(s).Durability.Problem
		}
	}
}

// problems returns what else an operator should look into.
func (l *leader) problems() (all []string) {
	silent := l.onSilentNodes()
	for _, node := range slices.Sorted(maps.Keys(silent)) {
		all = append(all, fmt.Sprintf("%d sandboxes wait for node %s, which is silent; "+
			"bring it back, or give it up with `skerry member remove %[2]s`", silent[node], node))
	}
	if late := l.takeCensus(time.Now()).late; late > 0 {
		all = append(all, fmt.Sprintf("%d durable sandboxes are far behind with their checkpoints", late))
	}
	volumes := l.volumeProblems()
	for _, problem := range volumes[:min(len(volumes), api.MaxStuck)] {
		all = append(all, problem.Text)
	}
	if more := len(volumes) - api.MaxStuck; more > 0 {
		all = append(all, fmt.Sprintf("volumes have %d more problems", more))
	}
	return append(all, l.parts().unstored()...)
}
