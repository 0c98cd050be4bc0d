package scheduler

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
)

// forPeers holds what other regions may call. Status is for gateways too.
var forPeers = map[string]bool{
	schedulerpb.SchedulerReceiveProcedure:    true,
	schedulerpb.SchedulerHoldProcedure:       true,
	schedulerpb.SchedulerReviewProcedure:     true,
	schedulerpb.SchedulerOfferImageProcedure: true,
}

// intercept checks the caller's role and release, and sees to it that no call denies a sandbox
// which lives on elsewhere, at whatever point it has missed it.
func (s *scheduler) intercept(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		procedure, isPeer := req.Spec().Procedure, identity.Caller(ctx).Role == identity.Scheduler
		if isPeer != forPeers[procedure] && procedure != schedulerpb.SchedulerStatusProcedure {
			return nil, connect.NewError(connect.CodePermissionDenied, errors.New("this role may not make that call"))
		}
		if err := stored.CheckKnown(req.Any().(proto.Message)); err != nil { // or an option would go unheeded
			return nil, unavailable("scheduler %s is older than the request: %v", s.cfg.Credentials.Name, err)
		}
		if !isPeer {
			s.gatewayCalledUnixMs.Store(time.Now().UnixMilli())
		}
		reply, err := next(ctx, req)
		if connect.CodeOf(err) != connect.CodeNotFound {
			return reply, err
		}
		// A call into a sandbox has no tenant.
		ref := refIn(req.Any())
		if trace := s.record.Tombstone(ref.GetId()); trace == nil || ref.Tenant != "" && ref.Tenant != trace.Tenant {
			return nil, err
		}
		l, doubt := s.leading()
		if doubt == nil {
			doubt = l.checkEnded(ctx, ref.Id, schedulerpb.CodeElsewhere)
		}
		if doubt != nil {
			return nil, doubt
		}
		return nil, err
	}
}

// refIn returns the sandbox that a request is about, or nil.
func refIn(req any) *schedulerpb.Ref {
	switch req := req.(type) {
	case *schedulerpb.Ref:
		return req
	case *schedulerpb.RouteRequest:
		return &schedulerpb.Ref{Id: req.Id}
	case *schedulerpb.TakeRewindRequest:
		return &schedulerpb.Ref{Id: req.Id}
	case *schedulerpb.CreateSnapshotRequest:
		return req.Sandbox
	case interface{ GetRef() *schedulerpb.Ref }:
		return req.GetRef()
	}
	return nil
}
