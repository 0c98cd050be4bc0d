package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
)

// PutOptions adjust Put and Receive. The zero value is fine.
type PutOptions struct {
	// Template is for a snapshot without layers.
	Template Template
	// Layers is for one with layers. Without it, each is taken to be new.
	Layers LocalLayers
	// Replace says that an attempt which crashed may have stored an earlier state under
	// this ID, and that a failure must not leave that.
	Replace bool
	// TrustChunks relies on the chunks that are there without reading them.
	TrustChunks bool
	// Rewrite relies on none of them.
	Rewrite bool
	// Coarse makes few, large chunks.
	Coarse bool
}

// Sizes are those of a stored snapshot, in bytes.
type Sizes struct {
	Added int64 // to the store
	Own   int64 // as in Manifest.OwnBytes
}

// Put stores a snapshot. Once it has returned nil, the snapshot outlasts a power cut.
// After an error, what it wrote stays until it is discarded.
func (s *Store) Put(
	ctx context.Context, ref *nodepb.StoredRef, snapshot *nodepb.Snapshot, files Files, opts PutOptions,
) (Sizes, error) {
	if files.HasLayers() {
		return s.packs.put(ctx, ref, snapshot, files, opts)
	}
	return s.chunks.put(ctx, ref, snapshot, files, opts)
}

// Has reports whether a snapshot is seen to be there, without reading it.
func (s *Store) Has(ctx context.Context, ref *nodepb.StoredRef) bool {
	if checkRef(ref) != nil {
		return false
	}
	_, err := s.objects.bucket.Stat(ctx, snapshotsPrefix+refPath(ref))
	return err == nil
}

// Manifest reads a snapshot's. It returns fs.ErrNotExist if the store is there, and lacks the snapshot.
func (s *Store) Manifest(ctx context.Context, ref *nodepb.StoredRef) (Manifest, error) {
	m, err := s.objects.readManifest(ctx, ref)
	if errors.Is(err, fs.ErrNotExist) {
		if err := s.Check(ctx); err != nil {
			return m, err
		}
		err = fmt.Errorf("snapshot %s: %w", ref.Id, fs.ErrNotExist)
	}
	if err != nil {
		return m, s.objects.explain(err)
	}
	s.packs.catalog.learn(m)
	return m, nil
}

// Fetch writes a snapshot's files into the directory dir, read-only. What base
// has is copied from there, and every other chunk is checked.
func (s *Store) Fetch(ctx context.Context, m Manifest, dir string, base Base) error {
	if m.isPacked() {
		return s.packs.reader.fetch(ctx, m, dir)
	}
	return s.chunks.fetch(ctx, m, dir, base)
}

// List returns up to limit snapshots, whole or not, in a fixed order, from after
// the one given. That may be nil.
func (s *Store) List(
	ctx context.Context, after *nodepb.StoredRef, limit int,
) (page []*nodepb.StoredRef, more bool, err error) {
	if err := s.Check(ctx); err != nil {
		return nil, false, err
	}
	refs, err := s.allRefs(ctx)
	page, more = pageAfter(refs, after, limit)
	return page, more, s.objects.explain(err)
}

// allRefs returns the snapshots, whole or not, and the logs of timelines, in order.
func (s *Store) allRefs(ctx context.Context) ([]*nodepb.StoredRef, error) {
	// In this order, an upload that ends meanwhile is seen twice rather than missed.
	uploads, err := s.objects.refsUnder(ctx, uploadsPrefix)
	if err != nil {
		return nil, err
	}
	claimed, err := s.claims.claimants(ctx)
	if err != nil {
		return nil, err
	}
	logs, err := s.Timelines().refs(ctx)
	if err != nil {
		return nil, err
	}
	whole, err := s.objects.refsUnder(ctx, snapshotsPrefix)
	refs := slices.Concat(uploads, claimed, logs, whole)
	slices.SortFunc(refs, compareRefs)
	return slices.CompactFunc(refs, func(a, b *nodepb.StoredRef) bool { return compareRefs(a, b) == 0 }), err
}

// Discard deletes snapshots, and gives up on their uploads. The caller must know
// that none of them will ever be restored. Collect then frees their chunks and packs.
func (s *Store) Discard(ctx context.Context, refs []*nodepb.StoredRef) error {
	if err := s.Check(ctx); err != nil || len(refs) == 0 {
		return err
	}
	var names []string
	for _, ref := range refs {
		if err := checkRef(ref); err != nil {
			return s.objects.explain(err)
		}
		if err := s.Timelines().discard(ctx, ref); err != nil {
			return s.objects.explain(err)
		}
		names = append(names, snapshotsPrefix+refPath(ref), uploadsPrefix+refPath(ref))
	}
	if err := s.objects.bucket.DeleteAll(ctx, names); err != nil {
		return s.objects.explain(err)
	}
	return s.objects.explain(s.claims.releaseAllOf(ctx, refs))
}
