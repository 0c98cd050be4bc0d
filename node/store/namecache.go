package store

import (
	"sync"

	"skerry.dev/skerry/node/store/bucket"
)

// maxCachedNames keeps a nameCache to 64 MiB. What does not fit is read in each round.
const maxCachedNames = 8 << 20

// A nameCache remembers the hashes of the names that manifests or claims hold, so that a
// collector reads each only once. The zero value is empty.
type nameCache struct {
	mu      sync.Mutex
	objects map[objectVersion][]uint64
	size    int
}

type objectVersion struct{ name, version string }

func versionOf(entry bucket.Entry) objectVersion { return objectVersion{entry.Name, entry.Version} }

// get calls read unless it has that version of the object.
func (c *nameCache) get(entry bucket.Entry, read func() ([]uint64, error)) ([]uint64, error) {
	key := versionOf(entry)
	c.mu.Lock()
	hashes, ok := c.objects[key]
	c.mu.Unlock()
	if ok {
		return hashes, nil
	}
	hashes, err := read()
	if err != nil {
		return nil, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.objects != nil && c.size+len(hashes) <= maxCachedNames {
		c.objects[key] = hashes
		c.size += len(hashes)
	}
	return hashes, nil
}

// keepOnly forgets the objects that a listing no longer shows.
func (c *nameCache) keepOnly(listed []bucket.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := make(map[objectVersion][]uint64, len(listed))
	c.size = 0
	for _, entry := range listed {
		if hashes, ok := c.objects[versionOf(entry)]; ok {
			kept[versionOf(entry)] = hashes
			c.size += len(hashes)
		}
	}
	c.objects = kept
}
