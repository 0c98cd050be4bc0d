package router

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
)

// A reserved region's hosts may be a customer's own. So it is asked about a sandbox, and is
// believed about one, only if the sandbox was born there or its ownership record names it.

const ownershipTimeout = 2 * time.Second

var errNoFederation = errors.New("no region has a lease from the federation")

// An entitlement says whether a region may have a certain sandbox. doubt is not nil if the
// federation could not be asked.
type entitlement func(*Region) (ok bool, doubt error)

// entitlement returns a sandbox's. It asks the federation at most once, and only for a reserved region.
func (r *Router) entitlement(ctx context.Context, id string) entitlement {
	born, _ := ids.BirthRegion(id)
	ownership := sync.OnceValues(func() (*directorypb.Ownership, error) {
		if !slices.ContainsFunc(r.regions.All(), r.hasLease) {
			return nil, errNoFederation
		}
		ctx, cancel := context.WithTimeout(ctx, ownershipTimeout)
		defer cancel()
		records, err := r.directory.Ownerships(ctx, []string{id})
		return records[id], err
	})
	return func(region *Region) (bool, error) {
		name := region.Name()
		if name == born || !r.IsReserved(region) {
			return true, nil
		}
		record, err := ownership()
		if errors.Is(err, errNoFederation) {
			// There is only the region's word. After a forced failover, that has to do.
			return true, err
		}
		return record.GetOwner() == name || record.GetStandby() == name, err
	}
}

// hasLease reports whether a shared region shows that the federation is at work.
func (r *Router) hasLease(region *Region) bool {
	if r.IsReserved(region) || region.Absent() {
		return false
	}
	status, _ := region.Status()
	return status.GetLeased() && len(status.GetOperatorState().GetForced()) == 0
}

// checkReply refuses a reply that would get its user the tokens of another's sandbox or
// volume. asked is the ID that the call was about.
func (r *Router) checkReply(ctx context.Context, region *Region, asked string, reply any) error {
	if !r.IsReserved(region) {
		return nil
	}
	for _, id := range idsIn(reply) {
		if id == "" || id == asked {
			continue
		}
		mayHave := r.entitlement(ctx, id)
		if ok, doubt := mayHave(region); !ok || doubt != nil {
			return api.Errorf(http.StatusServiceUnavailable,
				"region %s has answered for something that is not known to be its own; try again", region.Name())
		}
	}
	return nil
}

// idsIn returns the IDs of what a reply describes.
func idsIn(reply any) []string {
	var found []string
	switch reply := reply.(type) {
	case interface{ GetId() string }:
		found = append(found, reply.GetId())
	case interface{ GetSandbox() *schedulerpb.Sandbox }:
		found = append(found, reply.GetSandbox().GetId())
	case *schedulerpb.ForkResponse:
		for _, child := range reply.GetChildren() {
			found = append(found, child.GetCreated().GetSandbox().GetId())
		}
	}
	return found
}
