// Package quietio reads and writes sockets without waking Go's monitor thread.
//
// An ordinary system call in an idle process wakes that thread, which then
// sleeps in steps of 20 µs for as long as there is work. On a virtual machine
// each step costs a timer and two context switches, and under gVisor far more:
// together, more than a small request itself. The thread is there for calls that
// block, and those on a non-blocking descriptor never do.
package quietio

import (
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// maxQuietWrite sends bulk data the ordinary way, so that the monitor runs and
// can preempt a goroutine that never has to wait.
const maxQuietWrite = 8 << 10

// ReadFD is read(2), for a non-blocking descriptor.
func ReadFD(fd uintptr, p []byte) (int, error) { return call(syscall.SYS_READ, fd, p) }

func call(trap, fd uintptr, p []byte) (int, error) {
	for {
		n, _, errno := syscall.RawSyscall(trap, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
		if errno == 0 {
			return int(n), nil
		} else if errno != syscall.EINTR {
			return 0, errno
		}
	}
}

// Read reads from a non-blocking descriptor, and waits for data in Go's poller.
func Read(raw syscall.RawConn, p []byte) (n int, err error) {
	waitErr := raw.Read(func(fd uintptr) bool {
		n, err = ReadFD(fd, p)
		return err != syscall.EAGAIN //nolint:errorlint // never wrapped
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case n == 0 && err == nil && len(p) > 0:
		return 0, io.EOF
	}
	return n, os.NewSyscallError("read", err)
}

// Write writes p to w, whose non-blocking descriptor is raw.
func Write(w io.Writer, raw syscall.RawConn, p []byte) (sent int, err error) {
	if len(p) > maxQuietWrite {
		return w.Write(p)
	}
	waitErr := raw.Write(func(fd uintptr) bool {
		for err = nil; sent < len(p) && err == nil; {
			var n int
			n, err = call(syscall.SYS_WRITE, fd, p[sent:])
			sent += n
		}
		return err != syscall.EAGAIN //nolint:errorlint // never wrapped
	})
	if waitErr != nil {
		return sent, waitErr
	}
	return sent, os.NewSyscallError("write", err)
}

// Conn returns a quiet form of a TCP connection, and any other as it is.
func Conn(c net.Conn) net.Conn {
	if tcp, ok := c.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			return &conn{tcp, raw}
		}
	}
	return c
}

type conn struct {
	*net.TCPConn
	raw syscall.RawConn
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := Read(c.raw, p)
	return n, c.describe("read", err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := Write(c.TCPConn, c.raw, p)
	return n, c.describe("write", err)
}

// describe returns the error that package net would, since net/http looks inside.
func (c *conn) describe(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // never wrapped
		return err
	} else if inner, ok := err.(*net.OpError); ok { //nolint:errorlint // only the outermost is replaced
		err = inner.Err
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

// Listener returns a listener of quiet connections.
func Listener(l net.Listener) net.Listener { return listener{l} }

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	return Conn(c), err
}

// A Dialer makes quiet connections.
type Dialer struct{ net.Dialer }

// DialContext is that of net.Dialer.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := d.Dialer.DialContext(ctx, network, address)
	return Conn(c), err
}

// Dial is that of net.Dialer.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}
