package rpc

import (
	"context"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/term"
)

// readiness implements schedulerpb.FitnessHandler, which every scheduler answers for itself.
type readiness struct{ cfg Config }

func (r *readiness) GetFitness(
	ctx context.Context, req *schedulerpb.ReadinessRequest,
) (*schedulerpb.ReadinessResponse, error) {
	reply := &schedulerpb.ReadinessResponse{Region: describePosition(r.cfg.Log.Position())}
	if voter := r.cfg.Voter; voter != nil && voter.IsVoter() {
		reply.Federation = describePosition(voter.Position())
	}
	if req.WithKeys {
		reply.Keys = r.keyStatus()
	}
	if !req.WithNodes {
		return reply, nil
	}
	reply.Reached = r.callNodes(ctx)
	if l, err := r.cfg.Terms.Current(); err == nil {
		reply.Pending = l.Reporter.Pending(ctx, reply.Reached)
	} else if reply.Region.Leading {
		reply.Pending = []string{"its leader is still reading the log"}
	}
	return reply, nil
}

func describePosition(p raftlog.Position) *schedulerpb.LogPosition {
	return &schedulerpb.LogPosition{Leading: p.Leading, Following: p.Following, Stored: p.Stored, Committed: p.Committed}
}

func (r *readiness) keyStatus() *schedulerpb.KeyStatus {
	keys := &schedulerpb.KeyStatus{Version: r.cfg.Credentials.Keys.Version()}
	for _, node := range r.cfg.Fleet.Nodes() {
		keys.Nodes = append(keys.Nodes, &schedulerpb.KeyStatus_Node{
			Name:      node.Report.Node,
			Version:   node.Report.KeysVersion,
			TooOld:    len(node.Report.SealKey) == 0,
			Reachable: node.Reachable,
		})
	}
	return keys
}

// callNodes returns those that answer. Gossip alone would vouch for a node for seconds after its
// end, and says nothing of its connection to this scheduler's bus.
func (r *readiness) callNodes(ctx context.Context) []string {
	all := r.cfg.Fleet.Nodes()
	reached := make([]string, len(all))
	term.ForEach(all, func(i int, node placement.Node) {
		if node.Reachable && r.answers(ctx, node.Report) {
			reached[i] = node.Report.Node
		}
	})
	return slices.DeleteFunc(reached, func(name string) bool { return name == "" })
}

func (r *readiness) answers(ctx context.Context, known *nodepb.Report) bool {
	ctx, cancel := context.WithTimeout(ctx, nodes.CommandTimeout)
	defer cancel()
	readClock := &nodepb.Command{Kind: &nodepb.Command_Lease{Lease: &nodepb.Lease{}}} // it changes nothing
	reply, err := r.cfg.Bus.Send(ctx, known.Node, readClock)
	return err == nil && reply.Report.GetIncarnation() == known.Incarnation && !reply.Report.GetStopping()
}
