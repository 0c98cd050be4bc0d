package rpc

import (
	"context"

	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/scheduler/leader"
)

type eventCalls struct{ terms *leader.Terms }

func (c eventCalls) ListEvents(ctx context.Context, req *eventpb.ListRequest) (*eventpb.ListResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	// A sandbox's first event comes with its confirmation. This also verifies that the record is up to date.
	if err := l.Lifecycle.Confirmer.Confirm(ctx, req.Confirming); err != nil {
		return nil, err
	}
	page := l.Term.Record.Events.List(req)
	page.Known = page.Known || l.Term.Record.Get(req.SandboxId).GetTenant() == req.Tenant
	return page, nil
}

func (c eventCalls) GetWebhookStatus(_ context.Context, req *eventpb.StatusRequest) (*eventpb.StatusResponse, error) {
	l, err := c.terms.Verified()
	if err != nil {
		return nil, err
	}
	return &eventpb.StatusResponse{Webhooks: l.Webhooks.Statuses(req.Tenant)}, nil
}

func (c eventCalls) CheckWebhook(ctx context.Context, req *eventpb.CheckRequest) (*eventpb.CheckResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	l.Term.AwaitDirectory(ctx, req.DirectoryVersion)
	refusal, err := l.Webhooks.Check(ctx, req.Tenant, req.Url)
	return &eventpb.CheckResponse{Refusal: refusal}, err
}
