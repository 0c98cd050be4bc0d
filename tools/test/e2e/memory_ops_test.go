//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	maxProcesses = 4
	maxMappings  = 10 // of each process
	maxFiles     = 8

	// largeSpan is several huge pages, and smallSpan several of the pieces that a write copies.
	largeSpan = 7 << 20
	smallSpan = 256 << 10

	readWrite = unix.PROT_READ | unix.PROT_WRITE
)

// A guestRequest is one operation of testdata/memory.py, and the reply that the model expects.
type guestRequest struct{ text, want string }

// A batch chooses operations, and applies them to a model. The guest has yet to get its requests.
type batch struct {
	*memoryModel
	rng *rand.Rand
	// maxSpan bounds the bytes of one operation.
	maxSpan  int
	requests []guestRequest
}

// An operation that does not apply to what it has picked does nothing.
var (
	mappingOperations = []func(*batch, *modelProcess, *modelMapping){
		(*batch).write, (*batch).write, (*batch).write, (*batch).write, (*batch).write,
		(*batch).read, (*batch).read, (*batch).read,
		(*batch).discard, (*batch).protect, (*batch).replace, (*batch).remap, (*batch).unmap,
	}
	fileOperations = []func(*batch, *modelProcess, *modelFile){
		(*batch).writeFile, (*batch).writeFile, (*batch).writeFile, (*batch).readFile, (*batch).readFile,
		(*batch).truncate, (*batch).truncate, (*batch).mapFile, (*batch).deleteFile,
	}
	processOperations = []func(*batch, *modelProcess){
		(*batch).mapAnonymous, (*batch).mapAnonymous, (*batch).mapAnonymous, (*batch).mapAnonymous,
		(*batch).createFile, (*batch).createFile, (*batch).fork, (*batch).exit,
	}
)

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

func roundUpToPage(size int) int { return (size + pageSize - 1) / pageSize * pageSize }

func (b *batch) addRandom(n int) {
	for range n {
		p := oneOf(b.rng, b.processes...)
		switch kind := b.rng.IntN(10); {
		case kind < 5 && len(p.mappings) > 0:
			oneOf(b.rng, mappingOperations...)(b, p, oneOf(b.rng, p.mappings...))
		case kind < 8 && len(b.files) > 0:
			oneOf(b.rng, fileOperations...)(b, p, oneOf(b.rng, b.files...))
		default:
			oneOf(b.rng, processOperations...)(b, p)
		}
	}
}

// addFullCheck reads every byte.
func (b *batch) addFullCheck() {
	for _, p := range b.processes {
		for _, m := range p.mappings {
			b.readRange(p, m, 0, m.usable())
		}
	}
	for _, f := range b.files {
		b.ask(b.processes[0], fmt.Sprint(len(f.data)), "file_size", f.path)
		b.ask(b.processes[0], pageChecksums(f.data), "read_file", f.path, 0, len(f.data))
	}
}

// startCounters leaves threads writing. They have to be stopped before any other operation.
func (b *batch) startCounters() {
	for word := range 3 {
		p := oneOf(b.rng, b.processes...)
		if len(p.mappings) == 0 {
			continue
		}
		m := oneOf(b.rng, p.mappings...)
		pages := m.usable() / pageSize
		if pages > 0 {
			b.allow(p, m, readWrite)
			b.do(p, "start_counter", m.id, pages*pageSize, word)
			b.counters = append(b.counters, modelCounter{m.buffer, p.id, pages, word})
		}
	}
}

func (b *batch) ask(p *modelProcess, want string, words ...any) {
	b.requests = append(b.requests, guestRequest{fmt.Sprint(p.id, " ") + strings.TrimSpace(fmt.Sprintln(words...)), want})
}

func (b *batch) do(p *modelProcess, words ...any) { b.ask(p, "ok", words...) }

func (b *batch) newID() int { return 1 + b.rng.IntN(1<<40) }

