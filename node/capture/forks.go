package capture

import (
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
)

// Forks keeps each fork's snapshot in the cache until its children have started. It is not in
// the store, unless a child has to go to another node. It is safe for concurrent use.
type Forks struct {
	archive *archive.Archive
	keptFor time.Duration

	mu       sync.Mutex
	releases map[string]func() // by the snapshot's ID
}

// NewForks returns an empty set, which drops a snapshot after keptFor if nobody else has.
func NewForks(a *archive.Archive, keptFor time.Duration) *Forks {
	return &Forks{archive: a, keptFor: keptFor, releases: map[string]func(){}}
}

func (f *Forks) add(id string, snapshot *cache.Pinned) {
	expiry := time.AfterFunc(f.keptFor, func() { f.Drop(id) })
	f.mu.Lock()
	defer f.mu.Unlock()
	f.releases[id] = func() {
		expiry.Stop()
		snapshot.Release()
	}
}

// Has reports whether a snapshot is a fork's that is kept.
func (f *Forks) Has(id string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.releases[id] != nil
}

// Any reports whether a fork is under way.
func (f *Forks) Any() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.releases) > 0
}

// Upload puts a fork's snapshot in the store, for a child on another node.
func (f *Forks) Upload(ctx context.Context, ref *nodepb.StoredRef) error {
	snapshot, err := f.archive.Get(ctx, ref)
	if err != nil {
		return err
	}
	defer snapshot.Release()
	_, err = f.archive.Upload(ctx, ref, snapshot.Snapshot, store.PutOptions{})
	return err
}

// Drop removes snapshots from the cache, whether they are forks' or not.
func (f *Forks) Drop(snapshotIDs ...string) {
	for _, id := range snapshotIDs {
		f.mu.Lock()
		release := f.releases[id]
		delete(f.releases, id)
		f.mu.Unlock()
		f.archive.Drop(id)
		if release != nil {
			release()
		}
	}
}

// Close lets go of all the snapshots.
func (f *Forks) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, release := range f.releases {
		release()
	}
}
