package rpc

import (
	"cmp"
	"context"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/lifecycle"
)

type sandboxCalls struct {
	terms  *leader.Terms
	router router
}

func (c sandboxCalls) Create(ctx context.Context, req *schedulerpb.CreateRequest) (*schedulerpb.CreateResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	reply, err := l.Lifecycle.Creator.Create(ctx, req)
	if err != nil {
		return nil, err
	}
	reply.Route = c.router.routeTo(reply.Sandbox)
	return reply, nil
}

func (c sandboxCalls) Confirm(
	ctx context.Context, req *schedulerpb.ConfirmRequest,
) (*schedulerpb.ConfirmResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.ConfirmResponse{}, l.Lifecycle.Confirmer.Confirm(ctx, req.Ids)
}

func (c sandboxCalls) Fork(ctx context.Context, req *schedulerpb.ForkRequest) (*schedulerpb.ForkResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	children, err := l.Lifecycle.Forker.Fork(ctx, req)
	if err != nil {
		return nil, err
	}
	reply := &schedulerpb.ForkResponse{}
	for _, child := range children {
		reply.Children = append(reply.Children, c.describe(child))
	}
	return reply, nil
}

func (c sandboxCalls) Pause(ctx context.Context, req *schedulerpb.PauseRequest) (*schedulerpb.Sandbox, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Lifecycle.Pauser.Pause(ctx, req)
}

func (c sandboxCalls) Resume(ctx context.Context, req *schedulerpb.ResumeRequest) (*schedulerpb.ResumeResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	if err := l.Lifecycle.Confirmer.Keep(ctx, req.Ref); err != nil {
		return nil, err
	}
	return c.router.withRoute(l.Lifecycle.Pauser.Resume(ctx, req))
}

func (c sandboxCalls) Rollback(
	ctx context.Context, req *schedulerpb.RollbackRequest,
) (*schedulerpb.ResumeResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return c.router.withRoute(l.Lifecycle.Pauser.Rollback(ctx, req))
}

func (c sandboxCalls) SetTimeout(
	ctx context.Context, req *schedulerpb.SetTimeoutRequest,
) (*schedulerpb.Sandbox, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	l.Lifecycle.Confirmer.NoteChange(req.Ref)
	return l.Lifecycle.Editor.SetTimeout(ctx, req)
}

func (c sandboxCalls) SetRetention(
	ctx context.Context, req *schedulerpb.SetRetentionRequest,
) (*schedulerpb.Sandbox, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	l.Lifecycle.Confirmer.NoteChange(req.Ref)
	return l.Lifecycle.Editor.SetRetention(ctx, req)
}

func (c sandboxCalls) SetEgress(ctx context.Context, req *schedulerpb.SetEgressRequest) (*schedulerpb.Sandbox, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	l.Lifecycle.Confirmer.NoteChange(req.Ref)
	return l.Lifecycle.Editor.SetEgress(ctx, req)
}

func (c sandboxCalls) TakeRewind(
	_ context.Context, req *schedulerpb.TakeRewindRequest,
) (*schedulerpb.TakeRewindResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Lifecycle.Editor.TakeRewind(req)
}

func (c sandboxCalls) Delete(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.DeleteResponse{}, l.Lifecycle.Killer.Kill(ctx, ref)
}

func (c sandboxCalls) CatchUp(
	ctx context.Context, req *schedulerpb.CatchUpRequest,
) (*schedulerpb.CatchUpResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	l.Term.AwaitDirectory(ctx, req.DirectoryVersion)
	if l.Term.Directory.Current().Version < req.DirectoryVersion {
		return nil, failure.Errorf(failure.Unavailable, "it has not heard from the federation")
	}
	if err := l.Webhooks.Subscriber.Sync(); err != nil {
		return nil, err
	}
	if err := l.Lifecycle.Killer.KillRevoked(); err != nil {
		return nil, err
	}
	return &schedulerpb.CatchUpResponse{}, l.Syncer.SyncTenant(ctx, req.Tenant)
}

func (c sandboxCalls) describe(child lifecycle.Child) *schedulerpb.ForkResponse_Child {
	if child.Err != nil {
		reason := cmp.Or(failure.ReasonOf(child.Err), failure.Unavailable)
		return &schedulerpb.ForkResponse_Child{Code: uint32(failure.CodeOf(reason)), Error: failure.Message(child.Err)}
	}
	created := &schedulerpb.CreateResponse{Sandbox: child.Sandbox, Route: c.router.routeTo(child.Sandbox)}
	return &schedulerpb.ForkResponse_Child{Created: created}
}
