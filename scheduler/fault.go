package scheduler

import (
	"context"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
)

func (s *scheduler) InjectFault(_ context.Context, req *schedulerpb.InjectFaultRequest) (*schedulerpb.InjectFaultResponse, error) {
	if len(req.Nodes) > 0 {
		l, err := s.leading()
		if err != nil {
			return nil, err
		}
		var sends errgroup.Group
		for _, node := range req.Nodes {
			sends.Go(func() error {
				reply, _ := l.send(node, &nodepb.Command{Kind: &nodepb.Command_Fault{Fault: req.Fault}}, commandTimeout)
				if reply.GetOutcome() != nodepb.Outcome_OUTCOME_DONE {
					return unavailable("node %s did not take the fault. %s", node, reply.GetDetail())
				}
				return nil
			})
		}
		if err := sends.Wait(); err != nil {
			return nil, err
		}
	}
	if req.Self {
		return &schedulerpb.InjectFaultResponse{}, s.fault.Inject(req.Fault, s.cfg.Logger)
	}
	return &schedulerpb.InjectFaultResponse{}, nil
}
