package routertest

import (
	"cmp"
	"context"
	"slices"

	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// A scheduler answers for a Region.
type scheduler struct {
	schedulerpb.UnimplementedSchedulerHandler
	region *Region
}

// serve notes a call, and answers it under the region's lock unless it is to fail.
func serve[Reply any](r *Region, call, id string, answer func() (*Reply, error)) (*Reply, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[call] = append(r.calls[call], id)
	if err := r.failures[call]; err != nil {
		return nil, err
	}
	return answer()
}

// checkHas returns nil if the region answers for a tenant's sandbox. The caller holds mu.
func (r *Region) checkHas(tenant, id string) error {
	switch {
	case r.routes[id] != nil && tenant == Tenant:
		return nil
	case r.routes[id] == nil && r.locations[id] != nil:
		return failure.Errorf(failure.Elsewhere, "it is not here now")
	default:
		return failure.New(failure.NotFound, nil)
	}
}

func (s *scheduler) Status(context.Context, *schedulerpb.StatusRequest) (*schedulerpb.StatusResponse, error) {
	return &schedulerpb.StatusResponse{Leading: true, ReadyNodes: 1, Leased: true}, nil
}

func (s *scheduler) Create(_ context.Context, req *schedulerpb.CreateRequest) (*schedulerpb.CreateResponse, error) {
	r := s.region
	return serve(r, "Create", req.Id, func() (*schedulerpb.CreateResponse, error) {
		switch {
		case r.lacksImage && req.OnlyWithImage:
			return nil, failure.Errorf(failure.Unavailable, "it lacks the image")
		case r.lacksImage && !req.LastResort:
			return nil, failure.Errorf(failure.Fetching, "the image is on its way")
		}
		key := req.Idempotency.GetKey()
		id := cmp.Or(r.keys[key], req.Id)
		if key != "" {
			r.keys[key] = id
		}
		r.put(id, &router.Route{Epoch: 1})
		return &schedulerpb.CreateResponse{Sandbox: &schedulerpb.Sandbox{Id: id}, Route: r.routes[id]}, nil
	})
}

func (s *scheduler) FindByKey(_ context.Context, req *schedulerpb.FindByKeyRequest) (*schedulerpb.Sandbox, error) {
	r := s.region
	return serve(r, "FindByKey", req.Key, func() (*schedulerpb.Sandbox, error) {
		id := r.keys[req.Key]
		if id == "" {
			return nil, failure.New(failure.NotFound, nil)
		}
		return &schedulerpb.Sandbox{Id: id, Confirmed: slices.Contains(r.calls["Confirm"], id)}, nil
	})
}

func (s *scheduler) Confirm(_ context.Context, req *schedulerpb.ConfirmRequest) (*schedulerpb.ConfirmResponse, error) {
	r := s.region
	r.locked(func() { r.calls["Confirm"] = append(r.calls["Confirm"], req.Ids...) })
	return &schedulerpb.ConfirmResponse{}, nil
}

func (s *scheduler) Get(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.Sandbox, error) {
	return serve(s.region, "Get", ref.Id, func() (*schedulerpb.Sandbox, error) {
		return &schedulerpb.Sandbox{Id: ref.Id}, s.region.checkHas(ref.Tenant, ref.Id)
	})
}

func (s *scheduler) Delete(_ context.Context, ref *schedulerpb.Ref) (*schedulerpb.DeleteResponse, error) {
	r := s.region
	return serve(r, "Delete", ref.Id, func() (*schedulerpb.DeleteResponse, error) {
		if err := r.checkHas(ref.Tenant, ref.Id); err != nil {
			return nil, err
		}
		delete(r.routes, ref.Id)
		delete(r.locations, ref.Id)
		return &schedulerpb.DeleteResponse{}, nil
	})
}

func (s *scheduler) Route(_ context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.RouteResponse, error) {
	return serve(s.region, "Route", req.Id, func() (*schedulerpb.RouteResponse, error) {
		return s.region.routes[req.Id], s.region.checkHas(Tenant, req.Id)
	})
}

func (s *scheduler) Resume(_ context.Context, req *schedulerpb.ResumeRequest) (*schedulerpb.ResumeResponse, error) {
	r := s.region
	id := req.Ref.Id
	return serve(r, "Resume", id, func() (*schedulerpb.ResumeResponse, error) {
		r.put(id, &router.Route{Epoch: r.routes[id].GetEpoch() + 1})
		return &schedulerpb.ResumeResponse{Sandbox: &schedulerpb.Sandbox{Id: id}, Route: r.routes[id]}, nil
	})
}

func (s *scheduler) Locate(_ context.Context, req *schedulerpb.RouteRequest) (*schedulerpb.Location, error) {
	return serve(s.region, "Locate", req.Id, func() (*schedulerpb.Location, error) {
		return cmp.Or(s.region.locations[req.Id], &schedulerpb.Location{}), nil
	})
}
