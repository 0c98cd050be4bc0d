package rpc

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// reservations keeps a region that is reserved for some tenants apart from the others. Such a
// region takes nothing new from other tenants, whatever its caller believes. And as a caller, it
// neither learns nor plants anything of theirs.
type reservations struct {
	region    string
	terms     *leader.Terms
	record    *state.Store
	directory term.Directory
}

func (r *reservations) enforce(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		peer := identity.Caller(ctx).Region // empty for a gateway
		if peer != "" {
			if err := r.checkPeer(peer, req.Any()); err != nil {
				return nil, err
			}
		}
		if tenant, ok := arrivalIn(req.Any()); ok {
			l, err := r.terms.Current()
			if err != nil {
				return nil, err
			}
			endArrival := l.Vacater.BeginArrival(tenant)
			defer endArrival()
			if err := r.checkServed(ctx, l.Term, tenant, req.Any()); err != nil {
				return nil, err
			}
		}
		reply, err := next(ctx, req)
		if err == nil && peer != "" {
			r.hideFrom(peer, reply.Any())
		}
		return reply, err
	}
}

// arrivalIn returns the tenant of a request that adds something to the region.
func arrivalIn(req any) (tenant string, ok bool) {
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

func (r *reservations) checkServed(ctx context.Context, t *term.Term, tenant string, req any) error {
	if req, ok := req.(interface{ GetDirectoryVersion() uint64 }); ok {
		t.AwaitDirectory(ctx, req.GetDirectoryVersion())
	}
	switch ref := refIn(req); {
	case r.directory.Current().Regions[r.region].Serves(tenant):
		return nil
	case ref == nil:
		return failure.Errorf(failure.Unavailable, "it is reserved for other tenants")
	case r.record.Get(ref.Id).GetTenant() == tenant:
		return failure.Errorf(failure.Conflict, "region %s is now reserved for other tenants, "+
			"and takes no copies of the sandbox; try again once it has moved", r.region)
	default:
		return nil // it is not here, and the call says where it has gone
	}
}

// checkPeer refuses another region's call about a tenant that is none of its business.
func (r *reservations) checkPeer(peer string, req any) error {
	current := r.directory.Current()
	if tenant, ok := arrivalIn(req); ok && !peers.MayHaveDataOf(current, peer, tenant) {
		return failure.Errorf(failure.Unavailable, "it does not know region %s to serve that tenant", peer)
	}
	switch req := req.(type) {
	case *schedulerpb.StatusRequest: // nodes' reports name templates and sandboxes
		region := current.Regions[peer]
		req.WithNodes = req.WithNodes && region != nil && !region.IsReserved()
	case *state.Replica:
		return r.checkReplica(req)
	}
	return nil
}

// checkReplica refuses one that names anything of another tenant's.
func (r *reservations) checkReplica(replica *state.Replica) error {
	s := replica.Sandbox
	owners := []string{
		r.record.Replica(s.GetId()).GetSandbox().GetTenant(),
		r.record.Tombstone(s.GetId()).GetTenant(),
		replica.Checkpoint.GetSaved().GetSpec().GetImage().GetTenant(),
	}
	isOther := func(owner string) bool { return owner != "" && owner != s.GetTenant() }
	if slices.ContainsFunc(owners, isOther) || len(s.GetMounts()) > 0 {
		return failure.Errorf(failure.Conflict, "the replica is not the caller's own")
	}
	return nil
}

// hideFrom empties a reply about a sandbox that is none of a region's business.
func (r *reservations) hideFrom(peer string, reply any) {
	resolved, ok := reply.(*schedulerpb.ResumeResponse)
	if ok && !peers.MayHaveDataOf(r.directory.Current(), peer, resolved.Sandbox.GetTenant()) {
		resolved.Reset()
	}
}
