package router

import (
	"context"
	"errors"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// FindRoute returns a sandbox's route, from the cache if it can. BirthRegion must know the ID.
func (r *Router) FindRoute(ctx context.Context, id string) (*Route, *api.Error) {
	if route, ok := r.Routes.routes.Get(id); ok {
		return route, nil
	}
	route, region, err := r.AskRoute(ctx, id)
	if failure.ReasonOf(err) == failure.NotFound {
		return nil, api.SandboxGone(id, failure.Message(err))
	}
	if err != nil {
		return nil, Unavailable(region, err)
	}
	return route, nil
}

// AskRoute finds a sandbox wherever it is, and waits for one that is on its way. The region
// is as for Follow.
func (r *Router) AskRoute(ctx context.Context, id string) (*Route, *Region, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	region, route, err := Follow(ctx, r, id, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Route)
	if err == nil {
		r.Routes.Remember(id, route)
	}
	return route, region, err
}

// RefreshRoute asks the region of a route that has failed. It looks further only if mayFollow
// says that the call can still be repeated elsewhere.
func (r *Router) RefreshRoute(ctx context.Context, id string, old *Route, mayFollow bool) (*Route, error) {
	region := r.regions.Get(old.Region)
	if region == nil || mayFollow && old.Durable {
		fresh, _, err := r.AskRoute(ctx, id)
		return fresh, err
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	fresh, err := CallQuickly(ctx, region, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Route)
	if err == nil {
		r.Routes.Remember(id, fresh)
		return fresh, nil
	}
	if failure.ReasonOf(err) == failure.NotFound && region == r.BirthRegion(id) {
		return nil, err
	}
	if !mayFollow {
		r.Routes.Forget(id)
		return nil, errors.New("the call cannot follow it")
	}
	// A sandbox that is not durable does not fail over, so it is not waited for.
	if IsDown(err) && r.findOwner(ctx, id) == nil {
		return nil, err
	}
	fresh, _, err = r.AskRoute(ctx, id)
	return fresh, err
}
