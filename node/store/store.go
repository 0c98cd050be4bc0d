// Package store keeps a region's snapshots as compressed chunks: in packs if a snapshot
// has layers, and otherwise as objects that are named by their contents. All of the
// region's nodes use it at once, with no locks.
// docs/store.md describes the format.
//
// A Store only chooses among these parts. Each uses only those listed before it:
//
//	identity     whether the bucket is the region's store at all
//	objectStore  encoded objects and messages in a bucket
//	chunkStore   snapshots without layers, as an object for each chunk
//	claims       the marks that keep packs from being collected
//	packReader   reads and checks packs
//	packStore    snapshots with layers, as packs
//	Labels       schedulers' copies of their records
//	Timelines    the steps of sandboxes' timelines
//	Volumes      copies of volumes, in a chunkStore of their own
//	collector    frees the chunks and packs that nothing names
//	storeCopier  copies all of it to another store
package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
)

// Format is the version of all that this build writes to a store, but for packs.
const Format = 1

const (
	maxManifestBytes = 64 << 20
	// remoteRequests are in flight at once, to make up for their latency.
	remoteRequests = 32
)

var (
	// ErrCorrupt means that an object is not what was written.
	ErrCorrupt = errors.New("corrupt")
	// ErrForeign means that the bucket could be read, and is not the region's store.
	ErrForeign = errors.New("not the region's store")
	// ErrMissing is the ErrForeign of a bucket that is no store at all.
	ErrMissing = fmt.Errorf(
		"%w: it is empty, missing or not mounted; a region's nodes need one --store that they share", ErrForeign)
)

// A Store keeps a region's snapshots, labels and volumes. It is safe for concurrent use.
type Store struct {
	identity  *identity
	objects   *objectStore
	chunks    *chunkStore
	claims    *claims
	packs     *packStore
	volumes   *Volumes
	collector *collector
}

// New returns the store in a bucket. key is empty, or encrypts it. Call Join,
// Found or Expect next.
func New(b bucket.Bucket, key []byte) (*Store, error) {
	codec, err := newCodec(key)
	if err != nil {
		return nil, err
	}
	identity := &identity{bucket: b, keyCheck: codec.keyCheck()}
	objects := newObjectStore(b, codec, identity)
	claims := &claims{objects: objects}
	volumes := newVolumes(objects.under(volumesPrefix))
	return &Store{
		identity:  identity,
		objects:   objects,
		chunks:    newChunkStore(objects),
		claims:    claims,
		packs:     newPackStore(objects, claims),
		volumes:   volumes,
		collector: newCollector(objects, claims, volumes),
	}, nil
}

// Expect says which store this is. Whatever changes the store checks that first.
func (s *Store) Expect(id string) { s.identity.expect(id) }

// Join proves that this is the store with that ID, and that it can be written.
func (s *Store) Join(ctx context.Context, id string) error {
	return s.objects.explain(s.identity.join(ctx, id))
}

// Found makes this the store with that ID. It has to be new, or the one that is
// expected and without snapshots: another region's would be collected as garbage.
func (s *Store) Found(ctx context.Context, id string) error {
	refs, err := s.allRefs(ctx)
	if err != nil {
		return s.objects.explain(err)
	}
	// Nodes store their parts unasked, so those alone do not make it anybody's.
	if slices.ContainsFunc(refs, func(ref *nodepb.StoredRef) bool { return !parts.IsID(ref.Id) }) {
		return s.objects.explain(errTaken)
	}
	return s.objects.explain(s.identity.create(ctx, id))
}

// Check returns nil if the store is there, and is the one that is expected. A
// directory that has been unmounted would otherwise pass for an empty store.
func (s *Store) Check(ctx context.Context) error { return s.objects.check(ctx) }

// CheckLately is Check, but spares a service the request if it has passed one in the last
// minutes. Unlike a directory, it is not replaced by an empty one when it goes away.
func (s *Store) CheckLately(ctx context.Context) error {
	return s.objects.explain(s.identity.verifyLately(ctx))
}

// Labels returns the store's labels.
func (s *Store) Labels() Labels { return Labels{s.objects} }

// Timelines returns the store's timelines.
func (s *Store) Timelines() Timelines { return Timelines{s.objects} }

// Volumes returns the store's volumes.
func (s *Store) Volumes() *Volumes { return s.volumes }

// Collect frees the chunks and packs that no snapshot or volume has. It reports whether some have to
// wait for uploads, and so for another call.
func (s *Store) Collect(ctx context.Context) (waiting bool, err error) {
	waiting, err = s.collector.collect(ctx)
	return waiting, s.objects.explain(err)
}
