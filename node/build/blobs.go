package build

import (
	"container/list"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/node/build/copier"
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/ids"
)

const (
	// maxBytes bounds an image, and each layer and upload, once it is uncompressed.
	maxBytes = 16 << 30
	maxBlobs = 1 << 18
	// roomStep is how much is written between two looks at the disk's free space.
	roomStep = 64 << 20
	// freshFor is how long a blob may stay over the cache's limit. An upload has to last until
	// its recipe comes.
	freshFor = 5 * time.Minute

	// blobsFormat is in the name of the cache's directory. A blob's file is called HASH.ID, after
	// its key and its contents, and was last modified when it was last used.
	blobsFormat   = 1
	partialPrefix = "partial-"
)

var errTooLarge = fmt.Errorf("it has more than %d GiB", maxBytes>>30)

// A diskError is the node's fault, and not the data's.
type diskError struct{ error }

// blobs are what builds are made of: uploads, steps' changes, and registries' layers and
// manifests, all uncompressed. Every key has the tenant in it. They outlast a restart, and the
// least lately used give way. It is safe for concurrent use.
type blobs struct {
	dir        string
	limitBytes int64
	disk       *diskspace.Ledger
	logger     *slog.Logger

	mu      sync.Mutex
	entries map[string]*list.Element // of byUse, by the hash of the key
	byUse   list.List                // of *blobEntry, least lately used first
	holds   map[string]int           // by the hash of the key
	bytes   int64
	filling map[string]chan struct{} // by key. It is closed when fill is done
}

type blobEntry struct {
	hash, id string
	size     int64
	usedAt   time.Time
}

func hashKey(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }

func (b *blobs) pathOf(e *blobEntry) string { return filepath.Join(b.dir, e.hash+"."+e.id) }

// openBlobs finds what earlier agents have left under parent.
func openBlobs(parent string, limitMB int64, disk *diskspace.Ledger, logger *slog.Logger) (*blobs, error) {
	b := &blobs{
		dir:        filepath.Join(parent, fmt.Sprint("cache-", blobsFormat)),
		limitBytes: limitMB << 20,
		disk:       disk,
		logger:     logger,
		entries:    map[string]*list.Element{},
		holds:      map[string]int{},
		filling:    map[string]chan struct{}{},
	}
	// Release 33eca20 kept the keys of its cache only in memory.
	if err := errors.Join(os.RemoveAll(filepath.Join(parent, "cache")), os.MkdirAll(b.dir, 0o700)); err != nil {
		return nil, err
	}
	files, err := oldestFirst(b.dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		hash, id, isWhole := strings.Cut(file.Name(), ".")
		if !isWhole {
			b.remove(filepath.Join(b.dir, file.Name()))
			continue
		}
		b.add(&blobEntry{hash: hash, id: id, size: file.Size(), usedAt: file.ModTime()})
	}
	if !disk.Covers(b.dir) {
		b.disk = diskspace.NewLedger(b.dir)
	}
	b.disk.AddCache(func() bool { return b.evictUsedBefore(time.Now()) })
	return b, nil
}

// oldestFirst describes a directory's files.
func oldestFirst(dir string) (files []fs.FileInfo, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	return files, err
}

func (b *blobs) remove(path string) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.logger.Error("removing a file from the builds' cache", "error", err)
	}
}

// add replaces what the entry's key had. Whoever has that open can go on reading it.
func (b *blobs) add(e *blobEntry) {
	b.mu.Lock()
	var replaced *blobEntry
	if old := b.entries[e.hash]; old != nil {
		replaced = b.forget(old)
	}
	b.entries[e.hash] = b.byUse.PushBack(e)
	b.bytes += e.size
	b.mu.Unlock()
	if replaced != nil {
		b.remove(b.pathOf(replaced))
	}
}

// forget leaves the file to the caller, who holds mu.
func (b *blobs) forget(place *list.Element) *blobEntry {
	e := b.byUse.Remove(place).(*blobEntry)
	delete(b.entries, e.hash)
	b.bytes -= e.size
	return e
}

// evictUsedBefore reports whether it has removed a blob.
func (b *blobs) evictUsedBefore(limit time.Time) bool {
	b.mu.Lock()
	var evicted *blobEntry
	for place := b.byUse.Front(); place != nil && evicted == nil; place = place.Next() {
		e := place.Value.(*blobEntry)
		if e.usedAt.After(limit) {
			break
		}
		if b.holds[e.hash] == 0 {
			evicted = b.forget(place)
		}
	}
	b.mu.Unlock()
	if evicted != nil {
		b.remove(b.pathOf(evicted))
	}
	return evicted != nil
}

