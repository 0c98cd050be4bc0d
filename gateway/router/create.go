package router

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
)

// This file is the gateway's side of a create, in the order in which it happens:
//
//  1. Candidates ranks the regions that the tenant may use by their distance.
//  2. If the request has an idempotency key, findRepeat looks for an earlier create with it.
//  3. createInFirst offers the sandbox to one region after another, until one makes it.
//  4. Create confirms it. A region removes a sandbox that is neither confirmed nor used, so
//     one that a region makes after it has been passed over does not stay.

const (
	maxCreates    = 4096
	createTimeout = 2 * time.Minute
)

// Candidates returns the regions where a tenant's new sandbox may go, nearest first.
func (r *Router) Candidates(tenant string, metadata map[string]string, from geo.Point) ([]*Region, error) {
	allowed, err := r.AllowedRegions(tenant, metadata)
	return geo.Rank(from, allowed), err
}

// Created is the outcome of a create that has succeeded.
type Created struct {
	Reply *schedulerpb.CreateResponse
	// Region has made the sandbox. It differs from FirstChoice after a failover.
	Region      *Region
	FirstChoice *Region
}

// Create makes a sandbox in the first of the candidates that can, and confirms it. It sets the
// request's Id, LastResort and OnlyWithImage.
func (r *Router) Create(ctx context.Context, req *schedulerpb.CreateRequest, candidates []*Region) (Created, error) {
	made, err := r.CreateUnconfirmed(ctx, req, candidates)
	if err != nil {
		return Created{}, err
	}
	made.Region.Confirm(made.Reply.Sandbox.Id)
	return made, nil
}

// CreateUnconfirmed is Create, for a caller that has a step to take before it confirms the sandbox.
func (r *Router) CreateUnconfirmed(
	ctx context.Context, req *schedulerpb.CreateRequest, candidates []*Region,
) (Created, error) {
	select {
	case r.creates <- struct{}{}:
		defer func() { <-r.creates }()
	default:
		return Created{}, noRoom("this gateway has %d creates in flight; try again", maxCreates)
	}
	bounded, cancel := context.WithTimeout(ctx, createTimeout)
	defer cancel()

	var refused refusals
	if req.Idempotency != nil && len(candidates) > 1 {
		candidates = findRepeat(bounded, req, candidates, &refused)
	}
	region, reply, err := r.createInFirst(bounded, req, candidates, &refused)
	if err != nil {
		return Created{}, err
	}
	if err := ctx.Err(); err != nil {
		return Created{}, err // nobody is left to give it to, so it is not confirmed
	}
	r.Routes.Remember(reply.Sandbox.Id, reply.Route)
	return Created{Reply: reply, Region: region, FirstChoice: candidates[0]}, nil
}

// CreatesInFlight returns how many calls of Create are under way.
func (r *Router) CreatesInFlight() int { return len(r.creates) }

// findRepeat asks every candidate that may be up for the request's key. If one has it, that is
// the only candidate left: the create there returns the first sandbox. Those that do not answer
// are dropped, so that the client does not wait for them twice.
func findRepeat(
	ctx context.Context, req *schedulerpb.CreateRequest, candidates []*Region, refused *refusals,
) []*Region {
	find := &schedulerpb.FindByKeyRequest{Tenant: req.Tenant, Key: req.Idempotency.Key}
	// This is read first. A confirmation that ends while we wait shows neither in an earlier answer, nor here.
	var confirming []string
	for _, region := range candidates {
		confirming = append(confirming, region.Confirming()...)
	}
	found, errs := AskEach(ctx, candidates, func(ctx context.Context, region *Region) (*schedulerpb.Sandbox, error) {
		if region.Absent() {
			return nil, errNotAsked
		}
		return CallQuickly(ctx, region, find, schedulerpb.SchedulerClient.FindByKey)
	})

	var unconfirmed, rest []*Region
	var newest int64
	for i, region := range candidates {
		sandbox := found[i]
		switch {
		case sandbox != nil && (sandbox.Confirmed || slices.Contains(confirming, sandbox.Id)):
			return []*Region{region} // the one that a client was given
		// Another gateway may be confirming one. It would be the last that was made.
		case sandbox != nil && (unconfirmed == nil || sandbox.StartedUnixMs > newest):
			unconfirmed = []*Region{region}
			newest = sandbox.StartedUnixMs
		case IsDown(errs[i]):
			refused.add(region, errs[i])
		default:
			rest = append(rest, region)
		}
	}
	if unconfirmed != nil {
		return unconfirmed
	}
	return rest
}

