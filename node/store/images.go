package store

import (
	"context"
	"slices"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/directorypb"
)

// FindImageLayers returns those of a tenant's layers with these names that its images are seen to
// have. An image's layer is named by its contents, so any node may have stored it.
func (s *Store) FindImageLayers(ctx context.Context, tenant string, names []string) ([]LayerID, error) {
	isSought := func(id LayerID) bool { return id.Owner == tenant && slices.Contains(names, id.Name) }
	known := func() []LayerID {
		return slices.DeleteFunc(s.packs.catalog.witnesses.Keys(), func(id LayerID) bool { return !isSought(id) })
	}
	isDone := func() bool { return len(known()) >= len(names) }
	if isDone() {
		return known(), nil
	}
	claims, err := s.packs.claimsOfImages(ctx, tenant)
	if err == nil {
		err = s.packs.learnFrom(ctx, claims, isSought, isDone)
	}
	return known(), s.objects.explain(err)
}

// claimsOfImages returns those of one owner after another's, each newest first. Checkpoints are
// left out, as they would soon be all that a search gets to.
func (ps *packStore) claimsOfImages(ctx context.Context, owners ...string) (claims []bucket.Entry, _ error) {
	for _, owner := range owners {
		entries, err := ps.newestClaims(ctx, claimsPrefix+owner+"/")
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			if directorypb.IsImageID(claimant(entry.Name).Id) {
				claims = append(claims, entry)
			}
		}
	}
	return claims, nil
}
