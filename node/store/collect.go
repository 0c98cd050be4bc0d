package store

import (
	"context"
	"errors"
	"hash/maphash"
	"io/fs"
	"strings"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

const (
	// collectTimeout is far less than abandonedAfter, whatever the hosts' clocks say.
	collectTimeout = 20 * time.Minute
	abandonedAfter = time.Hour
)

// A collector frees what nothing names any more. Chunks go by way of the trash, as collect_chunks.go
// explains, and packs once they have no claim, as claims.go does.
type collector struct {
	objects *objectStore
	claims  *claims
	volumes *Volumes

	// These remember, from one round to the next, the names in each manifest and in each claim.
	inManifests, inClaims nameCache
	seed                  maphash.Seed // of both
}

func newCollector(objects *objectStore, claims *claims, volumes *Volumes) *collector {
	return &collector{objects: objects, claims: claims, volumes: volumes, seed: maphash.MakeSeed()}
}

// collect makes one round. It reports whether some garbage has to wait for another.
func (c *collector) collect(ctx context.Context) (waiting bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	if err := c.objects.identity.verify(ctx); err != nil {
		return false, err
	}
	ofSnapshots := chunkCollector{objects: c.objects, live: c.namedByManifests, underWay: c.uploads}
	ofVolumes := chunkCollector{objects: c.volumes.objects, live: c.volumes.liveChunks, underWay: c.volumes.drafts}

	snapshotsWait, snapshotsErr := ofSnapshots.collect(ctx)
	volumesWait, volumesErr := ofVolumes.collect(ctx)
	packsWait, packsErr := c.collectPacks(ctx)
	tidyErr := c.objects.bucket.Tidy(ctx, abandonedAfter)
	return snapshotsWait || volumesWait || packsWait, errors.Join(snapshotsErr, volumesErr, packsErr, tidyErr)
}

// namedByManifests returns the chunks and packs that snapshots have.
func (c *collector) namedByManifests(ctx context.Context) (*nameSet, error) {
	entries, err := c.objects.scan(ctx, snapshotsPrefix)
	if err != nil {
		return nil, err
	}
	c.inManifests.keepOnly(entries)
	live := newNameSet(c.seed)
	for _, entry := range entries {
		ref := refIn(strings.TrimPrefix(entry.Name, snapshotsPrefix))
		if ref == nil {
			continue
		}
		hashes, err := c.inManifests.get(entry, func() ([]uint64, error) { return c.namedBy(ctx, ref) })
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
	return live, c.objects.identity.verify(ctx)
}

func (c *collector) namedBy(ctx context.Context, ref *nodepb.StoredRef) ([]uint64, error) {
	m, err := c.objects.readManifest(ctx, ref)
	if err != nil {
		return nil, err
	}
	names := packsOf(ref.Tenant, m.Packed)
	for _, chunk := range m.chunks() {
		names = append(names, chunkName(ref.Tenant, chunk))
	}
	return c.hashNames(names), nil
}

func (c *collector) hashNames(names []string) []uint64 {
	hashes := make([]uint64, len(names))
	for i, name := range names {
		hashes[i] = maphash.String(c.seed, name)
	}
	return hashes
}

// uploads returns the snapshots without layers that are on their way into the store.
func (c *collector) uploads(ctx context.Context) (open []*nodepb.StoredRef, _ error) {
	marked, err := c.objects.refsUnder(ctx, uploadsPrefix)
	if err != nil {
		return nil, err
	}
	for _, ref := range marked {
		// A marker can outlast its upload, if the node ended between two requests.
		_, err := c.objects.bucket.Stat(ctx, snapshotsPrefix+refPath(ref))
		switch {
		case errors.Is(err, fs.ErrNotExist):
			open = append(open, ref)
		case err != nil:
			return nil, err
		}
	}
	return open, nil
}
