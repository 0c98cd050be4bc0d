package directorypb

import "slices"

// A region is shared by all tenants, or reserved for some. Those that it was shared
// with before are leaving, until it has nothing of theirs.

// IsReserved is false of nil.
func (r *Region) IsReserved() bool { return len(r.GetTenants()) > 0 }

// Serves reports whether the region takes anything new from a tenant.
func (r *Region) Serves(tenant string) bool {
	return !r.IsReserved() || slices.Contains(r.Tenants, tenant)
}

// MayHold reports whether the region may have something of a tenant's, and so knows of it.
func (r *Region) MayHold(tenant string) bool {
	return r.Serves(tenant) || slices.Contains(r.Leaving, tenant)
}

// Sees reports whether the region knows of another: not if they are for different tenants.
func (r *Region) Sees(other *Region) bool {
	return !other.IsReserved() || slices.ContainsFunc(slices.Concat(other.Tenants, other.Leaving), r.MayHold)
}

// Allows reports whether a tenant's sandbox with that metadata, its checkpoints, or with
// nil anything else of the tenant's, may go to a region.
func (d *Directory) Allows(tenant string, metadata map[string]string, region string) bool {
	return d.GetTenants()[tenant].Allows(metadata, region) && d.GetRegions()[region].Serves(tenant)
}

// VotersIn returns the names of a region's schedulers that are the federation's voters.
func (d *Directory) VotersIn(region string) (names []string) {
	for _, voter := range d.GetVoters() {
		if voter.Region == region {
			names = append(names, voter.Name)
		}
	}
	return names
}

// FailsOverFrom reports whether that region's durable sandboxes move without an operator
// when it is lost. That takes two others that vote. A reserved one does so only if the
// operator has made its scheduler a voter.
func (d *Directory) FailsOverFrom(region string) bool {
	others := 0
	for name, r := range d.GetRegions() {
		if name != region && (!r.IsReserved() || len(d.VotersIn(name)) > 0) {
			others++
		}
	}
	return others >= 2
}
