package rpc

import (
	"context"
	"log/slog"

	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/scheduler/leader"
)

type operatorCalls struct {
	terms  *leader.Terms
	voter  *federation.Voter
	fault  *fault.Switch
	logger *slog.Logger
}

// Status is answered by every scheduler.
func (c operatorCalls) Status(_ context.Context, req *schedulerpb.StatusRequest) (*schedulerpb.StatusResponse, error) {
	reply := c.ownStatus()
	if l, err := c.terms.Current(); err == nil {
		l.Reporter.AddTo(reply, req.WithNodes)
	}
	return reply, nil
}

func (c operatorCalls) ownStatus() *schedulerpb.StatusResponse {
	return &schedulerpb.StatusResponse{Release: release.Version(), LeadsFederation: c.voter.Leads()}
}

func (c operatorCalls) Census(_ context.Context, req *schedulerpb.CensusRequest) (*schedulerpb.CensusResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	census := l.Lister.Count(req.Tenant)
	census.Status = c.ownStatus()
	l.Reporter.AddTo(census.Status, req.Tenant == "")
	if req.Tenant != "" {
		l.Reporter.AddLosses(census.Status, req.Tenant)
	}
	return census, nil
}

// GetHoldings is the name on the wire for the impact of a removal.
func (c operatorCalls) GetHoldings(
	ctx context.Context, req *joinpb.RemovalImpactRequest,
) (*joinpb.RemovalImpact, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Reporter.RemovalImpact(ctx, req.Node)
}

func (c operatorCalls) SetDrain(
	ctx context.Context, req *schedulerpb.SetDrainRequest,
) (*schedulerpb.SetDrainResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.SetDrainResponse{}, l.Drainer.Set(ctx, req)
}

func (c operatorCalls) ForceFailover(
	ctx context.Context, req *schedulerpb.ForceFailoverRequest,
) (*schedulerpb.ForceFailoverResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	taken, err := l.Durable.Forced.Begin(ctx, req.Regions)
	return &schedulerpb.ForceFailoverResponse{Taken: taken}, err
}

// InjectFault is answered by every scheduler, but only a leader reaches nodes.
func (c operatorCalls) InjectFault(
	ctx context.Context, req *schedulerpb.InjectFaultRequest,
) (*schedulerpb.InjectFaultResponse, error) {
	if len(req.Nodes) > 0 {
		l, err := c.terms.Current()
		if err != nil {
			return nil, err
		}
		if err := l.Nodes.InjectFault(ctx, req.Nodes, req.Fault); err != nil {
			return nil, err
		}
	}
	if req.Self {
		return &schedulerpb.InjectFaultResponse{}, c.fault.Inject(req.Fault, c.logger)
	}
	return &schedulerpb.InjectFaultResponse{}, nil
}
