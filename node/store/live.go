package store

import (
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"slices"
	"strings"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
)

// A chunkSet takes 8 bytes for each chunk or pack. If two collide, garbage stays a little longer.
type chunkSet struct {
	seed   maphash.Seed
	hashes []uint64
	sorted int // how many of them are in order
	// unknown holds the owners of whose objects it cannot be said which are needed.
	unknown map[string]bool
}

func newChunkSet(seed maphash.Seed) *chunkSet {
	return &chunkSet{seed: seed, unknown: map[string]bool{}}
}

func (c *chunkSet) add(name string) { c.addHashes(maphash.String(c.seed, name)) }

func (c *chunkSet) addHashes(hashes ...uint64) {
	c.hashes = append(c.hashes, hashes...)
	if len(c.hashes) > c.sorted+c.sorted/2+1<<16 {
		c.sort()
	}
}

// keepAllOf is for a manifest or a claim that is corrupt. An operator may yet bring it back
// from a backup.
func (c *chunkSet) keepAllOf(tenant string) {
	c.unknown[tenant] = true
	c.unknown[sharedOwner] = true
}

func (c *chunkSet) sort() {
	slices.Sort(c.hashes)
	c.hashes = slices.Compact(c.hashes)
	c.sorted = len(c.hashes)
}

func (c *chunkSet) has(name string) bool {
	_, found := slices.BinarySearch(c.hashes, maphash.String(c.seed, name))
	return found || c.unknown[ownerIn(name)]
}

// ownerIn takes the name of an object that is in its owner's folder.
func ownerIn(name string) string {
	_, rest, _ := strings.Cut(name, "/")
	owner, _, _ := strings.Cut(rest, "/")
	return owner
}

// liveChunks returns the chunks and packs that manifests name.
func (s *Store) liveChunks(ctx context.Context) (*chunkSet, error) {
	entries, err := s.scan(ctx, snapshotsPrefix)
	if err != nil {
		return nil, err
	}
	s.named.keepOnly(entries)
	live := newChunkSet(s.hashSeed)
	for _, entry := range entries {
		ref := refIn(strings.TrimPrefix(entry.Name, snapshotsPrefix))
		if ref == nil {
			continue
		}
		hashes, err := s.named.get(entry, func() ([]uint64, error) { return s.namedBy(ctx, ref) })
		switch {
		case errors.Is(err, fs.ErrNotExist): // discarded meanwhile
		case errors.Is(err, ErrCorrupt):
			live.keepAllOf(ref.Tenant)
		case err != nil:
			return nil, err
		}
		live.addHashes(hashes...)
	}
	live.sort()
	return live, s.present(ctx)
}

func (s *Store) namedBy(ctx context.Context, ref *nodepb.StoredRef) ([]uint64, error) {
	m, err := s.manifest(ctx, ref)
	if err != nil {
		return nil, err
	}
	names := packsOf(ref.Tenant, m.Packed)
	for _, chunk := range m.chunks() {
		names = append(names, chunkName(ref.Tenant, chunk))
	}
	return s.hashNames(names), nil
}

func (s *Store) hashNames(names []string) []uint64 {
	hashes := make([]uint64, len(names))
	for i, name := range names {
		hashes[i] = maphash.String(s.hashSeed, name)
	}
	return hashes
}

func (s *Store) scan(ctx context.Context, prefix string) (entries []bucket.Entry, err error) {
	err = s.bucket.Scan(ctx, prefix, func(entry bucket.Entry) error {
		entries = append(entries, entry)
		return nil
	})
	return entries, err
}
