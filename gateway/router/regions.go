package router

import (
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/ids"
)

// To a tenant, a region that is reserved for others is one that does not exist. The
// operator's tenant is "", and has them all.

// Regions returns all regions, in the order of their names. The slice must not be modified.
func (r *Router) Regions() []*Region { return r.regions.All() }

// Region returns the region with a name, or nil.
func (r *Router) Region(name string) *Region { return r.regions.Get(name) }

// BirthRegion returns the region that an ID names, or nil. A sandbox may have left it. If that
// region has been removed, it returns another, from which a search can start.
func (r *Router) BirthRegion(id string) *Region {
	name, _ := ids.BirthRegion(id)
	if region := r.regions.Get(name); region != nil {
		return region
	}
	return r.standIn(id)
}

// standIn returns a region to start from if the one that an ID names has been removed, or else nil.
func (r *Router) standIn(id string) *Region {
	name, ok := ids.BirthRegion(id)
	all := r.regions.All()
	if ok && len(all) > 0 && r.directory.Current().Removed("", name, "") {
		return all[0]
	}
	return nil
}

// RegionsOf returns the regions that may have something of a tenant's.
func (r *Router) RegionsOf(tenant string) []*Region {
	return r.regionsWhere(tenant, (*directorypb.Region).MayHold)
}

// RegionsServing is RegionsOf without the regions that the tenant is leaving.
func (r *Router) RegionsServing(tenant string) []*Region {
	return r.regionsWhere(tenant, (*directorypb.Region).Serves)
}

func (r *Router) regionsWhere(tenant string, has func(*directorypb.Region, string) bool) []*Region {
	listed := r.directory.Current().Regions
	return slices.DeleteFunc(slices.Clone(r.regions.All()), func(region *Region) bool {
		entry := listed[region.Name()]
		return entry == nil || tenant != "" && !has(entry, tenant)
	})
}

// IsReserved reports whether a region serves only some tenants.
func (r *Router) IsReserved(region *Region) bool {
	return r.directory.Current().Regions[region.Name()].IsReserved()
}

// PublicName names a region in a message to someone whose tenant is not known.
func (r *Router) PublicName(region *Region) string {
	if r.IsReserved(region) {
		return "(unnamed)"
	}
	return region.Name()
}

// FindRegion returns the region that a tenant has named. field says where, for the error.
func (r *Router) FindRegion(tenant, field, name string) (*Region, error) {
	region := r.regions.Get(api.RegionName(name))
	if slices.Contains(r.RegionsOf(tenant), region) {
		return region, nil
	}
	var known []string
	for _, other := range r.RegionsServing(tenant) {
		known = append(known, other.Name())
	}
	return nil, api.Errorf(http.StatusBadRequest,
		"%s names %.80q, which is not a region; the regions are %s", field, name, strings.Join(known, ", "))
}

// CheckRegionNames refuses a sandbox's metadata if it names a region that the tenant does not have.
func (r *Router) CheckRegionNames(tenant string, metadata map[string]string) error {
	names, _ := api.RegionsOf(metadata)
	for _, name := range names {
		if _, err := r.FindRegion(tenant, api.MetadataRegions, name); err != nil {
			return err
		}
	}
	return nil
}

// AllowedRegions returns where something new of a tenant's may go. metadata may be nil.
func (r *Router) AllowedRegions(tenantID string, metadata map[string]string) ([]*Region, error) {
	tenant := r.directory.Current().Tenants[tenantID]
	allowed := slices.DeleteFunc(r.RegionsServing(tenantID), func(region *Region) bool {
		return !tenant.Allows(metadata, region.Name())
	})
	if len(allowed) > 0 {
		return allowed, nil
	}
	if len(tenant.GetRegions()) > 0 {
		return nil, api.Errorf(http.StatusBadRequest, "tenant %s may use only %s, and %s leaves none of those",
			tenantID, strings.Join(tenant.Regions, ", "), api.MetadataRegions)
	}
	if _, limited := api.RegionsOf(metadata); limited {
		return nil, api.Errorf(http.StatusBadRequest,
			"no region in %s takes sandboxes of tenant %s now; GET /regions lists those that do",
			api.MetadataRegions, tenantID)
	}
	return allowed, nil
}
