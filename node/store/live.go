package store

import (
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"slices"
	"strings"
)

// A chunkSet takes 8 bytes for each chunk. If two collide, garbage stays a little longer.
type chunkSet struct {
	seed   maphash.Seed
	hashes []uint64
	sorted int // how many of them are in order
	// unknown holds the owners of whose chunks it cannot be said which are needed.
	unknown map[string]bool
}

func newChunkSet() *chunkSet { return &chunkSet{seed: maphash.MakeSeed(), unknown: map[string]bool{}} }

func (c *chunkSet) add(name string) {
	if c.hashes = append(c.hashes, maphash.String(c.seed, name)); len(c.hashes) > c.sorted+c.sorted/2+1<<16 {
		c.sort()
	}
}

func (c *chunkSet) sort() {
	slices.Sort(c.hashes)
	c.hashes = slices.Compact(c.hashes)
	c.sorted = len(c.hashes)
}

func (c *chunkSet) has(name string) bool {
	owner, _, _ := strings.Cut(strings.TrimPrefix(name, chunksPrefix), "/")
	_, found := slices.BinarySearch(c.hashes, maphash.String(c.seed, name))
	return found || c.unknown[owner]
}

// liveChunks returns the chunks that manifests name.
func (s *Store) liveChunks(ctx context.Context) (*chunkSet, error) {
	refs, err := s.refsUnder(ctx, snapshotsPrefix)
	if err != nil {
		return nil, err
	}
	live := newChunkSet()
	for _, ref := range refs {
		m, err := s.manifest(ctx, ref)
		switch {
		case errors.Is(err, fs.ErrNotExist): // discarded meanwhile
			continue
		case errors.Is(err, ErrCorrupt): // an operator may yet bring it back from a backup
			live.unknown[ref.Tenant], live.unknown[sharedOwner] = true, true
			continue
		case err != nil:
			return nil, err
		}
		for _, file := range m.Files {
			for _, chunk := range file.Chunks {
				live.add(chunkName(ref.Tenant, chunk))
			}
		}
	}
	live.sort()
	return live, s.present(ctx)
}
