// Package router decides which region a call goes to. It chooses one for a new sandbox and
// fails over to the next (create.go), and it follows a sandbox that has moved or is being
// restored in another region (follow.go). It knows nothing of HTTP handlers, but an error
// that is meant for the user is an *api.Error.
package router

import (
	"context"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/regionclient"
)

// A Region is a connection to one region's schedulers.
type Region = regionclient.Region

// Regions are the regions of a deployment. A *regionclient.Set is one.
type Regions interface {
	// All returns them in the order of their names. The slice must not be modified.
	All() []*Region
	// Get returns nil if there is no such region.
	Get(name string) *Region
}

// A Directory is the gateway's view of the federation.
type Directory interface {
	// Current returns the cached directory, which must not be modified.
	Current() *directorypb.Directory
	// Ownerships asks the federation for the ownership records of sandboxes.
	Ownerships(ctx context.Context, ids []string) (map[string]*directorypb.Ownership, error)
}

// A Router is safe for concurrent use.
type Router struct {
	// Routes remembers where sandboxes were last seen.
	Routes *RouteCache

	regions   Regions
	directory Directory
	newID     func(region string) string
	creates   chan struct{} // a token for each create in flight
	searches  *searches
	workers   *workers
}

// New returns a Router, which has to be closed. newID makes an ID that names a region.
func New(regions Regions, directory Directory, newID func(region string) string) *Router {
	r := &Router{
		Routes:    newRouteCache(),
		regions:   regions,
		directory: directory,
		newID:     newID,
		creates:   make(chan struct{}, maxCreates),
		workers:   newWorkers(),
	}
	r.searches = newSearches(r.lookUp, r.workers)
	return r
}

// Close ends what the Router does in the background, and waits for that.
func (r *Router) Close() { r.workers.stop() }
