package scheduler

import (
	"context"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/schedulerpb"
)

func (s *scheduler) LastRoute(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.RouteResponse, error) {
	_, sandbox, missing := s.owned(ref)
	route := &schedulerpb.RouteResponse{Region: s.cfg.Region.Name, Node: sandbox.GetNode()}
	if missing != nil {
		was, ok := s.lastSeen(ref, missing)
		if !ok {
			return nil, missing
		}
		route.Node = was.node
	} else if route.Paused = sandbox.Paused(); !route.Paused {
		route.Epoch = sandbox.Epoch
	}
	route.Address = s.fleet.Node(route.Node).Report.GetAddress()
	return route, nil
}

// lastSeen finds a sandbox that is missing since this leader has removed it.
func (s *scheduler) lastSeen(ref *schedulerpb.Ref, missing error) (removal, bool) {
	l := s.leader.Load()
	if l == nil || connect.CodeOf(missing) == schedulerpb.CodeElsewhere || s.record.Tombstone(ref.GetId()).GetLeft() {
		return removal{}, false
	}
	was, ok := l.removed.Get(ref.GetId())
	return was, ok && was.tenant == ref.GetTenant()
}
