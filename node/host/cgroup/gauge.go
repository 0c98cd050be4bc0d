package cgroup

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// A Gauge reads all the memory that is charged to a group, with its page cache. That is
// never less than MemoryBytes, and takes a small part of the time.
type Gauge struct{ file *os.File }

// OpenGauge returns one that the caller closes.
func (g *Group) OpenGauge() (*Gauge, error) {
	name := "memory.usage_in_bytes"
	if g.v2 {
		name = "memory.current"
	}
	file, err := os.Open(filepath.Join(g.memory, name))
	if err != nil {
		return nil, err
	}
	return &Gauge{file}, nil
}

// Bytes fails once the group is gone.
func (g *Gauge) Bytes() (n int64, err error) {
	raw, err := g.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	var text [32]byte
	var size int
	// Not ReadAt, which would ask again for the rest.
	closed := raw.Control(func(fd uintptr) { size, err = unix.Pread(int(fd), text[:], 0) })
	if closed != nil || err != nil {
		return 0, errors.Join(closed, err)
	}
	return strconv.ParseInt(string(bytes.TrimSpace(text[:size])), 10, 64)
}

// Close releases its descriptor.
func (g *Gauge) Close() error { return g.file.Close() }
