package store

import (
	"hash/maphash"
	"slices"
)

// A nameSet takes 8 bytes for each chunk or pack. If two collide, garbage stays a little longer.
type nameSet struct {
	seed   maphash.Seed
	hashes []uint64
	sorted int // how many of them are in order
	// unknown holds the owners of whose objects it cannot be said which are needed.
	unknown map[string]bool
}

func newNameSet(seed maphash.Seed) *nameSet {
	return &nameSet{seed: seed, unknown: map[string]bool{}}
}

func (c *nameSet) add(name string) { c.addHashes(maphash.String(c.seed, name)) }

func (c *nameSet) addHashes(hashes ...uint64) {
	c.hashes = append(c.hashes, hashes...)
	if len(c.hashes) > c.sorted+c.sorted/2+1<<16 {
		c.sort()
	}
}

// keepAllOf is for a manifest or a claim that is corrupt. An operator may yet bring it back
// from a backup.
func (c *nameSet) keepAllOf(tenant string) {
	c.unknown[tenant] = true
	c.unknown[sharedOwner] = true
}

func (c *nameSet) sort() {
	slices.Sort(c.hashes)
	c.hashes = slices.Compact(c.hashes)
	c.sorted = len(c.hashes)
}

func (c *nameSet) has(name string) bool {
	_, found := slices.BinarySearch(c.hashes, maphash.String(c.seed, name))
	return found || c.unknown[ownerIn(name)]
}
