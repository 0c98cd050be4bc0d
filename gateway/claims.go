package gateway

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/regionclient"
)

// A reserved region's hosts may be a customer's own. It is asked about a sandbox, and is
// believed about one, only if that was born there or has a title that names the region.

const titleTimeout = 2 * time.Second

var errNoFederation = errors.New("no region has a lease from the federation")

// claimOf returns a function that says whether a region may have a sandbox. That asks
// the federation at most once, and only for a reserved region.
func (g *gateway) claimOf(ctx context.Context, id string) func(*regionclient.Region) (bool, error) {
	born, _ := ids.BirthRegion(id)
	title := sync.OnceValues(func() (*directorypb.Ownership, error) {
		if !slices.ContainsFunc(g.regions.All(), g.hasLease) {
			return nil, errNoFederation
		}
		ctx, cancel := context.WithTimeout(ctx, titleTimeout)
		defer cancel()
		titles, err := g.directory.Ownerships(ctx, []string{id})
		return titles[id], err
	})
	return func(region *regionclient.Region) (bool, error) {
		if name := region.Name(); name != born && g.isReserved(region) {
			title, err := title()
			// Without a federation there is only the region's word. After a forced failover, that has to do.
			return title.GetOwner() == name || title.GetStandby() == name || errors.Is(err, errNoFederation), err
		}
		return true, nil
	}
}

// hasLease reports whether a shared region shows that the federation is at work.
func (g *gateway) hasLease(region *regionclient.Region) bool {
	status, _ := region.Status()
	return !g.isReserved(region) && !region.Absent() && status.GetLeased() && len(status.GetOperatorState().GetForced()) == 0
}

// whereIs returns nil if a region that may have the sandbox does not answer. name is what a user may be told of it.
func (g *gateway) whereIs(ctx context.Context, id string, region *regionclient.Region, mayHave func(*regionclient.Region) (bool, error)) (_ *schedulerpb.Location, name string) {
	ok, doubt := mayHave(region)
	name = region.Name()
	if doubt != nil {
		name = g.publicName(region)
	}
	switch {
	case !ok && doubt == nil:
		return &schedulerpb.Location{}, name
	case !ok, region.Absent():
		return nil, name
	}
	// Not cancelled with the call, which would cost the connection.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), spreadTimeout)
	defer cancel()
	where, _ := regionclient.Call(ctx, region, regionclient.Hasty, &schedulerpb.RouteRequest{Id: id}, schedulerpb.SchedulerClient.Locate)
	return where, name
}

// checkClaims refuses an answer that would get its user the tokens of another's sandbox
// or volume. asked is the ID that the call was about.
func (g *gateway) checkClaims(ctx context.Context, region *regionclient.Region, asked string, reply any) error {
	if !g.isReserved(region) {
		return nil
	}
	var claimed []string
	switch reply := reply.(type) {
	case interface{ GetId() string }:
		claimed = []string{reply.GetId()}
	case interface{ GetSandbox() *schedulerpb.Sandbox }:
		claimed = []string{reply.GetSandbox().GetId()}
	case *schedulerpb.ForkResponse:
		for _, child := range reply.GetChildren() {
			claimed = append(claimed, child.GetCreated().GetSandbox().GetId())
		}
	}
	for _, id := range claimed {
		if id == "" || id == asked {
			continue
		}
		if ok, doubt := g.claimOf(ctx, id)(region); !ok || doubt != nil {
			return api.Errorf(http.StatusServiceUnavailable, "region %s has answered for something that is not known to be its own; try again", region.Name())
		}
	}
	return nil
}
