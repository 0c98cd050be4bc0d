package router

import (
	"context"
	"net/http"
	"strings"
	"sync"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/schedulerpb"
)

// A Question is something to ask of each of several regions.
type Question[Reply any] = func(context.Context, *Region) (Reply, error)

// Ask returns the Question that makes the same call everywhere, with CallQuickly.
func Ask[Req, Reply any](req *Req, method Method[Req, Reply]) Question[*Reply] {
	return func(ctx context.Context, region *Region) (*Reply, error) {
		return CallQuickly(ctx, region, req, method)
	}
}

// AskEach asks regions side by side. The replies and the errors are in the order of the regions.
func AskEach[Reply any](ctx context.Context, regions []*Region, ask Question[Reply]) ([]Reply, []error) {
	replies := make([]Reply, len(regions))
	errs := make([]error, len(regions))
	var asking sync.WaitGroup
	for i, region := range regions {
		asking.Go(func() { replies[i], errs[i] = ask(ctx, region) })
	}
	asking.Wait()
	return replies, errs
}

// AskAll returns the answers of a tenant's regions, and the names of those that give none. It
// fails only if none answers.
func AskAll[Reply any](
	ctx context.Context, r *Router, tenant string, ask Question[Reply],
) (answers []Reply, missing []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	regions := r.RegionsOf(tenant)
	replies, errs := AskEach(ctx, regions, ask)
	var reasons []string
	for i, region := range regions {
		if errs[i] == nil {
			answers = append(answers, replies[i])
			continue
		}
		missing = append(missing, region.Name())
		reasons = append(reasons, Blame(region, errs[i]))
	}
	if len(missing) > 0 && len(answers) == 0 {
		return nil, missing, api.Errorf(http.StatusServiceUnavailable,
			"no region is available; try again. %s", strings.Join(reasons, "; "))
	}
	return answers, missing, nil
}

// CatchUp waits a moment for a tenant's regions to act on the gateway's version of the directory.
// It names those that do not answer, which act on it when they are back.
func (r *Router) CatchUp(ctx context.Context, tenant string) (missing []string) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	req := &schedulerpb.CatchUpRequest{Tenant: tenant, DirectoryVersion: r.directory.Current().Version}
	_, missing, _ = AskAll(ctx, r, tenant, Ask(req, schedulerpb.SchedulerClient.CatchUp))
	return missing
}
