// Package store keeps a region's snapshots as compressed chunks: in packs if a snapshot
// has layers, and otherwise as objects that are named by their contents. All of the
// region's nodes use it at once, with no locks.
// docs/store.md describes the format.
package store

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

// Format is the version of all that this build writes to a store, but for packs.
const Format = 1

// Names in the bucket.
const (
	identityName    = "identity"
	snapshotsPrefix = "snapshots/"
	uploadsPrefix   = "uploads/"
	chunksPrefix    = "chunks/"
	trashPrefix     = "trash/"
	// sharedOwner stands for the templates. No tenant can have that name.
	sharedOwner = "_templates"
)

const (
	maxManifestBytes = 64 << 20
	// remoteRequests are in flight at once, to make up for their latency.
	remoteRequests = 32
	// checkLasts is how long a service is taken to be the store that it was seen to be.
	checkLasts = 5 * time.Minute
)

var (
	// ErrCorrupt means that an object is not what was written.
	ErrCorrupt = errors.New("corrupt")
	// ErrForeign means that the bucket could be read, and is not the region's store.
	ErrForeign = errors.New("not the region's store")
	// ErrMissing is the ErrForeign of a bucket that is no store at all.
	ErrMissing = fmt.Errorf("%w: it is empty, missing or not mounted; a region's nodes need one --store that they share", ErrForeign)
)

// A Store is safe for concurrent use.
type Store struct {
	bucket bucket.Bucket
	codec  *codec
	id     atomic.Pointer[string] // nil until it is known which store this should be
	// turns has a token for each chunk in memory, whatever the number of snapshots under way.
	turns chan struct{}
	// lastBatches is what was in the trash when a reader last had to look.
	lastBatches atomic.Pointer[[]string]
	// checked is when the store was last seen to be the expected one, or nil.
	checked atomic.Pointer[time.Time]

	// Apart, so that a restore does not wait behind uploads, nor those behind another region.
	reading, writing, receiving *budget

	catalog  *catalog
	recent   recentUploads
	named    nameCache    // by manifests
	claimed  nameCache    // by claims
	hashSeed maphash.Seed // of both
}

// New returns the store in a bucket. key is empty, or encrypts it. Call Join,
// Found or Expect next.
func New(b bucket.Bucket, key []byte) (*Store, error) {
	codec, err := newCodec(key)
	if err != nil {
		return nil, err
	}
	turns := min(4*runtime.NumCPU(), remoteRequests)
	if b.Remote() {
		turns = remoteRequests
	}
	s := &Store{
		bucket: b, codec: codec, turns: make(chan struct{}, turns),
		reading: newBudget(), writing: newBudget(), receiving: newBudget(),
		catalog: newCatalog(), hashSeed: maphash.MakeSeed(),
	}
	s.lastBatches.Store(new([]string))
	return s, nil
}

// explain adds the store's place to an error.
func (s *Store) explain(err error) error {
	if err != nil {
		return fmt.Errorf("the store at %s: %w", s.bucket, err)
	}
	return nil
}

// Expect says which store this is. Whatever changes the store checks that first.
func (s *Store) Expect(id string) {
	s.id.Store(&id)
	s.checked.Store(nil)
}

// Join proves that this is the store with that ID, and that it can be written.
func (s *Store) Join(ctx context.Context, id string) error {
	if err := s.check(ctx, id); err != nil {
		return s.explain(err)
	}
	probe := "probe-" + ids.Random()
	if err := s.bucket.Put(ctx, probe, nil); err != nil {
		return s.explain(err)
	}
	s.Expect(id)
	return s.explain(s.bucket.Delete(ctx, probe))
}

// Found makes this the store with that ID. It has to be new, or the one that is
// expected and without snapshots: another region's would be collected as garbage.
func (s *Store) Found(ctx context.Context, id string) error {
	refs, err := s.list(ctx)
	if err != nil {
		return s.explain(err)
	}
	// Nodes store their parts unasked, so those alone do not make it anybody's.
	refs = slices.DeleteFunc(refs, func(ref *nodepb.StoredRef) bool { return parts.IsID(ref.Id) })
	_, err = s.bucket.Stat(ctx, identityName)
	if isNew := errors.Is(err, fs.ErrNotExist); err != nil && !isNew {
		return s.explain(err)
	} else if len(refs) > 0 || !isNew && s.present(ctx) != nil {
		return s.explain(fmt.Errorf("%w: it is, or was, that of another region or deployment; give each an empty one of its own", ErrForeign))
	}
	data, err := proto.Marshal(&storepb.Identity{Format: Format, Id: id, KeyCheck: s.codec.keyCheck()})
	if err == nil {
		err = s.putSynced(ctx, identityName, data)
	}
	if err != nil {
		return s.explain(err)
	}
	return s.Join(ctx, id)
}

