package scheduler

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/placement"
)

// GetFitness implements schedulerpb.FitnessHandler.
func (s *scheduler) GetFitness(ctx context.Context, req *schedulerpb.ReadinessRequest) (*schedulerpb.ReadinessResponse, error) {
	reply := &schedulerpb.ReadinessResponse{Region: describePosition(s.log.Position())}
	if s.voter != nil && s.voter.IsVoter() {
		reply.Federation = describePosition(s.voter.Position())
	}
	if req.WithKeys {
		reply.Keys = s.keyStatus()
	}
	if !req.WithNodes {
		return reply, nil
	}
	reply.Reached = s.callNodes(ctx)
	if l := s.leader.Load(); l != nil {
		reply.Pending = append(l.pending(reply.Reached), l.parts().pending(ctx)...)
	} else if reply.Region.Leading {
		reply.Pending = []string{"its leader is still reading the log"}
	}
	return reply, nil
}

func describePosition(p raftlog.Position) *schedulerpb.LogPosition {
	return &schedulerpb.LogPosition{Leading: p.Leading, Following: p.Following, Stored: p.Stored, Committed: p.Committed}
}

// callNodes returns those that answer. Gossip alone would vouch for a node for seconds
// after its end, and says nothing of its connection to this scheduler's bus.
func (s *scheduler) callNodes(ctx context.Context) (reached []string) {
	nodes := s.fleet.Nodes()
	reached = make([]string, len(nodes))
	var calls errgroup.Group
	calls.SetLimit(maxCommands)
	for i, node := range nodes {
		calls.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, commandTimeout)
			defer cancel()
			if !node.Reachable {
				return nil
			}
			clock := &nodepb.Command{Kind: &nodepb.Command_Lease{Lease: &nodepb.Lease{}}} // it changes nothing
			if reply, err := s.nodes.Send(ctx, node.Report.Node, clock); err == nil && reply.Report.GetIncarnation() == node.Report.Incarnation && !reply.Report.GetStopping() {
				reached[i] = node.Report.Node
			}
			return nil
		})
	}
	_ = calls.Wait()
	return slices.DeleteFunc(reached, func(name string) bool { return name == "" })
}

// pending says what keeps the region from its full strength.
func (l *leader) pending(reached []string) (pending []string) {
	if l.clock() >= l.regionLease() {
		pending = append(pending, "it has no lease from the federation")
	}
	names := slices.Collect(maps.Keys(l.record.Fingerprints()))
	for _, node := range l.fleet.Nodes() {
		names = append(names, node.Report.Node)
	}
	if len(names) == 0 && time.Since(l.began) < placement.QuietAfter {
		pending = append(pending, "its leader has not heard from a node yet")
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if lack := l.lackOf(l.fleet.Node(name), slices.Contains(reached, name)); lack != "" {
			pending = append(pending, fmt.Sprintf("node %s %s", name, lack))
		}
	}
	return pending
}

// lackOf returns "" for a node that is at work.
func (l *leader) lackOf(node placement.Node, reached bool) string {
	switch {
	case !reached && node.Restarting:
		return "is restarting"
	case !reached:
		return "does not answer"
	case node.Report.StoreProblem != "":
		return "is refused: " + node.Report.StoreProblem
	case !l.isMember(node), l.isBehind(node.Report):
		return "is still joining"
	}
	for _, id := range slices.Sorted(maps.Keys(l.directory.Current().Templates)) {
		if problem := node.Report.Problems[id]; problem != "" {
			return fmt.Sprintf("cannot prepare template %s: %s", id, problem)
		}
		if node.Report.Templates[id] == nil {
			return "is preparing template " + id
		}
	}
	return ""
}
