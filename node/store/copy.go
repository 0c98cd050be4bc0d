package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync/atomic"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/storepb"
)

// A copy keeps its identity under copyingName until it is whole, so that no node joins half a store.
const copyingName = "copying"

// CopyOptions adjust Copy.
type CopyOptions struct {
	// Recheck also reads the snapshots that an earlier copy has finished, and mends them.
	Recheck bool
	// Progress, if not nil, is called after each snapshot.
	Progress func(done, total int)
}

// Copied is what Copy has done.
type Copied struct {
	// Snapshots counts those, with the images, that both stores now have.
	Snapshots int `json:"snapshots"`
	// Volumes counts those that the target has as the source did during the copy.
	Volumes int `json:"volumes"`
	// Chunks and Bytes count what was written this time. A pack counts as one chunk.
	Chunks int64 `json:"chunks"`
	Bytes  int64 `json:"bytes"`
	// Damaged says why snapshots or volumes could not be read, by TENANT/ID. They are left out.
	Damaged map[string]string `json:"damaged,omitempty"`
}

// Copy gives another store, which has the same key, this one's identity, each snapshot that
// it lacks, and the latest state of each volume. That store has to be new or an earlier copy.
// Either may be in use.
// Every chunk is checked against its hash, and is read back once it is written.
func (s *Store) Copy(ctx context.Context, to *Store, opts CopyOptions) (Copied, error) {
	identity, err := s.adoptIdentity(ctx)
	if err != nil {
		return Copied{}, s.explain(err)
	}
	refs, err := s.refsUnder(ctx, snapshotsPrefix)
	if err != nil {
		return Copied{}, s.explain(err)
	}
	if err := to.beginCopy(ctx, identity); err != nil {
		return Copied{}, to.explain(err)
	}
	slices.SortFunc(refs, compareRefs)

	c := &copier{from: s, to: to, recheck: opts.Recheck, safe: map[string]bool{}}
	result := Copied{Damaged: map[string]string{}}
	for i, ref := range refs {
		err := c.copySnapshot(ctx, ref)
		result.Chunks, result.Bytes = c.chunks.Load(), c.bytes.Load()
		switch {
		case err == nil:
			result.Snapshots++
		case s.lacksSnapshot(ctx, ref): // it has been deleted meanwhile
		case errors.Is(err, ErrCorrupt):
			result.Damaged[refPath(ref)] = err.Error()
		default:
			return result, err
		}
		if opts.Progress != nil {
			opts.Progress(i+1, len(refs))
		}
	}
	if err := s.Volumes().copyAll(ctx, to.Volumes(), opts.Recheck, &result); err != nil {
		return result, err
	}
	if err := s.CopyLabels(ctx, to); err != nil {
		return result, err
	}
	// A directory that has been unmounted would look as if all had been deleted.
	if err := s.Check(ctx); err != nil {
		return result, err
	}
	if err := to.putSynced(ctx, identityName, identity); err != nil {
		return result, to.explain(err)
	}
	return result, to.explain(to.bucket.Delete(ctx, copyingName))
}

// adoptIdentity expects whichever store the bucket holds, and returns its identity as that is stored.
func (s *Store) adoptIdentity(ctx context.Context) ([]byte, error) {
	data, err := s.bucket.Get(ctx, identityName, 1<<10)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("it is empty, missing, not mounted, or a copy that was not finished")
	}
	if err != nil {
		return nil, err
	}
	identity := &storepb.Identity{}
	if err := stored.Decode(data, identity, Format); err != nil {
		return nil, fmt.Errorf("reading its identity: %w", err)
	}
	if !bytes.Equal(identity.KeyCheck, s.codec.keyCheck()) {
		return nil, errors.New("give the --store-key-file that its nodes have, and none if they have none")
	}
	s.Expect(identity.Id)
	return data, nil
}