// Check returns nil if the store is there, and is the one that is expected. A
// directory that has been unmounted would otherwise pass for an empty store.
func (s *Store) Check(ctx context.Context) error { return s.explain(s.present(ctx)) }

// CheckLately is Check, but spares a service the request if it has passed one in the last
// minutes. Unlike a directory, it is not replaced by an empty one when it goes away.
func (s *Store) CheckLately(ctx context.Context) error { return s.explain(s.presentLately(ctx)) }

func (s *Store) presentLately(ctx context.Context) error {
	checked := s.checked.Load()
	if s.bucket.Remote() && checked != nil && time.Since(*checked) < checkLasts {
		return nil
	}
	return s.present(ctx)
}

func (s *Store) present(ctx context.Context) error {
	id := s.id.Load()
	if id == nil {
		return errors.New("this node has not joined it yet")
	}
	if err := s.check(ctx, *id); err != nil {
		s.checked.Store(nil)
		return err
	}
	s.checked.Store(new(time.Now()))
	return nil
}

func (s *Store) check(ctx context.Context, id string) error {
	identity := &storepb.Identity{}
	data, err := s.bucket.Get(ctx, identityName, 1<<10)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMissing
	}
	if err != nil {
		return err
	}
	if err := stored.Decode(data, identity, Format); err != nil {
		return fmt.Errorf("%w: reading its identity: %w", ErrForeign, err)
	}
	switch {
	case identity.Id != id:
		return fmt.Errorf("%w: it belongs to another; a region's nodes need one --store that they share", ErrForeign)
	case bytes.Equal(identity.KeyCheck, s.codec.keyCheck()):
		return nil
	case len(identity.KeyCheck) == 0:
		return fmt.Errorf("%w: it was made without encryption, and this node has a --store-key-file", ErrForeign)
	default:
		return fmt.Errorf("%w: it is encrypted, and this node's --store-key-file is missing or holds another key", ErrForeign)
	}
}

func (s *Store) putSynced(ctx context.Context, name string, data []byte) error {
	if err := s.bucket.Put(ctx, name, data); err != nil {
		return err
	}
	return s.bucket.Sync(ctx, folderOf(name))
}

func (s *Store) readMessage(ctx context.Context, name string, m stored.Message, newest uint32) error {
	object, err := s.bucket.Get(ctx, name, maxManifestBytes)
	if err != nil {
		return err
	}
	data, err := s.codec.decode(name, object, nil)
	if err != nil {
		return err
	}
	return stored.Decode(data, m, newest)
}

// writeMessage returns the size of the object.
func (s *Store) writeMessage(ctx context.Context, name string, m stored.Message) (int, error) {
	object, err := s.encodeMessage(name, m)
	if err != nil {
		return 0, err
	}
	return len(object), s.putSynced(ctx, name, object)
}

func (s *Store) encodeMessage(name string, m stored.Message) ([]byte, error) {
	data, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	if len(data) > maxManifestBytes-objectOverhead {
		return nil, fmt.Errorf("%s would be over %d MiB", name, maxManifestBytes>>20)
	}
	return s.codec.encode(name, data, nil), nil
}

// A crew does small jobs side by side, within the store's turns.
type crew struct {
	*errgroup.Group
	ctx   context.Context // ends with the first error
	turns chan struct{}
}

func (s *Store) newCrew(ctx context.Context) *crew {
	group, ctx := errgroup.WithContext(ctx)
	return &crew{group, ctx, s.turns}
}

// do waits for a turn, and starts job. It fails once an earlier job has.
func (c *crew) do(job func(context.Context) error) error {
	select {
	case c.turns <- struct{}{}:
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
	c.Go(func() error {
		defer func() { <-c.turns }()
		return job(c.ctx)
	})
	return nil
}

// finish waits for the jobs. Their error is the cause of err, and so goes first.
func (c *crew) finish(err error) error {
	if failure := c.Wait(); failure != nil {
		return failure
	}
	return err
}

func checkRef(ref *nodepb.StoredRef) error {
	return errors.Join(ids.CheckName("tenant", ref.GetTenant()), ids.CheckName("snapshot", ref.GetId()))
}

func refPath(ref *nodepb.StoredRef) string { return ref.Tenant + "/" + ref.Id }

func folderOf(name string) string { return name[:strings.LastIndexByte(name, '/')+1] }

// ownerOf takes a chunk or a packed file.
func ownerOf(tenant string, of interface{ GetShared() bool }) string {
	if of.GetShared() {
		return sharedOwner
	}
	return tenant
}

func chunkName(tenant string, chunk *storepb.Chunk) string {
	hash := hex.EncodeToString(chunk.Hash)
	return chunksPrefix + ownerOf(tenant, chunk) + "/" + hash[:1] + "/" + hash
}
