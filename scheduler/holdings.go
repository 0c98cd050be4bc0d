package scheduler

import (
	"context"
	"slices"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

// GetHoldings says what the removal of a node, or of the region, would cost.
func (s *scheduler) GetHoldings(ctx context.Context, req *joinpb.RemovalImpactRequest) (*joinpb.RemovalImpact, error) {
	l, err := s.fresh()
	if err != nil {
		return nil, err
	}
	concerns := func(node string) bool { return req.Node == "" || node == req.Node }
	orders, holds := s.record.OperatorState(), &joinpb.RemovalImpact{}
	holds.Volumes = uint32(len(s.record.Volumes(func(v *state.Volume) bool {
		return v.Live && (req.Node == "" || slices.Contains(s.nodesWith(v), req.Node))
	})))
	for _, sandbox := range s.record.All() {
		if sandbox.Asleep() {
			holds.Stored++
		} else if concerns(sandbox.Node) {
			holds.Sandboxes++
		}
	}
	for tenant := range s.directory.Current().Tenants {
		holds.Stored += uint32(len(s.record.Snapshots(tenant)))
	}
	sharers := slices.DeleteFunc(s.fleet.Nodes(), func(n placement.Node) bool { return !n.Reachable || !s.isMember(n) })
	for _, node := range sharers {
		if name := node.Report.Node; !concerns(name) {
			holds.Stored = 0
		} else if !orders.Draining && !slices.Contains(orders.DrainingNodes, name) {
			holds.Open = true
		}
	}
	// A node that has not been heard may have any of them.
	report := s.fleet.Node(req.Node).Report
	for _, key := range l.parts().unsafe(ctx, concerns) {
		if report == nil || slices.Contains(parts.On(report), key) {
			holds.Parts = append(holds.Parts, key.String())
		}
	}
	return holds, ctx.Err()
}
