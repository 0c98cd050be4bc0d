package store

import (
	"bytes"
	"crypto/sha256"
	"hash/crc32"
	"sync"

	"skerry.dev/skerry/node/sparse"
)

// A chunk ends after a page that is chosen by its contents, not by its offset.
// gVisor packs memory densely, so one more page shifts all that follow it; their
// chunks are then still the same. Changing these numbers would break nothing, but
// new snapshots would share little with old ones.
const (
	pageBytes     = 4096
	minChunkBytes = 8 * pageBytes
	maxChunkBytes = 64 * pageBytes
	// One page in cutEvery can end a chunk.
	cutEvery = 16

	readAhead = 16 * maxChunkBytes
)

var zeroPage [pageBytes]byte

type chunkBuffer = [maxChunkBytes + objectOverhead]byte

var chunkBuffers = sync.Pool{New: func() any { return new(chunkBuffer) }}

// Files are the files of a snapshot by name, each as its sparse layers.
type Files map[string][]string

// split visits the chunks of a file, in order, and returns its size. It leaves
// out zeros between chunks. data is valid only during the visit.
func split(layers []string, visit func(offset int64, data []byte) error) (size int64, err error) {
	file, err := sparse.Open(layers)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	buffer := make([]byte, min(readAhead, file.Size()))
	for offset := int64(0); ; {
		if offset, err = file.NextData(offset); err != nil || offset >= file.Size() {
			return file.Size(), err
		}
		data := buffer[:min(readAhead, file.Size()-offset)]
		if err := file.Read(data, offset); err != nil {
			return 0, err
		}
		for last := offset+int64(len(data)) == file.Size(); len(data) >= maxChunkBytes || last && len(data) > 0; {
			n := pageBytes
			if !bytes.HasPrefix(data, zeroPage[:]) {
				n = chunkLength(data)
				if err := visit(offset, data[:n]); err != nil {
					return 0, err
				}
			}
			data, offset = data[n:], offset+int64(n)
		}
	}
}

// chunkLength measures the chunk at the start of data.
func chunkLength(data []byte) int {
	end := min(len(data), maxChunkBytes)
	for n := minChunkBytes; n < end; n += pageBytes {
		page := data[n-pageBytes : n]
		if bytes.Equal(page, zeroPage[:]) || crc32.Checksum(page, castagnoli)%cutEvery == 0 {
			return n
		}
	}
	return end
}

// A Template knows the chunks of a template's snapshot. Those are no tenant's
// secret, so all tenants share them.
type Template map[digest]struct{}

// ReadTemplate reads the files of a template's snapshot.
func ReadTemplate(files Files) (Template, error) {
	template := Template{}
	for _, layers := range files {
		_, err := split(layers, func(_ int64, data []byte) error {
			template[sha256.Sum256(data)] = struct{}{}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return template, nil
}
