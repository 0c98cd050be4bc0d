package rpc

import (
	"context"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

// A router tells gateways where calls into a sandbox go.
type router struct {
	region string
	fleet  *placement.Fleet
}

func (r router) routeTo(s *state.Sandbox) *schedulerpb.RouteResponse {
	route := &schedulerpb.RouteResponse{
		Region:  r.region,
		Durable: s.Durable(),
		Ingress: s.Network.GetIngress(),
		Rewind:  s.Rewind,
		Name:    s.Name(),
	}
	if s.Paused() {
		route.Paused = true
		route.Suspended = s.Suspended
		route.WakeOnTraffic = s.WakesOnTraffic()
		return route
	}
	node := r.fleet.Node(s.Node)
	route.Node = s.Node
	route.Address = node.Report.GetAddress()
	route.Epoch = s.Epoch
	route.NodeRestarting = node.Restarting
	return route
}

// withRoute completes the answer to a call that has left a sandbox running. It keeps the route
// that another region has given.
func (r router) withRoute(reply *schedulerpb.ResumeResponse, err error) (*schedulerpb.ResumeResponse, error) {
	if err != nil {
		return nil, err
	}
	if reply.Route == nil {
		reply.Route = r.routeTo(reply.Sandbox)
	}
	return reply, nil
}

type routeCalls struct {
	terms  *leader.Terms
	record *state.Store
	router router
}

// Route is answered by any scheduler that is sure of the sandbox, so that running sandboxes stay
// reachable without a majority. The node checks the epoch.
func (c routeCalls) Route(ctx context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.RouteResponse, error) {
	s := c.record.Get(req.Id)
	l, err := c.terms.Current()
	if err != nil {
		if s.GetConfirmed() && !s.Paused() && !s.Durable() {
			return c.router.routeTo(s), nil
		}
		return nil, err
	}
	if s == nil {
		// The gateway tells why it has ended only to a caller with the sandbox's own token.
		return nil, l.Term.NotFound(req.Id, c.record.Loss(req.Id).GetTenant())
	}
	if err := l.Lease.CheckAvailable(s); err != nil {
		return nil, err
	}
	if err := l.Durable.Protector.AllowCalls(ctx, s); err != nil {
		return nil, err
	}
	return c.router.routeTo(s), nil
}

func (c routeCalls) LastRoute(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.RouteResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Logs.LastRoute(ref)
}

func (c routeCalls) Locate(ctx context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.Location, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Durable.Locator.Locate(ctx, req.Id), nil
}
