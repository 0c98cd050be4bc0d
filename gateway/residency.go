package gateway

import (
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/regions"
)

// findRegion takes a name as a user wrote it. field is for the error.
func (g *gateway) findRegion(field, name string) (*regions.Region, error) {
	if region := g.regions.Get(api.RegionName(name)); region != nil {
		return region, nil
	}
	var known []string
	for _, r := range g.regions.All() {
		known = append(known, r.Name())
	}
	return nil, badRequest("%s names %.80q, which is not a region; the regions are %s", field, name, strings.Join(known, ", "))
}

func (g *gateway) allowedRegions(tenantID string, metadata map[string]string) ([]*regions.Region, error) {
	names, _ := api.RegionsOf(metadata)
	for _, name := range names {
		if _, err := g.findRegion(api.MetadataRegions, name); err != nil {
			return nil, err
		}
	}
	tenant := g.directory.Current().Tenants[tenantID]
	allowed := slices.DeleteFunc(slices.Clone(g.regions.All()), func(r *regions.Region) bool { return !tenant.Allows(metadata, r.Name()) })
	if len(allowed) == 0 && len(tenant.GetRegions()) > 0 {
		return nil, badRequest("tenant %s may use only %s, and %s leaves none of those", tenantID, strings.Join(tenant.Regions, ", "), api.MetadataRegions)
	}
	return allowed, nil
}
