package sim

import (
	"maps"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
)

// An image is a sandbox's state at one moment. It is never modified.
type image struct {
	// owner is from the variables of the create.
	owner string
	// writes are those that clients have made, in order.
	writes []int
	// regions are the only ones where it may be, or empty.
	regions string
}

// A store is a region's. It never loses anything, but the way to it can fail. The world's
// model lock guards it.
type store struct {
	*process
	id     string
	images map[string]image
	labels map[string]*nodepb.WriteLabels_Label
}

func (s *store) list() (refs []*nodepb.StoredRef) {
	for _, id := range slices.Sorted(maps.Keys(s.images)) {
		refs = append(refs, &nodepb.StoredRef{Tenant: tenant, Id: id})
	}
	return refs
}

func (s *store) listLabels() (refs []*nodepb.StoredRef) {
	for _, id := range slices.Sorted(maps.Keys(s.labels)) {
		refs = append(refs, s.labels[id].Ref)
	}
	return refs
}

func (s *store) writeLabels(labels []*nodepb.WriteLabels_Label) {
	for _, label := range labels {
		if len(label.Data) == 0 {
			delete(s.labels, label.Ref.Id)
		} else {
			s.labels[label.Ref.Id] = label
		}
	}
}

// leftovers returns all that it has for the tenant.
func (s *store) leftovers() (ids []string) {
	for _, ref := range append(s.list(), s.listLabels()...) {
		if ref.Tenant == tenant {
			ids = append(ids, ref.Id)
		}
	}
	return ids
}
