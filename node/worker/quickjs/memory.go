package quickjs

import (
	"math"

	"github.com/tetratelabs/wazero/experimental"
)

const wasmPageBytes = 64 << 10

// firstCapacity spares most contexts a move of their memory.
const firstCapacity = 4 << 20

// A memory is a plain buffer that one instance after another uses as its linear memory.
type memory struct {
	bytes []byte
	// used is how far into the buffer any instance may have written.
	used int
	// limit bounds the size, and refused is set when a request has been over it.
	limit   uint64
	refused bool
}

func newMemory() *memory {
	return &memory{bytes: make([]byte, 0, firstCapacity), limit: math.MaxInt32}
}

// Allocate implements experimental.MemoryAllocator.
func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory {
	m.bytes = m.bytes[:0]
	return m
}

// Reallocate implements experimental.LinearMemory.
func (m *memory) Reallocate(size uint64) []byte {
	if size > m.limit {
		m.refused = true
		return nil
	}
	old := len(m.bytes)
	if int(size) > cap(m.bytes) {
		// Pages that nothing touches cost nothing, and each move needs the old and the new at once.
		m.bytes = append(make([]byte, 0, max(size, min(4*size, m.limit))), m.bytes...)
		m.used = old
	}
	m.bytes = m.bytes[:size]
	clear(m.bytes[old:max(old, min(m.used, int(size)))])
	m.used = max(m.used, int(size))
	return m.bytes
}

// Free implements experimental.LinearMemory. The buffer stays, for the next instance.
func (m *memory) Free() {}
