// Package status tells operators how a region is doing: for `skerry status` and the console, for
// a rolling restart, before a removal, and as metrics. It changes nothing.
package status

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/drain"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/volumes"
)

// A Reporter is one term's. It is safe for concurrent use.
type Reporter struct {
	Term     *term.Term
	Nodes    *nodes.Client
	Peers    *peers.Peers
	Lease    *leases.Region
	Parts    *storage.PartKeeper
	Volumes  *volumes.Manager
	Statuses *durable.Statuses
	Drainer  *drain.Drainer
	Vacater  *drain.Vacater
	Images   *drain.ImageHandover
}

// AddTo fills in the leader's part of a status. Without the details it is cheap, since gateways
// and other regions ask for it twice a second.
func (r *Reporter) AddTo(status *schedulerpb.StatusResponse, withDetails bool) {
	status.Leading = true
	status.Term = r.Term.Number
	status.OperatorState = r.Term.Record.OperatorState()
	status.Leased = r.Lease.Remaining() > 0
	storeID := r.Term.Record.StoreID()
	for _, node := range r.Nodes.Fleet.Nodes() {
		if !status.OperatorState.Quarantined && stateOfNode(node, storeID, status.OperatorState) == nodeReady {
			status.ReadyNodes++
		}
		if withDetails {
			status.Nodes = append(status.Nodes, &schedulerpb.NodeStatus{Report: node.Report, Reachable: node.Reachable})
		}
	}
	if withDetails {
		c := r.takeCensus()
		r.addProgress(status, c)
		r.AddLosses(status, "")
		status.Problems = r.problems(c)
	}
}

// The states of a node, as metrics name them.
const (
	nodeReady       = "ready"
	nodeDraining    = "draining"
	nodeUnready     = "unready"
	nodeUnreachable = "unreachable"
)

func stateOfNode(node placement.Node, storeID string, operator *schedulerpb.OperatorState) string {
	switch {
	case slices.Contains(operator.DrainingNodes, node.Report.Node):
		return nodeDraining
	case !node.Reachable:
		return nodeUnreachable
	case node.HasJoined(storeID) && len(node.Report.Templates) > 0:
		return nodeReady
	default:
		return nodeUnready
	}
}

// addProgress adds what an operator watches during a drain or a failover.
func (r *Reporter) addProgress(status *schedulerpb.StatusResponse, c *census) {
	status.Sandboxes = uint32(c.running + c.paused + c.suspended + c.inTransit)
	status.Durable = uint32(c.durable)
	status.Replicas = uint32(r.Term.Record.Counts().Replicas)
	volumesLeft := r.Volumes.LeftOnNodes()
	for _, node := range status.Nodes {
		name := node.Report.Node
		node.Assigned = c.assigned[name]
		if slices.Contains(status.OperatorState.DrainingNodes, name) {
			node.Assigned += volumesLeft[name]
		}
	}
	imagesLeft, stuckImages := r.Images.Left()
	status.ImagesLeft = uint32(imagesLeft)
	status.Stuck = map[string]string{}
	for _, stuck := range []map[string]string{r.Vacater.Stuck(), c.stuck, r.Volumes.Stuck(), stuckImages} {
		for id, problem := range stuck {
			if len(status.Stuck) < api.MaxStuck {
				status.Stuck[id] = problem
			}
		}
	}
}

// AddLosses adds what a tenant has lost or could lose, or for "" what anybody has.
func (r *Reporter) AddLosses(status *schedulerpb.StatusResponse, tenant string) {
	status.Incidents = r.recentIncidents(tenant)
	status.UnprotectedWhy = map[string]string{}
	for _, s := range r.Term.Record.DurableOrMoving() {
		isConcerned := (tenant == "" || tenant == s.Tenant) && s.Confirmed && state.HasCheckpoint(s)
		if !isConcerned || r.protectionOf(s) != unprotected {
			continue
		}
		status.Unprotected++
		if len(status.UnprotectedWhy) < api.MaxStuck {
			status.UnprotectedWhy[s.Id] = r.Statuses.Present(s).Durability.Problem
		}
	}
}

// recentIncidents returns those that operators are shown, newest first. tenant may be empty.
func (r *Reporter) recentIncidents(tenant string) (recent []*state.Incident) {
	for _, incident := range slices.Backward(r.Term.Record.Incidents()) {
		isRecent := time.Since(time.UnixMilli(incident.UnixMs)) < api.IncidentsShownFor
		if isRecent && (tenant == "" || tenant == incident.Tenant) {
			recent = append(recent, incident)
		}
	}
	return recent
}

// onSilentNodes counts the sandboxes of each.
func (r *Reporter) onSilentNodes() map[string]int {
	counts := map[string]int{}
	for node := range r.Term.Record.Assignments() {
		if r.Nodes.IsSilent(node) {
			counts[node] = len(r.Term.Record.OnNode(node))
		}
	}
	return counts
}

// problems returns what else an operator should look into.
func (r *Reporter) problems(c *census) (all []string) {
	silent := r.onSilentNodes()
	for _, node := range slices.Sorted(maps.Keys(silent)) {
		all = append(all, fmt.Sprintf("%d sandboxes wait for node %s, which is silent; "+
			"bring it back, or give it up with `skerry member remove %[2]s`", silent[node], node))
	}
	if c.late > 0 {
		all = append(all, fmt.Sprintf("%d durable sandboxes are far behind with their checkpoints", c.late))
	}
	ofVolumes := r.Volumes.Problems()
	for _, problem := range ofVolumes[:min(len(ofVolumes), api.MaxStuck)] {
		all = append(all, problem.Text)
	}
	if more := len(ofVolumes) - api.MaxStuck; more > 0 {
		all = append(all, fmt.Sprintf("volumes have %d more problems", more))
	}
	return append(all, r.Parts.Problems()...)
}
