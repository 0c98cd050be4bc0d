package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// A chunkUpload is one snapshot without layers, or one edit of a volume, on its way into the store.
type chunkUpload struct {
	objects *objectStore
	opts    PutOptions
	tenant  string

	mu      sync.Mutex
	seen    map[string]bool
	folders folderSet // of its chunks, new or not
	added   int64
}

func (c *chunkStore) newUpload(tenant string, opts PutOptions) *chunkUpload {
	return &chunkUpload{objects: c.objects, opts: opts, tenant: tenant, seen: map[string]bool{}, folders: folderSet{}}
}

// put is Store.Put, for a snapshot without layers.
func (c *chunkStore) put(
	ctx context.Context, ref *nodepb.StoredRef, snapshot *nodepb.Snapshot, files Files, opts PutOptions,
) (Sizes, error) {
	manifest := &storepb.Manifest{Format: Format, Snapshot: snapshot}
	return c.write(ctx, ref, manifest, opts, func(u *chunkUpload) error {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			file, err := u.putFile(ctx, name, files[name])
			if err != nil {
				return err
			}
			manifest.Files = append(manifest.Files, file)
		}
		return nil
	})
}

// write stores a manifest, once putChunks has stored all that it names.
func (c *chunkStore) write(
	ctx context.Context, ref *nodepb.StoredRef, manifest *storepb.Manifest,
	opts PutOptions, putChunks func(*chunkUpload) error,
) (_ Sizes, err error) {
	objects := c.objects
	defer func() { err = objects.explain(err) }()
	if err := errors.Join(checkRef(ref), objects.identity.verify(ctx)); err != nil {
		return Sizes{}, err
	}
	manifestName := snapshotsPrefix + refPath(ref)
	// An attempt that crashed may have left one. An image's is right whoever wrote it, and may be in use.
	if !directorypb.IsImageID(ref.Id) {
		if err := objects.bucket.Delete(ctx, manifestName); err != nil {
			return Sizes{}, err
		}
	}
	// From here until the manifest is written, collectors wait for us.
	marker := uploadsPrefix + refPath(ref)
	if err := objects.bucket.Put(ctx, marker, nil); err != nil {
		return Sizes{}, err
	}

	u := c.newUpload(ref.Tenant, opts)
	if err := putChunks(u); err != nil {
		return Sizes{}, err
	}
	if err := objects.sync(ctx, u.folders); err != nil {
		return Sizes{}, err
	}
	size, err := objects.writeMessage(ctx, manifestName, manifest)
	if err != nil {
		return Sizes{}, err
	}
	_ = objects.bucket.Delete(ctx, marker) // or a collector does
	sizes := Sizes{Added: u.added + int64(size), Own: Manifest{Manifest: manifest}.OwnBytes()}
	return sizes, objects.identity.verify(ctx)
}

func (u *chunkUpload) putFile(ctx context.Context, name string, layers []string) (*storepb.File, error) {
	file := &storepb.File{Name: name}
	jobs := u.objects.newJobs(ctx)
	ruleFor := ruleByContents
	if u.opts.Coarse {
		ruleFor = coarseRule
	}
	var err error
	file.Size, err = splitBy(ruleFor, layers, func(offset int64, data []byte) error {
		chunk := &storepb.Chunk{Offset: offset, Length: uint32(len(data))}
		file.Chunks = append(file.Chunks, chunk)
		buffer := chunkBuffers.Get().(*chunkBuffer)
		copy(buffer[:], data)
		return jobs.do(func(ctx context.Context) error {
			defer chunkBuffers.Put(buffer)
			return u.putChunk(ctx, chunk, buffer[:chunk.Length])
		})
	})
	return file, jobs.finish(err)
}

// putChunk fills in the rest of chunk.
func (u *chunkUpload) putChunk(ctx context.Context, chunk *storepb.Chunk, data []byte) error {
	contents := sha256.Sum256(data)
	_, chunk.Shared = u.opts.Template[contents]
	chunk.Hash = u.objects.codec.hash(ownerOf(u.tenant, chunk), contents)
	name := chunkName(u.tenant, chunk)
	if lacks, err := u.lacks(ctx, name); !lacks {
		return err
	}
	scratch := chunkBuffers.Get().(*chunkBuffer)
	if err := u.putObject(ctx, name, u.objects.codec.encode(name, data, scratch[:])); err != nil {
		return err // a request that was cut short may still be reading scratch
	}
	chunkBuffers.Put(scratch)
	return nil
}

func (u *chunkUpload) putObject(ctx context.Context, name string, object []byte) error {
	u.mu.Lock()
	u.added += int64(len(object))
	u.mu.Unlock()
	return u.objects.bucket.Put(ctx, name, object)
}

// lacks reports, once for each name, that a chunk has to be written. A disk may have
// damaged one, and is cheap to read. A service answers for its objects itself.
func (u *chunkUpload) lacks(ctx context.Context, name string) (bool, error) {
	u.mu.Lock()
	repeated := u.seen[name]
	u.seen[name] = true
	u.folders.addFolderOf(name)
	u.mu.Unlock()
	if repeated {
		return false, nil
	}
	if u.opts.Rewrite {
		return true, nil
	}
	if !u.objects.bucket.Remote() && !u.opts.TrustChunks {
		object, err := u.objects.bucket.Get(ctx, name, maxChunkObjectBytes)
		return err != nil || !intact(object), nil
	}
	_, err := u.objects.bucket.Stat(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return false, err
}