// newSeed is sometimes that of zeros, which a checkpoint may leave out.
func (b *batch) newSeed() int { return oneOf(b.rng, 0, b.newID(), b.newID(), b.newID(), b.newID()) }

func (b *batch) newSize() int { return 1 + b.rng.IntN(oneOf(b.rng, smallSpan, b.maxSpan)) }

// span returns a part of limit bytes, which is not empty.
func (b *batch) span(limit int) (offset, size int) {
	size = min(limit, oneOf(b.rng, 1, pageSize, 1+b.rng.IntN(3*pageSize), b.newSize(), b.newSize()))
	offset = b.rng.IntN(limit - size + 1)
	return oneOf(b.rng, offset, offset/pageSize*pageSize), size
}

// pageSpan is span in whole pages.
func (b *batch) pageSpan(limit int) (offset, size int) {
	offset, size = b.span(limit)
	return offset / pageSize * pageSize, roundUpToPage(size)
}

// allow lifts a mapping's protection only if that is in the way.
func (b *batch) allow(p *modelProcess, m *modelMapping, access int) {
	if m.protection&access != access {
		b.unprotect(p, m)
	}
}

func (b *batch) unprotect(p *modelProcess, m *modelMapping) {
	if m.protection != readWrite {
		b.do(p, "protect", m.id, 0, m.size, readWrite)
		m.protection = readWrite
	}
}

func (b *batch) protect(p *modelProcess, m *modelMapping) {
	b.unprotect(p, m)
	m.protection = oneOf(b.rng, unix.PROT_NONE, unix.PROT_READ)
	if m.isPrivateAnonymous() { // a file's mount may forbid it
		m.protection = oneOf(b.rng, m.protection, unix.PROT_READ|unix.PROT_EXEC, readWrite|unix.PROT_EXEC)
	}
	offset, size := b.pageSpan(m.size)
	b.do(p, "protect", m.id, offset, size, m.protection)
}

func (b *batch) write(p *modelProcess, m *modelMapping) {
	offset, size := b.span(m.usable())
	b.writeRange(p, m, offset, size)
}

func (b *batch) writeRange(p *modelProcess, m *modelMapping, offset, size int) {
	b.allow(p, m, readWrite)
	seed := b.newSeed()
	b.do(p, oneOf(b.rng, "write", "write", "kernel_write"), m.id, offset, size, seed)
	m.write(offset, seededBytes(seed, size))
}

func (b *batch) read(p *modelProcess, m *modelMapping) {
	offset, size := b.span(m.usable())
	b.readRange(p, m, offset, size)
}

func (b *batch) readRange(p *modelProcess, m *modelMapping, offset, size int) {
	b.allow(p, m, unix.PROT_READ)
	b.ask(p, pageChecksums(m.data[offset:offset+size]), oneOf(b.rng, "read", "read", "kernel_read"), m.id, offset, size)
}

func (b *batch) discard(p *modelProcess, m *modelMapping) {
	offset, size := b.pageSpan(m.usable())
	b.do(p, "discard", m.id, offset, size)
	if m.original != nil {
		m.write(offset, m.original[offset:min(offset+size, len(m.original))])
	} else if !m.isShared {
		m.write(offset, make([]byte, size))
	}
}

// replace maps fresh pages over a part of a mapping.
func (b *batch) replace(p *modelProcess, m *modelMapping) {
	if m.isPrivateAnonymous() {
		offset, size := b.pageSpan(m.size)
		b.do(p, "replace", m.id, offset, size)
		m.write(offset, make([]byte, size))
	}
}

func (b *batch) remap(p *modelProcess, m *modelMapping) {
	if m.isPrivateAnonymous() {
		b.unprotect(p, m) // mremap takes one VMA
		size := oneOf(b.rng, m.size, roundUpToPage(1+b.rng.IntN(m.size+b.newSize())))
		b.do(p, oneOf(b.rng, "resize", "move"), m.id, m.size, size)
		m.size = size
		m.resize(size)
	}
}

