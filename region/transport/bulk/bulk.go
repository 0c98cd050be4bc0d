// Package bulk copies large bodies in few system calls, with buffers that stay small for small ones.
//
// io.Copy moves 32 KiB at a time. Each piece wakes the next process, which takes longer than
// copying it.
package bulk

import (
	"io"
	"sync"
)

// Size is the most that is moved at a time.
const Size = 256 << 10

// smallSize is what a stream holds until it proves to be fast.
const smallSize = 32 << 10

var (
	smallBuffers = sync.Pool{New: func() any { return new([smallSize]byte) }}
	largeBuffers = sync.Pool{New: func() any { return new([Size]byte) }}
)

// A Buffer grows once a read has filled it. The zero value is ready to use.
type Buffer struct {
	bytes  []byte
	filled bool
}

// ReadOnce returns what one read gives, which is valid until the next call.
func (b *Buffer) ReadOnce(r io.Reader) ([]byte, error) {
	if b.bytes == nil {
		b.bytes = smallBuffers.Get().(*[smallSize]byte)[:]
	}
	if b.filled && len(b.bytes) == smallSize {
		b.Release()
		b.bytes = largeBuffers.Get().(*[Size]byte)[:]
	}
	n, err := r.Read(b.bytes)
	b.filled = n == len(b.bytes)
	return b.bytes[:n], err
}

// Release gives its memory back.
func (b *Buffer) Release() {
	switch len(b.bytes) {
	case smallSize:
		smallBuffers.Put((*[smallSize]byte)(b.bytes))
	case Size:
		largeBuffers.Put((*[Size]byte)(b.bytes))
	}
	*b = Buffer{}
}

// Copy is io.Copy through a Buffer. It calls neither WriteTo nor ReadFrom, so they can call it.
func Copy(w io.Writer, r io.Reader) (written int64, _ error) {
	var buffer Buffer
	defer buffer.Release()
	for {
		data, readErr := buffer.ReadOnce(r)
		if len(data) > 0 {
			n, err := w.Write(data)
			written += int64(n)
			if err != nil {
				return written, err
			}
		}
		if readErr == io.EOF { //nolint:errorlint // a wrapped one is a failure
			return written, nil
		}
		if readErr != nil {
			return written, readErr
		}
	}
}
