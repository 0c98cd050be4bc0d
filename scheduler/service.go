package scheduler

import (
	"context"
	"errors"
	"slices"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/state"
)

// The scheduler implements schedulerpb.SchedulerHandler. Its longer calls have files of their own.

func (s *scheduler) leading() (*leader, error) {
	if l := s.leader.Load(); l != nil {
		return l, nil
	}
	return nil, rpcError(raftlog.ErrNotLeader)
}

// fresh is leading, for reads: the record then has every acknowledged change.
func (s *scheduler) fresh() (*leader, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	return l, rpcError(s.log.Verify())
}

// notFound has a message only if it is known why the sandbox ended. Another
// tenant's sandbox looks like one that never was.
func (s *scheduler) notFound(id, tenant string) error {
	if loss := s.record.Loss(id); loss.GetReason() != "" && loss.Tenant == tenant {
		return connect.NewError(connect.CodeNotFound, errors.New(loss.Reason))
	}
	return rpcError(state.ErrNotFound)
}

// owned returns a tenant's sandbox, for a call that is about to change it.
func (s *scheduler) owned(ref *schedulerpb.Ref) (*leader, *state.Sandbox, error) {
	l, sandbox, err := s.recorded(ref)
	if err == nil {
		err = l.checkSettled(sandbox)
	}
	if err != nil {
		return nil, nil, err
	}
	return l, sandbox, nil
}

// recorded is owned, also for a sandbox that is on its way or may be another region's.
// The caller's commit proves leadership; only a miss has to be verified here.
func (s *scheduler) recorded(ref *schedulerpb.Ref) (*leader, *state.Sandbox, error) {
	l, err := s.leading()
	if err != nil {
		return nil, nil, err
	}
	if sandbox := s.record.Get(ref.GetId()); sandbox != nil && sandbox.Tenant == ref.GetTenant() {
		return l, sandbox, nil
	}
	if _, err := s.fresh(); err != nil {
		return nil, nil, err
	}
	return nil, nil, s.notFound(ref.GetId(), ref.GetTenant())
}

func (s *scheduler) Status(_ context.Context, req *schedulerpb.StatusRequest) (*schedulerpb.StatusResponse, error) {
	l := s.leader.Load()
	status := &schedulerpb.StatusResponse{Release: release.Version(), LeadsFederation: s.voter.Leads()}
	if l == nil {
		return status, nil
	}
	status.Leading, status.Term, status.OperatorState, status.Leased = true, l.term, s.record.OperatorState(), l.clock() < l.regionLease()
	storeID := s.record.StoreID()
	for _, node := range s.fleet.Nodes() {
		if node.HasJoined(storeID) && len(node.Report.Templates) > 0 && !slices.Contains(status.OperatorState.DrainingNodes, node.Report.Node) {
			status.ReadyNodes++
		}
		if req.WithNodes {
			status.Nodes = append(status.Nodes, &schedulerpb.NodeStatus{Report: node.Report, Reachable: node.Reachable})
		}
	}
	if req.WithNodes {
		l.addProgress(status)
	}
	return status, nil
}

func (s *scheduler) Create(ctx context.Context, req *schedulerpb.CreateRequest) (*schedulerpb.CreateResponse, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	reply, err := l.create(ctx, req)
	if err != nil {
		return nil, rpcError(err)
	}
	reply.Route = s.routeTo(reply.Sandbox)
	return reply, nil
}

