package store

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/storepb"
)

// maxChunkObjectBytes bounds a chunk as it is stored.
const maxChunkObjectBytes = maxChunkBytes + objectOverhead

// A chunkStore keeps each chunk as an object that is named by its contents. It holds the snapshots
// that have no layers, or the volumes' copies.
type chunkStore struct {
	objects *objectStore
	// lastBatches is what was in the trash when a reader last had to look.
	lastBatches atomic.Pointer[[]string]
}

func newChunkStore(objects *objectStore) *chunkStore {
	c := &chunkStore{objects: objects}
	c.lastBatches.Store(new([]string))
	return c
}

// A Base is a snapshot that has been fetched already. The zero value has nothing.
type Base struct {
	Manifest Manifest
	Dir      string
}

// copyTo returns the chunks of a file that it has not copied.
func (b Base) copyTo(f *os.File, file *storepb.File) (rest []*storepb.Chunk) {
	offsets := map[string]int64{}
	for _, old := range b.Manifest.GetFiles() {
		if old.Name != file.Name {
			continue
		}
		for _, chunk := range old.Chunks {
			offsets[string(chunk.Hash)] = chunk.Offset
		}
	}
	if len(offsets) == 0 {
		return file.Chunks
	}
	source, err := os.Open(filepath.Join(b.Dir, file.Name))
	if err != nil {
		return file.Chunks
	}
	defer source.Close()
	for _, chunk := range file.Chunks {
		from, ok := offsets[string(chunk.Hash)]
		if !ok || !copyRange(f, chunk.Offset, source, from, int(chunk.Length)) {
			rest = append(rest, chunk)
		}
	}
	return rest
}

// copyRange reports whether the kernel has copied all of the range.
func copyRange(target *os.File, to int64, source *os.File, from int64, length int) bool {
	n, _ := unix.CopyFileRange(int(source.Fd()), &from, int(target.Fd()), &to, length, 0)
	return n == length
}

// createReadOnly makes a file of a snapshot, which is one hole at first.
func createReadOnly(path string, size int64) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o400)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(f.Chmod(0o444), f.Truncate(size)); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (c *chunkStore) fetch(ctx context.Context, m Manifest, dir string, base Base) error {
	for _, file := range m.Files {
		f, err := createReadOnly(filepath.Join(dir, file.Name), file.Size)
		if err != nil {
			return err
		}
		rest := base.copyTo(f, file)
		err = c.objects.forEach(ctx, len(rest), func(ctx context.Context, i int) error {
			return c.fetchChunk(ctx, m.tenant, rest[i], f)
		})
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (c *chunkStore) fetchChunk(ctx context.Context, tenant string, chunk *storepb.Chunk, f *os.File) error {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	data, err := c.read(ctx, tenant, chunk, scratch)
	if err != nil {
		return c.objects.explain(err)
	}
	_, err = f.WriteAt(data, chunk.Offset)
	return err
}

// read returns a chunk's contents, once they have been checked. It uses the room in scratch.
func (c *chunkStore) read(
	ctx context.Context, tenant string, chunk *storepb.Chunk, scratch *chunkBuffer,
) ([]byte, error) {
	object, err := c.find(ctx, chunkName(tenant, chunk))
	if err != nil {
		return nil, err
	}
	return c.objects.codec.openChunk(tenant, chunk, object, scratch)
}

// find returns a chunk as it is stored. It also looks in the trash, where a collector may have
// put the chunk just as a new snapshot came to need it. It may be moved again while we look.
func (c *chunkStore) find(ctx context.Context, name string) ([]byte, error) {
	const attempts = 10
	for attempt := range attempts {
		if attempt > 0 {
			batches, err := trashBatches(ctx, c.objects.bucket)
			if err != nil {
				return nil, err
			}
			c.lastBatches.Store(&batches)
		}
		for _, prefix := range append([]string{""}, *c.lastBatches.Load()...) {
			object, err := c.objects.bucket.Get(ctx, prefix+name, maxChunkObjectBytes)
			if !errors.Is(err, fs.ErrNotExist) {
				return object, err
			}
		}
	}
	return nil, c.objects.missing(ctx, name)
}
