package gateway

import (
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/regionclient"
)

// To a tenant, a region that is reserved for others is one that does not exist. The
// operator's tenant is "", and has them all.

// regionsOf returns those that may have something of a tenant's.
func (g *gateway) regionsOf(tenant string) []*regionclient.Region {
	return g.regionsWhere(tenant, (*directorypb.Region).MayHold)
}

// regionsServing leaves out those that the tenant is leaving.
func (g *gateway) regionsServing(tenant string) []*regionclient.Region {
	return g.regionsWhere(tenant, (*directorypb.Region).Serves)
}

func (g *gateway) regionsWhere(tenant string, has func(*directorypb.Region, string) bool) []*regionclient.Region {
	listed := g.directory.Current().Regions
	return slices.DeleteFunc(slices.Clone(g.regions.All()), func(r *regionclient.Region) bool {
		return listed[r.Name()] == nil || tenant != "" && !has(listed[r.Name()], tenant)
	})
}

func (g *gateway) isReserved(region *regionclient.Region) bool {
	return g.directory.Current().Regions[region.Name()].IsReserved()
}

// publicName is for a message to someone whose tenant is not known.
func (g *gateway) publicName(region *regionclient.Region) string {
	if g.isReserved(region) {
		return "(unnamed)"
	}
	return region.Name()
}

// findRegion takes a name as the operator wrote it. field is for the error.
func (g *gateway) findRegion(field, name string) (*regionclient.Region, error) {
	return g.findRegionOf("", field, name)
}

func (g *gateway) findRegionOf(tenant, field, name string) (*regionclient.Region, error) {
	if region := g.regions.Get(api.RegionName(name)); slices.Contains(g.regionsOf(tenant), region) {
		return region, nil
	}
	var known []string
	for _, r := range g.regionsServing(tenant) {
		known = append(known, r.Name())
	}
	return nil, badRequest("%s names %.80q, which is not a region; the regions are %s", field, name, strings.Join(known, ", "))
}

func (g *gateway) checkRegionNames(tenant string, metadata map[string]string) error {
	names, _ := api.RegionsOf(metadata)
	for _, name := range names {
		if _, err := g.findRegionOf(tenant, api.MetadataRegions, name); err != nil {
			return err
		}
	}
	return nil
}

// allowedRegions returns where something new of a tenant's may go.
func (g *gateway) allowedRegions(tenantID string, metadata map[string]string) ([]*regionclient.Region, error) {
	tenant := g.directory.Current().Tenants[tenantID]
	allowed := slices.DeleteFunc(g.regionsServing(tenantID), func(r *regionclient.Region) bool { return !tenant.Allows(metadata, r.Name()) })
	switch _, limited := api.RegionsOf(metadata); {
	case len(allowed) > 0:
	case len(tenant.GetRegions()) > 0:
		return nil, badRequest("tenant %s may use only %s, and %s leaves none of those", tenantID, strings.Join(tenant.Regions, ", "), api.MetadataRegions)
	case limited:
		return nil, badRequest("no region in %s takes sandboxes of tenant %s now; GET /regions lists those that do", api.MetadataRegions, tenantID)
	}
	return allowed, nil
}
