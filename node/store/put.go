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

// An upload is one snapshot on its way into the store.
type upload struct {
	*Store
	PutOptions
	tenant string

	mu      sync.Mutex
	seen    map[string]bool
	folders map[string]bool // of its chunks, new or not
	added   int64
}

// PutOptions may be left out.
type PutOptions struct {
	// Template is for a snapshot without layers.
	Template Template
	// Layers is for one with layers. Without it, each is taken to be new.
	Layers LocalLayers
	// Replace says that an attempt which crashed may have stored an earlier state under
	// this ID, and that a failure must not leave that.
	Replace bool
	// TrustChunks relies on the chunks that are there without reading them.
	TrustChunks bool
	// Rewrite relies on none of them.
	Rewrite bool
	// Coarse makes few, large chunks.
	Coarse bool
}

// Sizes are those of a stored snapshot, in bytes.
type Sizes struct {
	Added int64 // to the store
	Own   int64 // as in Manifest.OwnBytes
}

// Put stores a snapshot. Once it has returned nil, the snapshot outlasts a power cut.
// After an error, what it wrote stays until it is discarded.
func (s *Store) Put(ctx context.Context, ref *nodepb.StoredRef, snapshot *nodepb.Snapshot, files Files, opts PutOptions) (Sizes, error) {
	if files.HasLayers() {
		return s.putPacked(ctx, ref, snapshot, files, opts)
	}
	manifest := &storepb.Manifest{Format: Format, Snapshot: snapshot}
	return s.write(ctx, ref, manifest, opts, func(u *upload) error {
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
func (s *Store) write(ctx context.Context, ref *nodepb.StoredRef, manifest *storepb.Manifest, opts PutOptions, putChunks func(*upload) error) (_ Sizes, err error) {
	defer func() { err = s.explain(err) }()
	if err := errors.Join(checkRef(ref), s.present(ctx)); err != nil {
		return Sizes{}, err
	}
	// From here until the manifest is written, collectors wait for us.
	manifestName, marker := snapshotsPrefix+refPath(ref), uploadsPrefix+refPath(ref)
	// An attempt that crashed may have left one. An image's is right whoever wrote it, and may be in use.
	if !directorypb.IsImageID(ref.Id) {
		if err := s.bucket.Delete(ctx, manifestName); err != nil {
			return Sizes{}, err
		}
	}
	if err := s.bucket.Put(ctx, marker, nil); err != nil {
		return Sizes{}, err
	}

	u := &upload{Store: s, PutOptions: opts, tenant: ref.Tenant, seen: map[string]bool{}, folders: map[string]bool{}}
	if err := putChunks(u); err != nil {
		return Sizes{}, err
	}
	for folder := range u.folders {
		if err := s.bucket.Sync(ctx, folder); err != nil {
			return Sizes{}, err
		}
	}
	size, err := s.writeMessage(ctx, manifestName, manifest)
	if err != nil {
		return Sizes{}, err
	}
	_ = s.bucket.Delete(ctx, marker) // or a collector does
	return Sizes{u.added + int64(size), Manifest{Manifest: manifest}.OwnBytes()}, s.present(ctx)
}

func (u *upload) putFile(ctx context.Context, name string, layers []string) (*storepb.File, error) {
	file, crew := &storepb.File{Name: name}, u.newCrew(ctx)
	ruleFor := ruleByContents
	if u.Coarse {
		ruleFor = coarseRule
	}
	var err error
	file.Size, err = splitBy(ruleFor, layers, func(offset int64, data []byte) error {
		chunk := &storepb.Chunk{Offset: offset, Length: uint32(len(data))}
		file.Chunks = append(file.Chunks, chunk)
		buffer := chunkBuffers.Get().(*chunkBuffer)
		copy(buffer[:], data)
		return crew.do(func(ctx context.Context) error {
			defer chunkBuffers.Put(buffer)
			return u.putChunk(ctx, chunk, buffer[:chunk.Length])
		})
	})
	return file, crew.finish(err)
}

// putChunk fills in the rest of chunk.
func (u *upload) putChunk(ctx context.Context, chunk *storepb.Chunk, data []byte) error {
	contents := sha256.Sum256(data)
	_, chunk.Shared = u.Template[contents]
	chunk.Hash = u.codec.hash(ownerOf(u.tenant, chunk), contents)
	name := chunkName(u.tenant, chunk)
	if lacks, err := u.lacks(ctx, name); !lacks {
		return err
	}
	scratch := chunkBuffers.Get().(*chunkBuffer)
	if err := u.putObject(ctx, name, u.codec.encode(name, data, scratch[:])); err != nil {
		return err // a request that was cut short may still be reading scratch
	}
	chunkBuffers.Put(scratch)
	return nil
}

func (u *upload) putObject(ctx context.Context, name string, object []byte) error {
	u.mu.Lock()
	u.added += int64(len(object))
	u.mu.Unlock()
	return u.bucket.Put(ctx, name, object)
}

// lacks reports, once for each name, that a chunk has to be written. A disk may have
// spoilt one, and is cheap to read. A service answers for its objects itself.
func (u *upload) lacks(ctx context.Context, name string) (bool, error) {
	u.mu.Lock()
	repeated := u.seen[name]
	u.seen[name], u.folders[folderOf(name)] = true, true
	u.mu.Unlock()
	if repeated {
		return false, nil
	}
	if u.Rewrite {
		return true, nil
	}
	if !u.bucket.Remote() && !u.TrustChunks {
		object, err := u.bucket.Get(ctx, name, maxChunkBytes+objectOverhead)
		return err != nil || !intact(object), nil
	}
	_, err := u.bucket.Stat(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return true, nil
	}
	return false, err
}