func (b *batch) unmap(p *modelProcess, m *modelMapping) {
	b.do(p, "unmap", m.id, m.size)
	p.mappings = without(p.mappings, m)
}

func (b *batch) mapAnonymous(p *modelProcess) {
	if len(p.mappings) == maxMappings {
		return
	}
	size := roundUpToPage(b.newSize())
	flags := oneOf(b.rng, unix.MAP_PRIVATE, unix.MAP_PRIVATE, unix.MAP_SHARED)
	m := &modelMapping{
		buffer:     &buffer{make([]byte, size)},
		id:         b.newID(),
		size:       size,
		isShared:   flags == unix.MAP_SHARED,
		protection: readWrite,
	}
	b.do(p, "map", m.id, size, flags|unix.MAP_ANONYMOUS)
	p.mappings = append(p.mappings, m)
	// What is left unwritten must read as zeros, whatever its pages held before.
	b.writeRange(p, m, 0, oneOf(b.rng, size, size, 1+b.rng.IntN(size)))
}

func (b *batch) mapFile(p *modelProcess, f *modelFile) {
	if len(p.mappings) == maxMappings {
		return
	}
	m := &modelMapping{
		buffer:     f.buffer,
		id:         b.newID(),
		size:       roundUpToPage(len(f.data)),
		isShared:   true,
		protection: readWrite,
	}
	flags := unix.MAP_SHARED
	if f.isFixed {
		m.buffer = &buffer{f.data}
		m.original = f.data
		m.isShared = false
		flags = unix.MAP_PRIVATE
	}
	b.do(p, "map_file", m.id, m.size, flags, f.path)
	p.mappings = append(p.mappings, m)
}

func (b *batch) createFile(p *modelProcess) {
	if len(b.files) == maxFiles {
		return
	}
	f := &modelFile{
		buffer: &buffer{},
		path:   fmt.Sprint(oneOf(b.rng, "/dev/shm/", "/home/user/", "/home/user/"), b.newID()),
	}
	b.writeFileRange(p, f, 0, b.newSize())
	f.isFixed = b.rng.IntN(4) == 0
	b.files = append(b.files, f)
}

// writeFile may extend the file, and leave a hole.
func (b *batch) writeFile(p *modelProcess, f *modelFile) {
	offset, size := b.span(len(f.data) + smallSpan/4)
	b.writeFileRange(p, f, offset, size)
}

func (b *batch) writeFileRange(p *modelProcess, f *modelFile, offset, size int) {
	if !f.isFixed {
		seed := b.newSeed()
		b.do(p, "write_file", f.path, offset, size, seed)
		f.write(offset, seededBytes(seed, size))
	}
}

func (b *batch) readFile(p *modelProcess, f *modelFile) {
	offset, size := b.span(len(f.data))
	b.ask(p, pageChecksums(f.data[offset:offset+size]), "read_file", f.path, offset, size)
}

// truncate leaves at least a byte, so that every buffer has a span.
func (b *batch) truncate(p *modelProcess, f *modelFile) {
	if !f.isFixed {
		f.resize(max(1, len(f.data)+oneOf(b.rng, b.newSize(), -b.rng.IntN(min(len(f.data), b.maxSpan)))))
		b.do(p, "truncate", f.path, len(f.data))
	}
}

// deleteFile leaves the file's mappings as they are.
func (b *batch) deleteFile(p *modelProcess, f *modelFile) {
	b.do(p, "delete", f.path)
	b.files = without(b.files, f)
}

func (b *batch) fork(p *modelProcess) {
	if len(b.processes) < maxProcesses {
		child := p.fork(b.newID())
		b.do(p, "fork", child.id)
		b.processes = append(b.processes, child)
	}
}

// exit may end a parent before its children.
func (b *batch) exit(p *modelProcess) {
	if len(b.processes) > 2 {
		b.do(p, "exit")
		b.processes = without(b.processes, p)
	}
}
