package directorypb

import "slices"

// A region is either shared by all tenants, or reserved for some. When it becomes reserved, the
// other tenants are listed as leaving, until it has nothing of theirs.

// IsReserved reports whether the region serves only some tenants. A nil region is not reserved.
func (r *Region) IsReserved() bool { return len(r.GetTenants()) > 0 }

// Serves reports whether the region takes anything new from a tenant.
func (r *Region) Serves(tenant string) bool {
	return !r.IsReserved() || slices.Contains(r.Tenants, tenant)
}

// MayHold reports whether the region may have something of a tenant's, and so knows of it.
func (r *Region) MayHold(tenant string) bool {
	return r.Serves(tenant) || slices.Contains(r.Leaving, tenant)
}

// Sees reports whether the region may know of another. It may not if the other is reserved, and
// they have no tenant in common.
func (r *Region) Sees(other *Region) bool {
	return !other.IsReserved() || slices.ContainsFunc(slices.Concat(other.Tenants, other.Leaving), r.MayHold)
}

// Allows reports whether a tenant's sandbox with that metadata, and its checkpoints, may go to a
// region. For anything else of the tenant's, metadata is nil.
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

// FailsOverFrom reports whether a region's durable sandboxes move without an operator when it is
// lost. That takes two other regions that vote in the federation. A reserved region votes only if
// the operator has made its scheduler a voter.
func (d *Directory) FailsOverFrom(region string) bool {
	others := 0
	for name, r := range d.GetRegions() {
		if name != region && (!r.IsReserved() || len(d.VotersIn(name)) > 0) {
			others++
		}
	}
	return others >= 2
}
