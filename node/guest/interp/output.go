package interp

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// descriptor is one of a kernel's two text streams.
type descriptor int

const (
	stdout descriptor = iota
	stderr
)

func (d descriptor) String() string { return [...]string{"stdout", "stderr"}[d] }

const (
	pipeReadBytes = 32 << 10
	// maxPipeBytes is the most that a pipe can be made to hold without privilege.
	maxPipeBytes = 1 << 20
)

// outputPipe reads a kernel's stdout or stderr for as long as it lives, so that
// background writers never block between cells.
type outputPipe struct {
	file *os.File
	raw  syscall.RawConn
	from descriptor

	mu  sync.Mutex // held from a read until its delivery, which keeps text in order
	out sink       // nil drops the text
	buf []byte
}

func newOutputPipe(file *os.File, from descriptor, out sink) (*outputPipe, error) {
	raw, err := file.SyscallConn()
	if err != nil {
		return nil, err
	}
	p := &outputPipe{file: file, raw: raw, from: from, out: out, buf: make([]byte, pipeReadBytes)}
	go p.pump()
	return p, nil
}

// pump returns when the file is closed or has no writers left.
func (p *outputPipe) pump() {
	_ = p.raw.Read(func(fd uintptr) (done bool) {
		for {
			n, err := p.forward(fd)
			if errors.Is(err, unix.EAGAIN) {
				return false
			}
			if n <= 0 {
				return true
			}
		}
	})
}

// drain delivers all that was written before the call. It returns even if a
// writer keeps the pipe full.
func (p *outputPipe) drain() {
	// Control fails only after close, which has drained the pipe.
	_ = p.raw.Control(func(fd uintptr) {
		for range maxPipeBytes / pipeReadBytes {
			if n, _ := p.forward(fd); n < pipeReadBytes {
				return
			}
		}
	})
}

func (p *outputPipe) forward(fd uintptr) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.buf == nil {
		return 0, os.ErrClosed
	}
	n, err := unix.Read(int(fd), p.buf)
	for errors.Is(err, unix.EINTR) {
		n, err = unix.Read(int(fd), p.buf)
	}
	if n > 0 && p.out != nil {
		p.out.text(p.from, p.buf[:n])
	}
	return n, err
}

// direct sends further text to out. The previous sink gets none once it returns.
func (p *outputPipe) direct(out sink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.out = out
}

func (p *outputPipe) close() {
	p.drain()
	// Close waits for pump, which a surviving writer could otherwise keep busy.
	p.mu.Lock()
	p.buf = nil
	p.mu.Unlock()
	p.file.Close()
}
