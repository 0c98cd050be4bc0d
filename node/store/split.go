package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"sync"

	"skerry.dev/skerry/node/sparse"
)

// A chunk ends after a page that is chosen by its contents, not by its offset.
// gVisor packs memory densely, so one more page shifts all that follow it; their
// chunks are then still the same. Changing these rules would break nothing, but
// new snapshots would share little with old ones.
const (
	pageBytes     = 4096
	maxChunkBytes = 64 * pageBytes

	readAhead = 16 * maxChunkBytes
)

// A cutRule lets one page in every few end a chunk, once that has some length.
type cutRule struct {
	every    uint32
	minBytes int
}

// Programs change their objects a word here and a word there, and their data in
// runs. Small chunks store less of the first, and large ones fewer of the second.
var (
	cutObjects = cutRule{every: 5, minBytes: 4 * pageBytes}
	cutData    = cutRule{every: 24, minBytes: 8 * pageBytes}
	// cutCoarse is for a large file that never changes, where each chunk costs a request.
	cutCoarse = cutRule{every: 8, minBytes: 48 * pageBytes}
)

var zeroPage [pageBytes]byte

type chunkBuffer = [maxChunkObjectBytes]byte

var chunkBuffers = sync.Pool{New: func() any { return new(chunkBuffer) }}

// Files are the files of a snapshot by name, each as its sparse layers.
type Files map[string][]string

// split visits the chunks of a file, in order, and returns its size. It leaves
// out zeros between chunks. data is valid only during the visit.
func split(layers []string, visit func(offset int64, data []byte) error) (size int64, err error) {
	return splitBy(ruleByContents, layers, visit)
}

// splitBy is split, with the rule that ruleFor gives for each page.
func splitBy(
	ruleFor func(page []byte) cutRule, layers []string, visit func(offset int64, data []byte) error,
) (size int64, err error) {
	file, err := sparse.Open(layers)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	buffer := make([]byte, min(readAhead, file.Size()))
	for offset := int64(0); ; {
		offset, err = file.NextData(offset)
		if err != nil || offset >= file.Size() {
			return file.Size(), err
		}
		data := buffer[:min(readAhead, file.Size()-offset)]
		if err := file.Read(data, offset); err != nil {
			return 0, err
		}
		// What is too short for a whole chunk is read again with what follows it, if anything does.
		least := maxChunkBytes
		if offset+int64(len(data)) == file.Size() {
			least = 1
		}
		for len(data) >= least {
			n := pageBytes
			if !bytes.HasPrefix(data, zeroPage[:]) {
				n = chunkLength(data, ruleFor)
				if err := visit(offset, data[:n]); err != nil {
					return 0, err
				}
			}
			data = data[n:]
			offset += int64(n)
		}
	}
}

// chunkLength measures the chunk at the start of data.
func chunkLength(data []byte, ruleFor func(page []byte) cutRule) int {
	end := min(len(data), maxChunkBytes)
	for n := pageBytes; n < end; n += pageBytes {
		page := data[n-pageBytes : n]
		rule := ruleFor(page)
		if n < rule.minBytes {
			continue
		}
		if bytes.Equal(page, zeroPage[:]) || crc32.Checksum(page, castagnoli)%rule.every == 0 {
			return n
		}
	}
	return end
}

func ruleByContents(page []byte) cutRule {
	if hasPointers(page) {
		return cutObjects
	}
	return cutData
}

func coarseRule([]byte) cutRule { return cutCoarse }

// hasPointers guesses from a sample of a page's words.
func hasPointers(page []byte) bool {
	found := 0
	for i := 0; i < pageBytes; i += 7 * 8 {
		// An address, of a program or of the kernel, has 40 to 47 significant bits.
		word := int64(binary.LittleEndian.Uint64(page[i:]))
		if length := bits.Len64(uint64(word ^ word>>63)); length >= 40 && length <= 47 {
			found++
		}
	}
	return found >= 4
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
