package rpc

import (
	"context"
	"time"

	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/state"
)

type listCalls struct{ terms *leader.Terms }

func (c listCalls) Get(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.Sandbox, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Lister.Get(ref)
}

func (c listCalls) FindByKey(_ context.Context, req *schedulerpb.FindByKeyRequest) (*schedulerpb.Sandbox, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	s := l.Term.Record.ByKey(req.Tenant, req.Key)
	if s == nil {
		return nil, state.ErrNotFound
	}
	return s, nil
}

func (c listCalls) List(_ context.Context, req *schedulerpb.ListRequest) (*schedulerpb.ListResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Lister.List(req), nil
}

func (c listCalls) Search(_ context.Context, req *schedulerpb.SearchRequest) (*schedulerpb.ListResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return l.Lister.Search(req), nil
}

func (c listCalls) ListIDs(_ context.Context, req *schedulerpb.ListIDsRequest) (*schedulerpb.ListIDsResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Lister.IDs(req.Limit), nil
}

func (c listCalls) GetUsage(_ context.Context, req *schedulerpb.UsageRequest) (*schedulerpb.UsageResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.UsageResponse{Tenants: l.Term.Record.Usage(req.Tenant, time.Now().UnixMilli())}, nil
}

func (c listCalls) GetEgressLog(ctx context.Context, ref *schedulerpb.Ref) (*networkpb.Log, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Logs.EgressLog(ctx, ref)
}
