package firecracker

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/runtime/machine"
)

// consoleFile is a FIFO, not a file, so that a guest cannot fill the host's
// disk. While no agent reads it, Firecracker drops what does not fit.
const consoleFile = "console"

var panicPattern = regexp.MustCompile(`Kernel panic - not syncing: [^\n]{0,200}`)

// A console keeps the end of a VM's serial output and of Firecracker's errors.
type console struct {
	ended chan struct{} // closed once all has been read

	mu   sync.Mutex
	tail []byte
	// panicLine is kept apart, since the trace that follows it may be longer than the tail.
	panicLine []byte
}

// newConsole also returns the end that the VM writes to.
func newConsole(dir string) (*os.File, *console, error) {
	path := filepath.Join(dir, consoleFile)
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, nil, os.NewSyscallError("mkfifo", err)
	}
	// The VM counts as a reader too, so that it never gets SIGPIPE.
	fd, err := unix.Open(path, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("open", err)
	}
	return os.NewFile(uintptr(fd), path), openConsole(dir), nil
}

// openConsole reads until the VM has ended. A console that cannot be opened stays empty.
func openConsole(dir string) *console {
	c := &console{ended: make(chan struct{})}
	fifo, err := os.OpenFile(filepath.Join(dir, consoleFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
	go func() {
		defer close(c.ended)
		defer fifo.Close()
		for buffer := make([]byte, machine.TailBytes); err == nil; {
			var n int
			n, err = fifo.Read(buffer)
			c.add(buffer[:n])
			if n < len(buffer) && err == nil {
				time.Sleep(10 * time.Millisecond) // a serial port sends a byte at a time
			}
		}
	}()
	return c
}

func (c *console) add(text []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tail = append(c.tail, text...)
	if line := panicPattern.Find(c.tail); line != nil {
		c.panicLine = bytes.Clone(line)
	}
	c.tail = c.tail[max(0, len(c.tail)-machine.TailBytes):]
}

// finalText gives a VM that is ending a moment to be read to its end.
func (c *console) finalText() string {
	select {
	case <-c.ended:
	case <-time.After(200 * time.Millisecond):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !bytes.Contains(c.tail, c.panicLine) {
		return machine.Printable(slices.Concat(c.panicLine, []byte("\n...\n"), c.tail))
	}
	return machine.Printable(c.tail)
}
