package store

import (
	"context"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/nodepb"
)

// List returns up to limit snapshots, whole or not, in a fixed order, from after
// the one given. That may be nil.
func (s *Store) List(ctx context.Context, after *nodepb.StoredRef, limit int) (page []*nodepb.StoredRef, more bool, err error) {
	if err := s.present(ctx); err != nil {
		return nil, false, s.explain(err)
	}
	refs, err := s.list(ctx)
	refs = slices.DeleteFunc(refs, func(ref *nodepb.StoredRef) bool { return compareRefs(ref, after) <= 0 })
	return refs[:min(len(refs), limit)], len(refs) > limit, s.explain(err)
}

func (s *Store) list(ctx context.Context) ([]*nodepb.StoredRef, error) {
	// In this order, an upload that ends meanwhile is seen twice, and not never.
	uploads, err := s.refsUnder(ctx, uploadsPrefix)
	if err != nil {
		return nil, err
	}
	claimed, err := s.claimedRefs(ctx)
	if err != nil {
		return nil, err
	}
	whole, err := s.refsUnder(ctx, snapshotsPrefix)
	refs := slices.Concat(uploads, claimed, whole)
	slices.SortFunc(refs, compareRefs)
	return slices.CompactFunc(refs, func(a, b *nodepb.StoredRef) bool { return compareRefs(a, b) == 0 }), err
}

func (s *Store) refsUnder(ctx context.Context, prefix string) (refs []*nodepb.StoredRef, err error) {
	err = s.bucket.List(ctx, prefix, func(name string) error {
		if ref := refIn(strings.TrimPrefix(name, prefix)); ref != nil {
			refs = append(refs, ref)
		}
		return nil
	})
	return refs, err
}

// refIn undoes refPath. It returns nil for a name that is not ours.
func refIn(path string) *nodepb.StoredRef {
	tenant, id, _ := strings.Cut(path, "/")
	ref := &nodepb.StoredRef{Tenant: tenant, Id: id}
	if checkRef(ref) != nil {
		return nil
	}
	return ref
}

func compareRefs(a, b *nodepb.StoredRef) int {
	if a.GetTenant() != b.GetTenant() {
		return strings.Compare(a.GetTenant(), b.GetTenant())
	}
	return strings.Compare(a.GetId(), b.GetId())
}

// Discard deletes snapshots, and gives up on their uploads. The caller must know
// that none of them will ever be restored. Collect then frees their chunks and packs.
func (s *Store) Discard(ctx context.Context, refs []*nodepb.StoredRef) error {
	if err := s.present(ctx); err != nil || len(refs) == 0 {
		return s.explain(err)
	}
	var names []string
	for _, ref := range refs {
		if err := checkRef(ref); err != nil {
			return s.explain(err)
		}
		names = append(names, snapshotsPrefix+refPath(ref), uploadsPrefix+refPath(ref))
	}
	if err := s.bucket.DeleteAll(ctx, names); err != nil {
		return s.explain(err)
	}
	return s.explain(s.releaseClaimsOf(ctx, refs))
}
