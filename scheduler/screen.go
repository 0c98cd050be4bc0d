package scheduler

import (
	"context"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/state"
)

// screen keeps the two sides of a reservation apart. A reserved region takes nothing new
// from other tenants, whatever its caller believes. And as a caller, it neither learns nor
// plants anything of theirs.
func (s *scheduler) screen(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		peer := identity.Caller(ctx).Region // empty for a gateway
		if peer != "" {
			if err := s.checkPeer(peer, req.Any()); err != nil {
				return nil, err
			}
		}
		if tenant, ok := newcomerIn(req.Any()); ok {
			l, err := s.leading()
			if err != nil {
				return nil, err
			}
			// Counted before the check, so that vacate sees every call that has passed it.
			l.departures.arriving.edit(tenant, func(calls *int) { *calls++ })
			defer l.departures.arriving.edit(tenant, func(calls *int) { *calls-- })
			if err := l.checkServed(ctx, tenant, req.Any()); err != nil {
				return nil, err
			}
		}
		reply, err := next(ctx, req)
		if err == nil && peer != "" {
			if review, ok := reply.Any().(*schedulerpb.ResumeResponse); ok && !s.mayHold(peer, review.Sandbox.GetTenant()) {
				review.Reset()
			}
		}
		return reply, err
	}
}

// newcomerIn returns the tenant of a request that adds something to the region.
func newcomerIn(req any) (tenant string, ok bool) {
	switch req := req.(type) {
	case *schedulerpb.CreateRequest:
		return req.Tenant, true
	case *schedulerpb.ForkRequest:
		return req.Ref.GetTenant(), true
	case *schedulerpb.CreateSnapshotRequest:
		return req.Sandbox.GetTenant(), true
	case *schedulerpb.CreateVolumeRequest:
		return req.Volume.GetTenant(), true
	case *schedulerpb.ReceiveRequest:
		return req.Sandbox.GetTenant(), true
	case *state.Replica:
		return req.Sandbox.GetTenant(), true
	}
	return "", false
}

func (l *leader) checkServed(ctx context.Context, tenant string, req any) error {
	if req, ok := req.(interface{ GetDirectoryVersion() uint64 }); ok {
		l.awaitDirectory(ctx, req.GetDirectoryVersion())
	}
	switch ref := refIn(req); {
	case l.directory.Current().Regions[l.cfg.Region.Name].Serves(tenant):
		return nil
	case ref == nil:
		return unavailable("it is reserved for other tenants")
	case l.record.Get(ref.Id).GetTenant() == tenant:
		return conflict("region %s is now reserved for other tenants, and takes no copies of the sandbox; try again once it has moved", l.cfg.Region.Name)
	}
	return nil // it is not here, and the call says where it has gone
}

// checkPeer refuses another region's call about a tenant that is none of its business.
func (s *scheduler) checkPeer(peer string, req any) error {
	switch req := req.(type) {
	case *schedulerpb.StatusRequest: // nodes' reports name templates and sandboxes
		region := s.directory.Current().Regions[peer]
		req.WithNodes = req.WithNodes && region != nil && !region.IsReserved()
	case *state.Replica:
		if s.mayHold(peer, req.Sandbox.GetTenant()) {
			return s.checkReplica(req)
		}
	}
	if tenant, ok := newcomerIn(req); ok && !s.mayHold(peer, tenant) {
		return unavailable("it does not know region %s to serve that tenant", peer)
	}
	return nil
}

// checkReplica refuses one that lays claim to what is another tenant's.
func (s *scheduler) checkReplica(r *state.Replica) error {
	sandbox := r.Sandbox
	for _, owner := range []string{
		s.record.Replica(sandbox.GetId()).GetSandbox().GetTenant(), s.record.Tombstone(sandbox.GetId()).GetTenant(), r.Checkpoint.GetSaved().GetSpec().GetImage().GetTenant(),
	} {
		if owner != "" && owner != sandbox.GetTenant() || len(sandbox.GetMounts()) > 0 {
			return conflict("the replica is not the caller's own")
		}
	}
	return nil
}
