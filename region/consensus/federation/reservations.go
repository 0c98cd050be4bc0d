package federation

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/directorypb"
)

// reserve has every other tenant leave that the region may hold something of. With no
// tenants, it makes the region a shared one.
func reserve(d *directorypb.Directory, asked *directorypb.Region) error {
	old := d.Regions[asked.Name]
	err := editRegion(d, asked.Name, func(r *directorypb.Region) {
		r.Tenants, r.Leaving = slices.Compact(slices.Sorted(slices.Values(asked.Tenants))), nil
		for _, tenant := range slices.Sorted(maps.Keys(d.Tenants)) {
			if old.MayHold(tenant) && !r.Serves(tenant) {
				r.Leaving = append(r.Leaving, tenant)
			}
		}
	})
	isShared := func(r *directorypb.Region) bool { return !r.IsReserved() }
	if err == nil && !old.IsReserved() && !slices.ContainsFunc(slices.Collect(maps.Values(d.Regions)), isShared) {
		return refuse("%s is the last region that is not reserved, and the federation's voters need one; add another first", asked.Name)
	}
	return err
}

// vacate can only take tenants away, so a region gains nothing by lying.
func vacate(d *directorypb.Directory, asked *directorypb.Region) error {
	gone := slices.Sorted(slices.Values(asked.Leaving))
	return editRegion(d, asked.Name, func(r *directorypb.Region) {
		r.Leaving = slices.DeleteFunc(r.Leaving, func(tenant string) bool {
			_, found := slices.BinarySearch(gone, tenant)
			return found
		})
	})
}
