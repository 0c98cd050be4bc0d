package store

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// copyChunked copies a snapshot without layers. hasManifest says that the target has that already.
func (c *storeCopier) copyChunked(ctx context.Context, ref *nodepb.StoredRef, m Manifest, hasManifest bool) error {
	to := c.to.objects
	// As for an upload, collectors wait from here until the manifest is written.
	marker := uploadsPrefix + refPath(ref)
	if err := to.bucket.Put(ctx, marker, nil); err != nil {
		return to.explain(err)
	}
	// One that stayed would pass for a snapshot in a listing.
	defer func() { _ = to.bucket.Delete(context.WithoutCancel(ctx), marker) }()

	chunks := slices.DeleteFunc(m.chunks(), func(chunk *storepb.Chunk) bool {
		return c.safe[chunkName(ref.Tenant, chunk)]
	})
	folders := folderSet{}
	copier := chunkCopier{from: c.from.chunks, to: to, written: &c.written}
	copied, err := copier.copyAll(ctx, ref.Tenant, chunks, folders)
	if err != nil {
		return err
	}
	if err := to.sync(ctx, folders); err != nil {
		return to.explain(err)
	}
	if !hasManifest {
		name := snapshotsPrefix + refPath(ref)
		if _, err := to.writeMessage(ctx, name, m.Manifest); err != nil {
			return to.explain(err)
		}
		if _, err := to.readManifest(ctx, ref); err != nil {
			return to.explain(notReadBack(name, err))
		}
	}
	c.markSafe(copied)
	return nil
}

// A chunkCopier copies chunks that are objects of their own.
type chunkCopier struct {
	from    *chunkStore
	to      *objectStore
	written *copyCounts
}

// copyAll copies chunks side by side, and returns their names. It adds to the folders to be synced.
func (c chunkCopier) copyAll(
	ctx context.Context, tenant string, chunks []*storepb.Chunk, folders folderSet,
) ([]string, error) {
	seen := map[string]bool{}
	var distinct []*storepb.Chunk
	for _, chunk := range chunks {
		if name := chunkName(tenant, chunk); !seen[name] {
			seen[name] = true
			folders.addFolderOf(name)
			distinct = append(distinct, chunk)
		}
	}
	err := c.to.forEach(ctx, len(distinct), func(ctx context.Context, i int) error {
		return c.copyChunk(ctx, tenant, distinct[i])
	})
	return slices.Collect(maps.Keys(seen)), err
}

func (c chunkCopier) copyChunk(ctx context.Context, tenant string, chunk *storepb.Chunk) error {
	name := chunkName(tenant, chunk)
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	checkTarget := func() error {
		object, err := c.to.bucket.Get(ctx, name, maxChunkObjectBytes)
		if err != nil {
			return err
		}
		_, err = c.to.codec.openChunk(tenant, chunk, object, scratch)
		return err
	}
	if checkTarget() == nil {
		return nil
	}
	source := c.from.objects
	object, err := c.from.find(ctx, name)
	if err != nil {
		return source.explain(err)
	}
	if _, err := source.codec.openChunk(tenant, chunk, bytes.Clone(object), scratch); err != nil {
		return source.explain(err)
	}
	if err := c.to.bucket.Put(ctx, name, object); err != nil {
		return c.to.explain(err)
	}
	if err := checkTarget(); err != nil {
		return c.to.explain(notReadBack(name, err))
	}
	c.written.chunks.Add(1)
	c.written.bytes.Add(int64(len(object)))
	return nil
}
