// Package names finds a tenant's sandbox by its skerry.name, and keeps each name to one sandbox
// (create.go). The federation has a name record for each, with the ID of the sandbox that was last given it.
// An error that is meant for the user is an *api.Error.
package names

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/directory"
)

// federationWait is how long the federation may be silent before the regions are asked instead. It is longer
// than the federation keeps a creator waiting for its turn.
const federationWait = directory.WatchWait + 1500*time.Millisecond

// Federation has the name records. A *directory.Cache is one.
type Federation interface {
	FindName(context.Context, *directorypb.FindNameRequest) (*directorypb.FindNameResponse, error)
	SetName(context.Context, *directorypb.SetNameRequest) (id string, _ error)
}

// A Registry keeps no state, and is safe for concurrent use.
type Registry struct {
	Router     *router.Router
	Federation Federation
}

// Check refuses a name that a new sandbox cannot have.
func (r *Registry) Check(name string) error {
	switch err := api.CheckName(name); {
	case err != nil:
		return httpx.BadRequest("%s: %v", api.MetadataName, err)
	case r.Router.BirthRegion(strings.ToLower(name)) != nil: // a host name has no case
		return httpx.BadRequest("%s %q looks like a sandbox's ID; put a hyphen in it", api.MetadataName, name)
	case name == "metrics":
		return httpx.BadRequest("%s cannot be %q, which is a route under /sandboxes; choose another", api.MetadataName, name)
	}
	return nil
}

// Resolve returns the ID that a name stands for. That sandbox may have ended lately. Any other
// text is returned as it is: an ID, or what no sandbox is called.
func (r *Registry) Resolve(ctx context.Context, tenant, text string) (string, error) {
	if r.Router.BirthRegion(text) != nil || api.CheckName(text) != nil {
		return text, nil
	}
	n := name{tenant, text}
	record, err := r.find(ctx, n, &directorypb.FindNameRequest{Key: n.key()})
	if err != nil {
		return "", err
	}
	if record.Id != "" {
		return record.Id, nil
	}
	if found := r.searchRegions(ctx, n); found != nil {
		return found.Id, nil
	}
	return text, nil
}

// A name is one of a tenant's.
type name struct{ tenant, text string }

func (n name) key() string { return directorypb.NameKey(n.tenant, n.text) }

// find reads a name's record. While the federation cannot be reached, a region that has the sandbox
// stands in for it, unless that is durable. A failover confirms a durable sandbox, even one whose
// create has lost the name to another.
func (r *Registry) find(
	ctx context.Context, n name, req *directorypb.FindNameRequest,
) (*directorypb.FindNameResponse, error) {
	briefly, cancel := context.WithTimeout(ctx, federationWait)
	defer cancel()
	record, err := r.Federation.FindName(briefly, req)
	if errors.Is(err, directory.ErrUnreachable) {
		if found := r.searchRegions(ctx, n); found != nil && !found.Durable() {
			return &directorypb.FindNameResponse{Id: found.Id}, nil
		}
		record, err = r.Federation.FindName(ctx, req)
	}
	if err != nil {
		return nil, n.explain(err)
	}
	return record, nil
}

// explain turns the federation's error into one for the user.
func (n name) explain(err error) error {
	if errors.Is(err, directory.ErrUnreachable) {
		return api.Errorf(http.StatusServiceUnavailable,
			"the federation, which knows what sandbox has the name %q, is unavailable; try again, or use an ID", n.text)
	}
	return api.Errorf(http.StatusServiceUnavailable, "the name %q: %s", n.text, failure.Message(err))
}

// searchRegions returns a confirmed sandbox with the name, or nil if no region that answers has
// one. This also finds a sandbox that the federation has forgotten, by being restored from a backup.
func (r *Registry) searchRegions(ctx context.Context, n name) *schedulerpb.Sandbox {
	ctx, cancel := context.WithTimeout(ctx, router.AskTimeout)
	defer cancel()
	regions := slices.DeleteFunc(r.Router.RegionsOf(n.tenant), (*router.Region).Absent)
	req := &schedulerpb.ListRequest{
		Tenant:    n.tenant,
		Metadata:  map[string]string{api.MetadataName: n.text},
		Ascending: true,
		Limit:     1,
	}
	pages, _ := router.AskEach(ctx, regions, router.Ask(req, schedulerpb.SchedulerClient.List))
	var found []*schedulerpb.Sandbox
	for _, page := range pages {
		found = append(found, page.GetSandboxes()...)
	}
	if len(found) == 0 {
		return nil
	}
	return slices.MinFunc(found, schedulerpb.CompareStart)
}
