package federation

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
)

// reserve reserves a region for some tenants, and lists as leaving every other tenant that may
// have something there. With no tenants, it makes the region a shared one.
func reserve(d *directorypb.Directory, asked *directorypb.Region) error {
	old := d.Regions[asked.Name]
	err := editRegion(d, asked.Name, func(r *directorypb.Region) {
		r.Tenants = slices.Compact(slices.Sorted(slices.Values(asked.Tenants)))
		r.Leaving = nil
		for _, tenant := range slices.Sorted(maps.Keys(d.Tenants)) {
			if old.MayHold(tenant) && !r.Serves(tenant) {
				r.Leaving = append(r.Leaving, tenant)
			}
		}
	})
	isShared := func(r *directorypb.Region) bool { return !r.IsReserved() }
	if err == nil && !old.IsReserved() && !slices.ContainsFunc(slices.Collect(maps.Values(d.Regions)), isShared) {
		return refuse("%s is the last region that is not reserved, and the federation's voters need one; add another first",
			asked.Name)
	}
	return err
}

// vacate takes tenants off a region's list of those that are leaving. It adds none, so a region gains nothing by lying.
func vacate(d *directorypb.Directory, asked *directorypb.Region) error {
	gone := slices.Sorted(slices.Values(asked.Leaving))
	return editRegion(d, asked.Name, func(r *directorypb.Region) {
		r.Leaving = slices.DeleteFunc(r.Leaving, func(tenant string) bool {
			_, found := slices.BinarySearch(gone, tenant)
			return found
		})
	})
}