func (b *blobs) isOverLimit() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes > b.limitBytes || len(b.entries) > maxBlobs
}

func (b *blobs) trim() {
	for b.isOverLimit() && b.evictUsedBefore(time.Now().Add(-freshFor)) {
	}
}

// hold keeps whatever a key has, or is given, until release is called.
func (b *blobs) hold(key string) (release func()) {
	hash := hashKey(key)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holds[hash]++
	return sync.OnceFunc(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.holds[hash]--
		if b.holds[hash] == 0 {
			delete(b.holds, hash)
		}
	})
}

// A blob can be read until it is closed.
type blob struct {
	*io.SectionReader
	// id is new each time that a key is given contents.
	id    string
	Close func()
}

func (b *blobs) newBlob(key string, e *blobEntry, file *os.File) *blob {
	release := b.hold(key)
	return &blob{io.NewSectionReader(file, 0, e.size), e.id, func() {
		file.Close()
		release()
	}}
}

// get returns nil if there is none.
func (b *blobs) get(_ context.Context, key string) *blob {
	e, file := b.open(hashKey(key))
	if file == nil {
		return nil
	}
	return b.newBlob(key, e, file)
}

func (b *blobs) open(hash string) (*blobEntry, *os.File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	place := b.entries[hash]
	if place == nil {
		return nil, nil
	}
	e := place.Value.(*blobEntry)
	file, err := os.Open(b.pathOf(e))
	if err != nil {
		b.forget(place)
		return nil, nil
	}
	e.usedAt = time.Now()
	b.byUse.MoveToBack(place)
	_ = os.Chtimes(file.Name(), e.usedAt, e.usedAt) // at worst it is evicted early
	return e, file
}

// fill returns what a key has, or else calls put to give it something. Of several who want it at
// once, one does that while the others wait.
func (b *blobs) fill(ctx context.Context, key string, put func() (*blob, error)) (*blob, error) {
	own := make(chan struct{})
	for other := b.beginFill(key, own); other != own; other = b.beginFill(key, own) {
		select {
		case <-other:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.filling, key)
		close(own)
	}()
	if found := b.get(ctx, key); found != nil {
		return found, nil
	}
	return put()
}

// beginFill returns own, unless another is filling the key.
func (b *blobs) beginFill(key string, own chan struct{}) chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.filling[key] == nil {
		b.filling[key] = own
	}
	return b.filling[key]
}

// put gives a key what write writes. After an error, the key keeps what it had.
func (b *blobs) put(ctx context.Context, key string, write func(io.Writer) error) (*blob, error) {
	file, err := os.CreateTemp(b.dir, partialPrefix)
	if err != nil {
		return nil, diskError{err}
	}
	to := &boundedFile{file: file, disk: b.disk}
	e := &blobEntry{hash: hashKey(key), id: ids.Random()}
	err = write(to)
	if err == nil {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = publish(file, b.pathOf(e))
	}
	if err != nil {
		file.Close()
		b.remove(file.Name())
		return nil, err
	}
	e.size = to.written
	e.usedAt = time.Now()
	made := b.newBlob(key, e, file)
	b.add(e)
	b.trim()
	return made, nil
}

// publish names a file only once it is on the disk, so that a loss of power leaves none that is cut short.
func publish(file *os.File, path string) error {
	if err := file.Sync(); err != nil {
		return diskError{err}
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return diskError{err}
	}
	return nil
}

// unpack is put, for a stream that may be compressed.
func (b *blobs) unpack(ctx context.Context, key string, stream io.Reader) (*blob, error) {
	return b.put(ctx, key, func(w io.Writer) error {
		plain, err := copier.Decompress(stream)
		if err != nil {
			return err
		}
		defer plain.Close()
		_, err = io.Copy(w, plain)
		return err
	})
}

// A boundedFile leaves the disk its reserve.
type boundedFile struct {
	file          *os.File
	disk          *diskspace.Ledger
	written, room int64
}

func (f *boundedFile) Write(p []byte) (int, error) {
	f.written += int64(len(p))
	if f.written > maxBytes {
		return 0, errTooLarge
	}
	if f.written > f.room {
		if err := f.disk.MakeRoom(roomStep); err != nil {
			return 0, diskError{err}
		}
		f.room = f.written + roomStep
	}
	n, err := f.file.Write(p)
	if err != nil {
		return n, diskError{err}
	}
	return n, nil
}
