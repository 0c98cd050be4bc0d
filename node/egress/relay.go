package egress

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/egress/sniff"
)

// halfOpenIdle is how long a server may stay silent once the guest has said all.
// The guest may be gone altogether, and nothing would tell us.
const halfOpenIdle = 5 * time.Minute

const drainTimeout = 3 * time.Second

// A server is the far end of a flow, whose bytes are on their way to the guest.
type server struct {
	flow *flow
	conn net.Conn
	// stopReset keeps the flow's end from resetting conn.
	stopReset func() bool
	withdrawn atomic.Bool
	done      chan struct{} // closed once all its bytes are sent, or that has failed
}

func (f *flow) startServer(conn net.Conn) *server {
	s := &server{flow: f, conn: conn, done: make(chan struct{})}
	s.setLinger(0)
	s.stopReset = context.AfterFunc(f.ctx, func() { conn.Close() })
	go func() {
		defer close(s.done)
		err := s.send()
		switch {
		case s.withdrawn.Load():
		case err != nil:
			f.cut()
		default:
			_ = f.guest.CloseWrite()
		}
	}()
	return s
}

func (s *server) setLinger(seconds int) {
	if tcp, ok := unleased(s.conn).(*net.TCPConn); ok {
		_ = tcp.SetLinger(seconds)
	}
}

// send copies inside the kernel, between two TCP sockets.
func (s *server) send() error {
	for {
		n, err := s.flow.guest.ReadFrom(unleased(s.conn))
		if n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		_ = s.conn.SetReadDeadline(time.Now().Add(halfOpenIdle))
	}
}

// withdraw drops the server, and leaves the guest's connection as it is.
func (s *server) withdraw() {
	s.withdrawn.Store(true)
	s.stopReset()
	s.conn.Close()
	<-s.done
}

// relay returns once both ends have said all, or either has failed.
func (f *flow) relay(r *route, s *server) {
	var err error
	if r.opening.Protocol == sniff.HTTP {
		err = f.stream.Forward(s.conn, f.checkNext)
	} else {
		// Hiding ReadFrom and WriteTo prevents a splice. A second pipe would cost more than it saves.
		_, err = io.Copy(struct{ io.Writer }{s.conn}, struct{ io.Reader }{f.stream})
	}
	failed, isNetwork := errors.AsType[*net.OpError](err)
	cannotWrite := isNetwork && failed.Op == "write"
	if cannotWrite || errors.Is(err, errRefused) {
		// An answer may be on its way: to an upload that was turned down, or to an earlier request.
		select {
		case <-s.done:
			f.drain()
		case <-time.After(time.Second):
		}
	}
	if err != nil {
		return
	}
	if conn, ok := s.conn.(interface{ CloseWrite() error }); ok {
		_ = conn.CloseWrite() // if that fails, so does send
	}
	_ = s.conn.SetReadDeadline(time.Now().Add(halfOpenIdle))
	<-s.done
	s.setLinger(-1)
	f.finish()
}

// drain reads on for a moment, so that our reset does not overtake the last answer.
func (f *flow) drain() {
	_ = f.guest.SetReadDeadline(time.Now().Add(drainTimeout))
	_, _ = io.Copy(io.Discard, f.guest)
}
