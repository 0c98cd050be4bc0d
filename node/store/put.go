package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/storepb"
)

// An upload is one call of Put.
type upload struct {
	*Store
	tenant   string
	template Template

	mu      sync.Mutex
	seen    map[digest]bool
	folders map[string]bool // of its chunks, new or not
	added   int64
}

// Sizes are those of a stored snapshot, in bytes.
type Sizes struct {
	Added int64 // to the store
	Own   int64 // as in Manifest.OwnBytes
}

// Put stores a snapshot. Once it has returned nil, the snapshot outlasts a power cut.
// After an error, what it wrote stays until it is discarded. template may be nil.
func (s *Store) Put(ctx context.Context, ref *nodepb.StoredRef, snapshot *nodepb.Snapshot, files Files, template Template) (_ Sizes, err error) {
	defer func() { err = s.explain(err) }()
	if err := errors.Join(checkRef(ref), s.present(ctx)); err != nil {
		return Sizes{}, err
	}
	// From here until the manifest is written, collectors wait for us.
	manifestName, marker := snapshotsPrefix+refPath(ref), uploadsPrefix+refPath(ref)
	if err := s.bucket.Delete(ctx, manifestName); err != nil { // of an attempt that crashed
		return Sizes{}, err
	} else if err := s.bucket.Put(ctx, marker, nil); err != nil {
		return Sizes{}, err
	}

	u := &upload{Store: s, tenant: ref.Tenant, template: template, seen: map[digest]bool{}, folders: map[string]bool{}}
	manifest := &storepb.Manifest{Format: Format, Snapshot: snapshot}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, err := u.putFile(ctx, name, files[name])
		if err != nil {
			return Sizes{}, err
		}
		manifest.Files = append(manifest.Files, file)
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
	var err error
	file.Size, err = split(layers, func(offset int64, data []byte) error {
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
	_, chunk.Shared = u.template[contents]
	chunk.Hash = u.codec.hash(ownerOf(u.tenant, chunk), contents)
	name := chunkName(u.tenant, chunk)

	u.mu.Lock()
	repeated := u.seen[contents]
	u.seen[contents], u.folders[folderOf(name)] = true, true
	u.mu.Unlock()
	if repeated {
		return nil
	}
	if there, err := u.hasChunk(ctx, name); there || err != nil {
		return err
	}
	scratch := chunkBuffers.Get().(*chunkBuffer)
	object := u.codec.encode(name, data, scratch[:])
	if err := u.bucket.Put(ctx, name, object); err != nil {
		return err // a request that was cut short may still be reading scratch
	}
	chunkBuffers.Put(scratch)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.added += int64(len(object))
	return nil
}

// hasChunk reports whether a new snapshot can rely on a chunk. A disk may have
// spoilt it, and is cheap to read. A service answers for its objects itself.
func (s *Store) hasChunk(ctx context.Context, name string) (bool, error) {
	if !s.bucket.Remote() {
		object, err := s.bucket.Get(ctx, name, maxChunkBytes+objectOverhead)
		return err == nil && intact(object), nil
	}
	_, err := s.bucket.Stat(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
