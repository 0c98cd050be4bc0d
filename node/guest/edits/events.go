package edits

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A write through a mapping has no event, but the close after it has.
	watchMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB |
		unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK
	// maxNames bounds those that wait for the next pass. Beyond it, that checks every name.
	maxNames = 20_000
	// drainPause lets the kernel merge the events of a program that writes all the time.
	drainPause = 100 * time.Millisecond
)

// events gathers the names that inotify has told of. It is safe for concurrent use.
type events struct {
	fd int // -1 if there is no inotify, so that no directory can be watched

	mu         sync.Mutex
	changed    map[int]map[string]bool // by watch descriptor
	count      int
	overflowed bool
	buffer     [16 << 10]byte
}

func newEvents() *events {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return &events{fd: -1}
	}
	e := &events{fd: fd, changed: map[int]map[string]bool{}}
	go e.drainForever()
	return e
}

// drainForever keeps the kernel's queue short. gVisor's has no bound.
func (e *events) drainForever() {
	conn, _ := os.NewFile(uintptr(e.fd), "inotify").SyscallConn() // fails only for nil
	_ = conn.Read(func(uintptr) (done bool) {
		time.Sleep(drainPause)
		e.mu.Lock()
		defer e.mu.Unlock()
		e.drain()
		return false
	})
}

// drain reads all the events that there are. The caller holds mu.
func (e *events) drain() {
	for {
		n, err := unix.Read(e.fd, e.buffer[:])
		if err != nil || n == 0 {
			return
		}
		// An event is a watch descriptor, a mask, a cookie and the length of the name that follows.
		for rest := e.buffer[:n]; len(rest) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(rest[12:])
			name, _, _ := bytes.Cut(rest[unix.SizeofInotifyEvent:end], []byte{0})
			if binary.NativeEndian.Uint32(rest[4:])&unix.IN_Q_OVERFLOW != 0 {
				e.overflowed = true
			}
			e.note(int(binary.NativeEndian.Uint32(rest)), name)
			rest = rest[end:]
		}
	}
}

func (e *events) note(watch int, name []byte) {
	switch {
	case len(name) == 0 || e.changed[watch][string(name)]:
	case e.count == maxNames:
		e.overflowed = true
	default:
		if e.changed[watch] == nil {
			e.changed[watch] = map[string]bool{}
		}
		e.changed[watch][string(name)] = true
		e.count++
	}
}

// take returns the names that have had events since it was last called, and whether there were more.
func (e *events) take() (changed map[int]map[string]bool, overflowed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.drain()
	changed, overflowed = e.changed, e.overflowed
	e.changed = map[int]map[string]bool{}
	e.count = 0
	e.overflowed = false
	return changed, overflowed
}

// watch returns the same descriptor for the same directory, whatever its path.
func (e *events) watch(path string) (int, error) { return unix.InotifyAddWatch(e.fd, path, watchMask) }

func (e *events) unwatch(watch int) {
	_, _ = unix.InotifyRmWatch(e.fd, uint32(watch)) // the kernel has dropped that of a removed directory
}
