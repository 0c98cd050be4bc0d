package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"

	"skerry.dev/skerry/proto/nodepb"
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

// Copy gives another store, which has the same key, this one's identity, each snapshot and step that
// it lacks, and the latest state of each volume. That store has to be new or an earlier copy.
// Either may be in use.
// Every chunk is checked against its hash, and is read back once it is written.
func (s *Store) Copy(ctx context.Context, to *Store, opts CopyOptions) (Copied, error) {
	c := &storeCopier{from: s, to: to, opts: opts, safe: map[string]bool{}}
	err := c.run(ctx)
	c.result.Chunks = c.written.chunks.Load()
	c.result.Bytes = c.written.bytes.Load()
	return c.result, err
}

// maxSafe bounds a copier's memory. What it forgets, it reads again.
const maxSafe = 1 << 20

// A storeCopier is one call of Copy.
type storeCopier struct {
	from, to *Store
	opts     CopyOptions
	// safe has the chunks and segments of the snapshots that have been copied, up to maxSafe.
	safe    map[string]bool
	written copyCounts
	result  Copied
}

// copyCounts count what has been written to the target.
type copyCounts struct{ chunks, bytes atomic.Int64 }

func (c *storeCopier) run(ctx context.Context) error {
	from, to := c.from.objects, c.to.objects
	identity, err := from.identity.adopt(ctx)
	if err != nil {
		return from.explain(err)
	}
	steps, err := c.from.Timelines().all(ctx)
	if err != nil {
		return err
	}
	refs, err := from.refsUnder(ctx, snapshotsPrefix)
	if err != nil {
		return from.explain(err)
	}
	if err := c.reserveTarget(ctx, identity); err != nil {
		return to.explain(err)
	}

	c.result.Damaged = map[string]string{}
	if err := c.copySnapshots(ctx, refs); err != nil {
		return err
	}
	if err := c.copySteps(ctx, steps); err != nil {
		return err
	}
	volumes := volumeCopier{from: c.from.volumes, to: c.to.volumes, recheck: c.opts.Recheck, written: &c.written}
	if err := volumes.copyAll(ctx, &c.result); err != nil {
		return err
	}
	if err := c.from.Labels().copyTo(ctx, c.to.Labels()); err != nil {
		return err
	}

	// A directory that has been unmounted would look as if all had been deleted.
	if err := from.check(ctx); err != nil {
		return err
	}
	if err := putSynced(ctx, to.bucket, identityName, identity); err != nil {
		return to.explain(err)
	}
	return to.explain(to.bucket.Delete(ctx, copyingName))
}

// reserveTarget fails unless the target is empty, or is a copy of the store with that identity.
func (c *storeCopier) reserveTarget(ctx context.Context, identity []byte) error {
	errOtherStore := errors.New("it holds another store; choose an empty place")
	target := c.to.objects.bucket
	for _, name := range []string{identityName, copyingName} {
		known, err := target.Get(ctx, name, maxIdentityBytes)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case err != nil:
			return err
		case !bytes.Equal(known, identity):
			return errOtherStore
		}
		return nil
	}
	refs, err := c.to.allRefs(ctx)
	if err != nil {
		return err
	}
	if len(refs) > 0 {
		return errOtherStore
	}
	return putSynced(ctx, target, copyingName, identity)
}

func (c *storeCopier) copySnapshots(ctx context.Context, refs []*nodepb.StoredRef) error {
	slices.SortFunc(refs, compareRefs)
	for i, ref := range refs {
		err := c.copySnapshot(ctx, ref)
		switch {
		case err == nil:
			c.result.Snapshots++
		case c.from.objects.lacksManifest(ctx, ref): // it has been deleted meanwhile
		case errors.Is(err, ErrCorrupt):
			c.result.Damaged[refPath(ref)] = err.Error()
		default:
			return err
		}
		if c.opts.Progress != nil {
			c.opts.Progress(i+1, len(refs))
		}
	}
	return nil
}

func (c *storeCopier) copySnapshot(ctx context.Context, ref *nodepb.StoredRef) error {
	there, err := c.to.objects.readManifest(ctx, ref)
	isThere := err == nil
	if isThere {
		c.to.packs.catalog.learn(there)
	}
	if isThere && !c.opts.Recheck {
		return nil
	}
	m, err := c.from.objects.readManifest(ctx, ref)
	if err != nil {
		return c.from.objects.explain(err)
	}
	if !m.isPacked() {
		return c.copyChunked(ctx, ref, m, isThere)
	}
	if isThere && c.checkPacked(ctx, there) == nil {
		return nil
	}
	return c.copyPacked(ctx, ref, m)
}

// markSafe notes chunks or segments that the target is known to have.
func (c *storeCopier) markSafe(names []string) {
	if len(c.safe) > maxSafe {
		clear(c.safe)
	}
	for _, name := range names {
		c.safe[name] = true
	}
}

// notReadBack does not wrap its cause. Damage in the target must not pass for damage in the source.
func notReadBack(name string, cause error) error {
	return fmt.Errorf("%s does not read back: %s", name, cause.Error())
}
