package status

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

// Pending says what keeps the region from its full strength. reached are the nodes that have
// just answered this scheduler.
func (r *Reporter) Pending(ctx context.Context, reached []string) (pending []string) {
	if r.Lease.Remaining() == 0 {
		pending = append(pending, "it has no lease from the federation")
	}
	names := slices.Collect(maps.Keys(r.Term.Record.Assignments()))
	for _, node := range r.Nodes.Fleet.Nodes() {
		names = append(names, node.Report.Node)
	}
	if len(names) == 0 && !r.Nodes.HasHadTimeToHear() {
		pending = append(pending, "its leader has not heard from a node yet")
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if why := r.whyNotReady(r.Nodes.Fleet.Node(name), slices.Contains(reached, name)); why != "" {
			pending = append(pending, fmt.Sprintf("node %s %s", name, why))
		}
	}
	return append(pending, r.Parts.Pending(ctx)...)
}

// whyNotReady returns "" for a node that is at work.
func (r *Reporter) whyNotReady(node placement.Node, reached bool) string {
	switch {
	case !reached && node.Restarting:
		return "is restarting"
	case !reached, node.Report == nil:
		return "does not answer"
	case node.Report.StoreProblem != "":
		return "is refused: " + node.Report.StoreProblem
	case !r.Nodes.HasStore(node), !r.Nodes.IsSynced(node.Report):
		return "is still joining"
	}
	templates := r.Term.Directory.Current().Templates
	for _, id := range slices.Sorted(maps.Keys(templates)) {
		if problem := node.Report.Problems[id]; problem != "" {
			return fmt.Sprintf("cannot prepare template %s: %s", id, problem)
		}
		if node.Report.Templates[id] == nil && !templates[id].Spec.IsIsolate() {
			return "is preparing template " + id
		}
	}
	return ""
}

// RemovalImpact says what would be lost with a node, or for "" with the whole region.
func (r *Reporter) RemovalImpact(ctx context.Context, removed string) (*joinpb.RemovalImpact, error) {
	goes := func(node string) bool { return removed == "" || node == removed }
	impact := r.countOnRecord(removed, goes)
	operator := r.Term.Record.OperatorState()
	for _, node := range r.Nodes.WithStore() {
		if !goes(node) {
			impact.Stored = 0 // another node still reaches the store
		} else if !operator.Draining && !slices.Contains(operator.DrainingNodes, node) {
			impact.Open = true
		}
	}
	if !slices.ContainsFunc(r.Nodes.WithStore(), func(node string) bool { return !goes(node) }) {
		impact.Images = uint32(r.Images.AtRisk(ctx))
	}
	// A node that has not been heard may have any of the parts.
	report := r.Nodes.Fleet.Node(removed).Report
	for _, key := range r.Parts.AtRisk(ctx, goes) {
		if report == nil || slices.Contains(parts.On(report), key) {
			impact.Parts = append(impact.Parts, key.String())
		}
	}
	return impact, ctx.Err()
}

func (r *Reporter) countOnRecord(removed string, goes func(node string) bool) *joinpb.RemovalImpact {
	record := r.Term.Record
	lostVolumes := record.Volumes(func(v *state.Volume) bool {
		return v.Live && (removed == "" || slices.Contains(r.Volumes.NodesWith(v), removed))
	})
	impact := &joinpb.RemovalImpact{Volumes: uint32(len(lostVolumes)), Stored: uint32(record.Counts().Snapshots)}
	for _, s := range record.All() {
		if s.Asleep() {
			impact.Stored++
		} else if goes(s.Node) {
			impact.Sandboxes++
		}
	}
	return impact
}
