package state

import (
	"fmt"
	"io"
	"iter"
	"sort"
)

// A Reader reads one version of a value. Holes read as zeros.
type Reader struct {
	entry entry
	files layerFiles
}

// Size returns the value's length, with its holes.
func (r *Reader) Size() int64 { return r.entry.size }

// Close releases the files that the value is in.
func (r *Reader) Close() { r.files.close() }

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(into []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, errBadExtent
	}
	n := int(min(int64(len(into)), max(r.Size()-offset, 0)))
	clear(into[:n])
	if err := r.fill(into[:n], offset); err != nil {
		return 0, err
	}
	if n < len(into) {
		return n, io.EOF
	}
	return n, nil
}

// fill leaves the holes as they are.
func (r *Reader) fill(into []byte, offset int64) error {
	end := offset + int64(len(into))
	extents := r.entry.extents
	first := sort.Search(len(extents), func(i int) bool { return extents[i].end() > offset })
	for _, x := range extents[first:] {
		if x.offset >= end {
			break
		}
		x = x.part(offset, end)
		if _, err := r.files[x.layer].ReadAt(into[x.offset-offset:][:x.length], x.position); err != nil {
			return fmt.Errorf("reading the sandbox's state from its node's disk: %w", withoutPath(err))
		}
	}
	return nil
}

// Stored yields the offset and the length of each stretch between holes, in order.
func (r *Reader) Stored() iter.Seq2[int64, int64] {
	return func(yield func(offset, length int64) bool) {
		for rest := r.entry.extents; len(rest) > 0; {
			start, end := rest[0].offset, rest[0].offset
			for ; len(rest) > 0 && rest[0].offset == end; rest = rest[1:] {
				end = rest[0].end()
			}
			if !yield(start, end-start) {
				return
			}
		}
	}
}
