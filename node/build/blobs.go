package build

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// maxBytes bounds an image, and each layer and upload, once it is uncompressed.
	maxBytes = 16 << 30
	maxKeys  = 65536
	// roomStep is how much is written between two looks at the disk's free space.
	roomStep      = 64 << 20
	maxZstdWindow = 128 << 20
	blobFile      = "blob"
)

var errTooLarge = fmt.Errorf("it has more than %d GiB", maxBytes>>30)

// A diskError is the node's fault, and not the data's.
type diskError struct{ error }

// blobs are the uncompressed tar archives that builds are made of: uploads, registries'
// layers and steps' changes. Every key has the tenant in it.
type blobs struct {
	cache *cache.Cache
	ids   *lru.Cache[string, string] // by key
}

func openBlobs(dir string, limitMB int64, disk *diskspace.Ledger, logger *slog.Logger) (_ *blobs, err error) {
	b := &blobs{}
	b.ids, _ = lru.New[string, string](maxKeys) // fails only for a size below one
	b.cache, err = cache.Open(cache.Config{Dir: dir, LimitBytes: limitMB << 20, Disk: disk, Logger: logger})
	return b, err
}

// A blob can be read until it is closed.
type blob struct {
	*io.SectionReader
	// id is new each time that a key is given contents.
	id    string
	Close func()
}

// get returns nil if there is none.
func (b *blobs) get(ctx context.Context, key string) *blob {
	id, ok := b.ids.Get(key)
	if !ok {
		return nil
	}
	found, _ := b.open(ctx, id, func(string) (*nodepb.Snapshot, error) { return nil, fs.ErrNotExist })
	return found
}

func (b *blobs) open(ctx context.Context, id string, fill cache.Fill) (*blob, error) {
	entry, err := b.cache.Get(ctx, id, fill)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(filepath.Join(entry.Dir, blobFile))
	if err != nil {
		entry.Release()
		return nil, err
	}
	size, _ := f.Seek(0, io.SeekEnd) // a file can seek
	return &blob{io.NewSectionReader(f, 0, size), id, func() {
		f.Close()
		entry.Release()
	}}, nil
}

// put gives a key what write writes. After an error, the key keeps what it had.
func (b *blobs) put(ctx context.Context, key string, write func(io.Writer) error) (*blob, error) {
	made, err := b.open(ctx, ids.Random(), func(dir string) (*nodepb.Snapshot, error) {
		f, err := os.Create(filepath.Join(dir, blobFile))
		if err != nil {
			return nil, diskError{err}
		}
		return nil, errors.Join(write(&boundedFile{file: f, cache: b.cache}), f.Close())
	})
	if err != nil {
		return nil, err
	}
	if old, ok := b.ids.Peek(key); ok {
		b.cache.Drop(old)
	}
	b.ids.Add(key, made.id)
	return made, nil
}

// unpack is put, for a stream that may be compressed.
func (b *blobs) unpack(ctx context.Context, key string, stream io.Reader) (*blob, error) {
	return b.put(ctx, key, func(w io.Writer) error {
		buffered := bufio.NewReaderSize(stream, 256<<10)
		var plain io.Reader = buffered
		switch magic, err := buffered.Peek(4); {
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
			if plain, err = gzip.NewReader(buffered); err != nil {
				return err
			}
		case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
			decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
			if err != nil {
				return err
			}
			defer decoder.Close()
			plain = decoder
		}
		_, err := io.Copy(w, plain)
		return err
	})
}

// A boundedFile leaves the disk its reserve.
type boundedFile struct {
	file          *os.File
	cache         *cache.Cache
	written, room int64
}

func (f *boundedFile) Write(p []byte) (int, error) {
	f.written += int64(len(p))
	if f.written > maxBytes {
		return 0, errTooLarge
	}
	if f.written > f.room {
		if err := f.cache.MakeRoom(roomStep); err != nil {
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