func (s *scheduler) Confirm(ctx context.Context, req *schedulerpb.ConfirmRequest) (*schedulerpb.ConfirmResponse, error) {
	l, err := s.leading()
	if err != nil {
		return nil, err
	}
	batch := l.confirms.add(req.Ids)
	select {
	case <-batch.done:
		return &schedulerpb.ConfirmResponse{}, rpcError(batch.err)
	case <-l.ctx.Done():
		return nil, rpcError(raftlog.ErrNotLeader)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *scheduler) Get(_ context.Context, ref *schedulerpb.Ref) (*state.Sandbox, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	l, sandbox, err := s.recorded(ref)
	if err != nil {
		return nil, err
	}
	return l.present(sandbox), l.checkHeld(sandbox)
}

func (s *scheduler) FindByKey(_ context.Context, req *schedulerpb.FindByKeyRequest) (*state.Sandbox, error) {
	if _, err := s.fresh(); err != nil {
		return nil, err
	}
	if sandbox := s.record.ByKey(req.Tenant, req.Key); sandbox != nil {
		return sandbox, nil
	}
	return nil, rpcError(state.ErrNotFound)
}

func (s *scheduler) List(_ context.Context, req *schedulerpb.ListRequest) (*schedulerpb.ListResponse, error) {
	l, err := s.fresh()
	if err != nil {
		return nil, err
	}
	if len(req.Confirming) > 0 {
		l.confirms.add(req.Confirming)
	}
	reply := &schedulerpb.ListResponse{}
	reply.Sandboxes = s.record.List(req, func(sandbox *state.Sandbox) bool {
		if !sandbox.Confirmed && !l.confirms.has(sandbox.Id) {
			return false
		}
		leased := l.isLeased(sandbox)
		reply.Partial = reply.Partial || !leased
		return leased
	})
	for i, sandbox := range reply.Sandboxes {
		reply.Sandboxes[i] = l.present(sandbox)
	}
	return reply, nil
}

func (s *scheduler) SetTimeout(ctx context.Context, req *schedulerpb.SetTimeoutRequest) (*state.Sandbox, error) {
	l, sandbox, err := s.owned(req.Ref)
	if err != nil {
		return nil, err
	}
	sandbox, err = l.setTimeout(sandbox.Id, req.TimeoutMs, false)
	return l.acknowledge(ctx, sandbox, err)
}

func (l *leader) setTimeout(id string, timeoutMs int64, onlyExtend bool) (*state.Sandbox, error) {
	return l.update(&statepb.Entry{Kind: &statepb.Entry_SetEnd{SetEnd: &statepb.SetEnd{
		Id: id, EndUnixMs: time.Now().UnixMilli() + timeoutMs, OnlyExtend: onlyExtend,
	}}})
}

// Delete commits first: a sandbox that is stopped but still on record would
// look like a crash. The node need not be reachable.
func (s *scheduler) Delete(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	l, _, err := s.recorded(ref)
	if err != nil {
		return nil, err
	}
	removed, err := l.remove(&statepb.Remove{Ids: []string{ref.Id}})
	if err != nil {
		return nil, rpcError(err)
	}
	if len(removed) == 0 {
		return nil, rpcError(state.ErrNotFound)
	}
	l.stopFor(ctx, removed[0].Node, stopOf(removed[0]))
	return &schedulerpb.DeleteResponse{}, l.checkEnded(ctx, ref.Id, schedulerpb.CodeInDoubt)
}

// Route is answered by any scheduler that knows the sandbox, so that running
// sandboxes stay reachable without a majority. The node checks the epoch.
func (s *scheduler) Route(_ context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.RouteResponse, error) {
	sandbox := s.record.Get(req.Id)
	// Unless it is confirmed and has a node, a follower's idea may be out of date.
	l := s.leader.Load()
	if (!sandbox.GetConfirmed() || sandbox.Paused() || sandbox.Durable()) && l == nil {
		return nil, rpcError(raftlog.ErrNotLeader)
	}
	if sandbox == nil {
		if _, err := s.fresh(); err != nil {
			return nil, err
		}
		// The gateway gives the reason only to a holder of the sandbox's own token.
		return nil, s.notFound(req.Id, s.record.Loss(req.Id).GetTenant())
	}
	if l != nil {
		if err := l.checkSettled(sandbox); err != nil {
			return nil, err
		}
	}
	return s.routeTo(sandbox), nil
}

func (s *scheduler) routeTo(sandbox *state.Sandbox) *schedulerpb.RouteResponse {
	route := &schedulerpb.RouteResponse{Region: s.cfg.Region.Name, Durable: sandbox.Durable(), Ingress: sandbox.Network.GetIngress(), Rewind: sandbox.Rewind}
	if sandbox.Paused() {
		route.Paused, route.Suspended, route.WakeOnTraffic = true, sandbox.Suspended, sandbox.WakesOnTraffic()
	} else {
		node := s.fleet.Node(sandbox.Node)
		route.Node, route.Address, route.Epoch, route.NodeRestarting = sandbox.Node, node.Report.GetAddress(), sandbox.Epoch, node.Restarting
	}
	return route
}