var errNotAsked = errors.New("the region was not asked, since it seems to be down")

// createInFirst tries the healthy regions in order, and then the others: one that has just
// come back is better than a refusal.
//
// Only the nearest region fetches a template's image. While it does, the create goes to a healthy
// region that has the image, or else comes back and waits.
func (r *Router) createInFirst(
	ctx context.Context, req *schedulerpb.CreateRequest, ranked []*Region, refused *refusals,
) (*Region, *schedulerpb.CreateResponse, error) {
	healthy, unhealthy := splitByHealth(ranked)
	order := slices.Concat(healthy, unhealthy)
	lastLikely := len(healthy) - 1
	var fetching *Region
	for i := 0; i < len(order); i++ {
		region := order[i]
		// Each region gets an ID of its own, so what a silent one makes later is nobody's.
		req.Id = r.newID(region.Name())
		// A region is given longer when no other is likely to do better.
		req.LastResort = i == lastLikely || i == len(order)-1
		req.OnlyWithImage = fetching != nil && region != fetching
		call := CallQuickly[schedulerpb.CreateRequest, schedulerpb.CreateResponse]
		if req.LastResort {
			call = CallPatiently
		}
		reply, err := call(ctx, region, req, schedulerpb.SchedulerClient.Create)
		if err == nil {
			return region, reply, r.checkReply(ctx, region, req.Id, reply)
		}

		isDurable := req.CheckpointIntervalMs != 0
		switch reason := failure.ReasonOf(err); {
		case isDurable && IsDown(err):
			r.discard(req.Tenant, req.Id)
		case reason == failure.Quota, reason == failure.Conflict: // the client's to mend
			return nil, nil, api.Errorf(RefusalStatus(reason), "%s", failure.Message(err))
		case errors.Is(ctx.Err(), context.Canceled):
			return nil, nil, ctx.Err()
		case reason == failure.Fetching && fetching == nil:
			fetching = region
			lastLikely = max(lastLikely, i) + 1
			order = slices.Insert(order, lastLikely, region)
			continue
		}
		refused.add(region, err)
	}
	return nil, nil, refused.asError()
}

func splitByHealth(regions []*Region) (healthy, unhealthy []*Region) {
	for _, region := range regions {
		if region.Healthy() {
			healthy = append(healthy, region)
		} else {
			unhealthy = append(unhealthy, region)
		}
	}
	return healthy, unhealthy
}

// discard kills, in the background, a durable sandbox that a silent region may have made. If
// it got as far as a standby, that would restore it, not knowing that no client has it.
func (r *Router) discard(tenant, id string) {
	r.workers.start(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, CallTimeout)
		defer cancel()
		ref := &schedulerpb.Ref{Tenant: tenant, Id: id}
		// If this fails, the sandbox ends at its timeout.
		_, _, _ = Follow(ctx, r, id, ref, schedulerpb.SchedulerClient.Delete)
	})
}

// refusals are the reasons why regions did not take a sandbox.
type refusals struct {
	reasons []string
	busy    bool // some region will have room soon
}

func (f *refusals) add(region *Region, err error) {
	f.reasons = append(f.reasons, Blame(region, err))
	if failure.ReasonOf(err) == failure.Busy {
		f.busy = true
	}
}

func (f *refusals) asError() error {
	const format = "no region can take the sandbox now; try again. %s"
	switch {
	case len(f.reasons) == 0:
		return api.Errorf(http.StatusServiceUnavailable, "no region has joined this deployment yet")
	case f.busy:
		return noRoom(format, strings.Join(f.reasons, "; "))
	default:
		return api.Errorf(http.StatusServiceUnavailable, format, strings.Join(f.reasons, "; "))
	}
}
