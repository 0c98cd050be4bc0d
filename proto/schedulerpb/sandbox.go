// Package schedulerpb is what gateways ask of a region.
package schedulerpb

import "cmp"

// CompareStart is the order of lists: by start, and then by ID. It is the same
// in every region, so that a gateway can merge their pages.
func CompareStart(a, b *Sandbox) int {
	return cmp.Or(cmp.Compare(a.StartedUnixMs, b.StartedUnixMs), cmp.Compare(a.Id, b.Id))
}