func (s *Store) beginCopy(ctx context.Context, identity []byte) error {
	errTaken := errors.New("it holds another store; choose an empty place")
	for _, name := range []string{identityName, copyingName} {
		switch known, err := s.bucket.Get(ctx, name, 1<<10); {
		case err == nil && bytes.Equal(known, identity):
			return nil
		case err == nil:
			return errTaken
		case !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	if refs, err := s.list(ctx); err != nil {
		return err
	} else if len(refs) > 0 {
		return errTaken
	}
	return s.putSynced(ctx, copyingName, identity)
}

func (s *Store) lacksSnapshot(ctx context.Context, ref *nodepb.StoredRef) bool {
	_, err := s.bucket.Stat(ctx, snapshotsPrefix+refPath(ref))
	return errors.Is(err, fs.ErrNotExist)
}

type copier struct {
	from, to *Store
	recheck  bool
	// safe holds the chunks and segments of the snapshots that have been copied, up to maxSafe.
	safe          map[string]bool
	chunks, bytes atomic.Int64
}

// maxSafe bounds a copier's memory. What it forgets, it reads again.
const maxSafe = 1 << 20

func (c *copier) copySnapshot(ctx context.Context, ref *nodepb.StoredRef) error {
	there, err := c.to.manifest(ctx, ref)
	isThere := err == nil
	if isThere {
		c.to.catalog.learn(there)
	}
	if isThere && !c.recheck {
		return nil
	}
	m, err := c.from.manifest(ctx, ref)
	if err != nil {
		return c.from.explain(err)
	}
	if len(m.Packed) > 0 {
		if isThere && c.checkPacked(ctx, there) == nil {
			return nil
		}
		return c.copyPacked(ctx, ref, m)
	}
	// As for an upload, collectors wait from here until the manifest is written.
	name, marker := snapshotsPrefix+refPath(ref), uploadsPrefix+refPath(ref)
	if err := c.to.bucket.Put(ctx, marker, nil); err != nil {
		return c.to.explain(err)
	}
	// One that stayed would pass for a snapshot in a listing.
	defer func() { _ = c.to.bucket.Delete(context.WithoutCancel(ctx), marker) }()

	seen, folders, crew := map[string]bool{}, map[string]bool{}, c.to.newCrew(ctx)
	for _, chunk := range m.chunks() {
		if name := chunkName(ref.Tenant, chunk); err == nil && !seen[name] && !c.safe[name] {
			seen[name], folders[folderOf(name)] = true, true
			err = crew.do(func(ctx context.Context) error { return c.copyChunk(ctx, ref.Tenant, chunk) })
		}
	}
	if err := crew.finish(err); err != nil {
		return err
	}
	for folder := range folders {
		if err := c.to.bucket.Sync(ctx, folder); err != nil {
			return c.to.explain(err)
		}
	}
	if !isThere {
		if _, err := c.to.writeMessage(ctx, name, m.Manifest); err != nil {
			return c.to.explain(err)
		}
		if _, err := c.to.manifest(ctx, ref); err != nil {
			return c.to.explain(fmt.Errorf("%s does not read back: %s", name, err.Error())) // no damage of the source's
		}
	}
	if len(c.safe) > maxSafe {
		clear(c.safe)
	}
	maps.Copy(c.safe, seen)
	return nil
}

func (c *copier) copyChunk(ctx context.Context, tenant string, chunk *storepb.Chunk) error {
	name := chunkName(tenant, chunk)
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	checkCopy := func() error {
		object, err := c.to.bucket.Get(ctx, name, maxChunkBytes+objectOverhead)
		if err == nil {
			_, err = c.to.openChunk(tenant, chunk, object, scratch)
		}
		return err
	}
	if checkCopy() == nil {
		return nil
	}
	object, err := c.from.findChunk(ctx, name)
	if err == nil {
		_, err = c.from.openChunk(tenant, chunk, bytes.Clone(object), scratch)
	}
	if err != nil {
		return c.from.explain(err)
	}
	if err := c.to.bucket.Put(ctx, name, object); err != nil {
		return c.to.explain(err)
	}
	if err := checkCopy(); err != nil {
		return c.to.explain(fmt.Errorf("%s does not read back: %s", name, err.Error())) // as above
	}
	c.chunks.Add(1)
	c.bytes.Add(int64(len(object)))
	return nil
}
