//go:build e2e

package e2e

import (
	"crypto/sha3"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
)

const pageSize = 4096

// A memoryModel is what the processes and files of testdata/memory.py should hold.
type memoryModel struct {
	processes []*modelProcess
	files     []*modelFile
	counters  []modelCounter
	// generation counts the checkpoints that this state has been through.
	generation int
}

// A buffer is the bytes of a file or of a mapping. They are replaced and never
// changed, so that a clone is cheap.
type buffer struct{ data []byte }

type modelProcess struct {
	id       int
	mappings []*modelMapping
}

type modelMapping struct {
	*buffer
	id, size int
	isShared bool
	// original is the file under a private mapping, or nil.
	original []byte
	// protection is that of its most protected page.
	protection int
}

type modelFile struct {
	*buffer
	path string
	// isFixed files are written once, and are mapped privately. Whether a private
	// mapping sees later changes to its file is unspecified.
	isFixed bool
}

// A modelCounter is a thread that is writing to a buffer's first pages.
type modelCounter struct {
	*buffer
	process, pages, word int
}

func (m *memoryModel) clone() *memoryModel {
	buffers := map[*buffer]*buffer{}
	cloneOf := func(b *buffer) *buffer {
		if buffers[b] == nil {
			buffers[b] = &buffer{b.data}
		}
		return buffers[b]
	}
	clone := &memoryModel{generation: m.generation}
	for _, p := range m.processes {
		clone.processes = append(clone.processes, p.clone(p.id, func(m *modelMapping) *buffer { return cloneOf(m.buffer) }))
	}
	for _, f := range m.files {
		clone.files = append(clone.files, &modelFile{cloneOf(f.buffer), f.path, f.isFixed})
	}
	for _, c := range m.counters {
		c.buffer = cloneOf(c.buffer)
		clone.counters = append(clone.counters, c)
	}
	return clone
}

func (p *modelProcess) clone(id int, bufferOf func(*modelMapping) *buffer) *modelProcess {
	clone := &modelProcess{id: id}
	for _, m := range p.mappings {
		mapping := *m
		mapping.buffer = bufferOf(m)
		clone.mappings = append(clone.mappings, &mapping)
	}
	return clone
}

func (p *modelProcess) fork(id int) *modelProcess {
	return p.clone(id, func(m *modelMapping) *buffer {
		if m.isShared {
			return m.buffer
		}
		return &buffer{m.data}
	})
}

// usable is less than the mapping's size if its file is shorter.
func (m *modelMapping) usable() int { return min(m.size, len(m.data)) }

func (m *modelMapping) isPrivateAnonymous() bool { return !m.isShared && m.original == nil }

// resize cuts the buffer, or adds zeros.
func (b *buffer) resize(size int) {
	data := make([]byte, size)
	copy(data, b.data)
	b.data = data
}

func (b *buffer) write(offset int, data []byte) {
	b.resize(max(len(b.data), offset+len(data)))
	copy(b.data[offset:], data)
}

// replay makes the writes of a counter's steps.
func (c modelCounter) replay(steps int) {
	c.data = slices.Clone(c.data)
	for step := range steps {
		word := c.data[step%c.pages*pageSize+8*c.word:]
		binary.NativeEndian.PutUint64(word, binary.NativeEndian.Uint64(word)+1)
	}
}

// seededBytes and pageChecksums are content and checksums of the guest.
func seededBytes(seed, size int) []byte {
	if seed == 0 {
		return make([]byte, size)
	}
	return sha3.SumSHAKE128([]byte(strconv.Itoa(seed)), size)
}

func pageChecksums(data []byte) string {
	var sums []string
	for page := range slices.Chunk(data, pageSize) {
		sums = append(sums, fmt.Sprint(crc32.ChecksumIEEE(page)))
	}
	return strings.Join(sums, " ")
}
