package rpc

import (
	"context"
	"errors"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/expiry"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// forPeers has what only other regions may call. Status is for them and for gateways, and all
// the rest is for gateways.
var forPeers = map[string]bool{
	schedulerpb.SchedulerReceiveProcedure:    true,
	schedulerpb.SchedulerHoldProcedure:       true,
	schedulerpb.SchedulerReviewProcedure:     true,
	schedulerpb.SchedulerOfferImageProcedure: true,
	schedulerpb.SchedulerKeepImageProcedure:  true,
}

// A gate has the checks that every call passes.
type gate struct {
	name   string // the scheduler's
	terms  *leader.Terms
	record *state.Store
	clock  *expiry.Clock
}

// admit checks the caller's role and release, and lets only Status through a quarantine.
func (g *gate) admit(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		procedure := req.Spec().Procedure
		isStatus := procedure == schedulerpb.SchedulerStatusProcedure
		isPeer := identity.Caller(ctx).Role == identity.Scheduler
		if !isStatus && g.record.OperatorState().Quarantined {
			return nil, term.ErrQuarantined
		}
		if !isStatus && isPeer != forPeers[procedure] {
			return nil, connect.NewError(connect.CodePermissionDenied, errors.New("this role may not make that call"))
		}
		if err := stored.CheckKnown(req.Any().(proto.Message)); err != nil { // or an option would go unheeded
			return nil, failure.Errorf(failure.Unavailable, "scheduler %s is older than the request: %v", g.name, err)
		}
		if !isPeer {
			g.clock.Tick()
		}
		return next(ctx, req)
	}
}

// confirmNotFound sees to it that no call denies a sandbox which lives on elsewhere, at whatever
// point the call has missed it.
func (g *gate) confirmNotFound(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		reply, err := next(ctx, req)
		if failure.ReasonOf(withReason(err)) != failure.NotFound {
			return reply, err
		}
		if doubt := g.checkEnded(ctx, refIn(req.Any())); doubt != nil {
			return nil, doubt
		}
		return nil, err
	}
}

func (g *gate) checkEnded(ctx context.Context, ref *schedulerpb.Ref) error {
	tombstone := g.record.Tombstone(ref.GetId())
	// A call into a sandbox has no tenant. Another tenant learns nothing.
	if tombstone == nil || ref.Tenant != "" && ref.Tenant != tombstone.Tenant {
		return nil
	}
	l, err := g.terms.Current()
	if err != nil {
		return err
	}
	return l.Durable.Ownership.CheckEnded(ctx, ref.Id, failure.Elsewhere)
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
