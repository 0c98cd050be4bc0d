package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/isolatepb"
)

// A listener accepts the node's connections.
type listener struct{ tcp *net.TCPListener }

func listen() (listener, error) {
	config := net.ListenConfig{KeepAlive: -1} // probes would wake an idle worker
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), "tcp4", fmt.Sprintf(":%d", isolatepb.Port))
	if err != nil {
		return listener{}, err
	}
	return listener{l.(*net.TCPListener)}, nil
}

// accept returns a connection that blocks its thread, so that a short turn costs two system calls. Go's
// poller would make more, and wake other threads, and under gVisor that takes longer than such a turn.
func (l listener) accept() (io.ReadWriteCloser, error) {
	tcp, err := l.tcp.AcceptTCP()
	if err != nil {
		return nil, err
	}
	defer tcp.Close()
	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	var dupErr error
	err = raw.Control(func(polled uintptr) { fd, dupErr = unix.FcntlInt(polled, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(err, dupErr); err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fd, false); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "node"), nil
}
