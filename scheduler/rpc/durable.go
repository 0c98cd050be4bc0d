package rpc

import (
	"context"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/leader"
)

type durableCalls struct {
	terms  *leader.Terms
	router router
}

func (c durableCalls) Checkpoint(ctx context.Context, ref *schedulerpb.Ref) (*schedulerpb.Sandbox, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	l.Lifecycle.Confirmer.NoteChange(ref)
	return l.Durable.Protector.Checkpoint(ctx, ref)
}

func (c durableCalls) Migrate(
	ctx context.Context, req *schedulerpb.MigrateRequest,
) (*schedulerpb.ResumeResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return c.router.withRoute(l.Durable.Mover.Migrate(ctx, req))
}

// The rest are for other regions.

func (c durableCalls) Receive(ctx context.Context, req *schedulerpb.ReceiveRequest) (*nodepb.Saved, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Durable.Standby.Receive(ctx, identity.Caller(ctx).Region, req)
}

// Hold is the name on the wire for putting a replica.
func (c durableCalls) Hold(ctx context.Context, req *schedulerpb.Replica) (*schedulerpb.PutReplicaResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.PutReplicaResponse{}, l.Durable.Standby.PutReplica(identity.Caller(ctx).Region, req)
}

// Review is the name on the wire for resolving a sandbox's ownership. If the sandbox has been
// handed over, it returns once that runs here and has a standby.
func (c durableCalls) Review(ctx context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.ResumeResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	s, isOurs, err := l.Durable.Failover.Resolve(ctx, req.Id)
	if !isOurs {
		return &schedulerpb.ResumeResponse{}, err
	}
	s, err = l.Durable.Protector.Acknowledge(ctx, s)
	return c.router.withRoute(&schedulerpb.ResumeResponse{Sandbox: s}, err)
}

func (c durableCalls) OfferImage(ctx context.Context, req *directorypb.Image) (*nodepb.Source, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return l.Store.OfferImage(ctx, req, identity.Caller(ctx).Region)
}

func (c durableCalls) KeepImage(
	ctx context.Context, req *schedulerpb.KeepImageRequest,
) (*schedulerpb.KeepImageResponse, error) {
	l, err := c.terms.Current()
	if err != nil {
		return nil, err
	}
	return &schedulerpb.KeepImageResponse{}, l.Store.KeepImage(ctx, req, identity.Caller(ctx).Region)
}
