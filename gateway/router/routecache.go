package router

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/schedulerpb"
)

const maxRoutes = 100_000

// A Route says which node runs which copy of a sandbox.
type Route = schedulerpb.RouteResponse

// A RouteCache remembers where sandboxes are. A stale route does no harm, since the node checks
// the sandbox and its epoch. It is safe for concurrent use.
type RouteCache struct {
	routes *lru.Cache[string, *Route]
	owners *lru.Cache[string, string] // the regions of the sandboxes that have left their first
}

func newRouteCache() *RouteCache {
	// These fail only for a size below one.
	routes, _ := lru.New[string, *Route](maxRoutes)
	owners, _ := lru.New[string, string](maxRoutes)
	return &RouteCache{routes: routes, owners: owners}
}

// Remember notes a sandbox's region, and its route if that leads to a node. The route may be nil.
func (c *RouteCache) Remember(id string, route *Route) {
	c.SetOwner(id, route.GetRegion())
	if route == nil || route.Paused {
		c.Forget(id)
	} else {
		c.routes.Add(id, route)
	}
}

// Forget drops a sandbox's route, and keeps its region.
func (c *RouteCache) Forget(id string) { c.routes.Remove(id) }

// Recent returns the IDs of the last n sandboxes to be used, oldest first.
func (c *RouteCache) Recent(n int) []string {
	all := c.routes.Keys()
	return all[max(0, len(all)-n):]
}

// owner returns "" for the region that the ID names.
func (c *RouteCache) owner(id string) string {
	name, _ := c.owners.Get(id)
	return name
}

// SetOwner takes "" for the region that the ID names.
func (c *RouteCache) SetOwner(id, region string) {
	born, _ := ids.BirthRegion(id)
	if region == born || region == "" {
		c.owners.Remove(id)
	} else {
		c.owners.Add(id, region)
	}
}
