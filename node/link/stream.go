package link

import (
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"skerry.dev/skerry/region/transport/bulk"
)

// A stream is one end of a link. Read and Write touch only its queues; a
// transport, while there is one, moves bytes between those and the other end.
type stream struct {
	local, remote net.Addr
	timeout       time.Duration // how long a cut or a close may stay unresolved
	onCut         func()        // nil, or run in its own goroutine when the transport breaks
	onEnd         func()        // called once, with mu held, when no transport is needed any more

	writeMu sync.Mutex // keeps concurrent Writes whole

	mu                           sync.Mutex
	readable, writable, sendable sync.Cond
	in                           queue      // received and not yet read
	out                          queue      // written and not yet read by the other end
	transport                    *transport // nil while cut
	giveUp                       *time.Timer
	readDeadline, writeDeadline  time.Time
	closed, peerClosed           bool
	err                          error // why the stream has ended; nil while it lives
}

func newStream(conn net.Conn, timeout time.Duration) *stream {
	s := &stream{local: conn.LocalAddr(), remote: conn.RemoteAddr(), timeout: timeout}
	s.readable.L, s.writable.L, s.sendable.L = &s.mu, &s.mu, &s.mu
	return s
}

func (s *stream) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.closed:
			return 0, net.ErrClosed
		case expired(s.readDeadline):
			return 0, os.ErrDeadlineExceeded
		case s.in.len() > 0 || len(p) == 0:
			n := s.in.peek(p, s.in.start)
			s.in.release(s.in.start + uint64(n))
			if s.transport != nil && s.owesAck(s.transport) {
				s.sendable.Broadcast()
			}
			return n, nil
		case s.peerClosed:
			return 0, io.EOF
		case s.err != nil:
			return 0, s.err
		}
		waitUntil(&s.readable, s.readDeadline)
	}
}

func (s *stream) Write(p []byte) (int, error) {
	s.writeMu.Lock()
	defer s.writeMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for written := 0; ; {
		switch {
		case s.closed:
			return written, net.ErrClosed
		case expired(s.writeDeadline):
			return written, os.ErrDeadlineExceeded
		case s.peerClosed:
			return written, syscall.EPIPE
		case s.err != nil:
			return written, s.err
		}
		n := min(len(p)-written, window-s.out.len())
		s.out.push(p[written : written+n])
		s.sendable.Broadcast()
		written += n
		if written == len(p) {
			return written, nil
		}
		waitUntil(&s.writable, s.writeDeadline)
	}
}

// ReadFrom is how net/http sends a body or a file of known length.
func (s *stream) ReadFrom(r io.Reader) (int64, error) { return bulk.Copy(s, r) }

// Close returns at once. What was written is still delivered, across cuts too.
func (s *stream) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.closed = true
	s.startGiveUp()
	s.wakeAll()
	return nil
}

func (s *stream) LocalAddr() net.Addr  { return s.local }
func (s *stream) RemoteAddr() net.Addr { return s.remote }

func (s *stream) SetDeadline(t time.Time) error {
	_ = s.SetReadDeadline(t)
	return s.SetWriteDeadline(t)
}

func (s *stream) SetReadDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readDeadline = t
	s.readable.Broadcast()
	return nil
}

func (s *stream) SetWriteDeadline(t time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeDeadline = t
	s.writable.Broadcast()
	return nil
}

// abort ends the stream without telling the other end.
func (s *stream) abort(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(err)
}

// end lets go of all but the bytes that can still be read. The caller holds mu.
func (s *stream) end(err error) {
	if s.err != nil {
		return
	}
	s.err = err
	s.dropTransport()
	s.stopGiveUp()
	s.out.release(s.out.end)
	s.wakeAll()
	s.onEnd()
}

// startGiveUp ends the stream in a while, unless stopGiveUp is called first.
// The caller holds mu.
func (s *stream) startGiveUp() {
	if s.giveUp != nil || s.err != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(s.timeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.giveUp == timer {
			s.end(fmt.Errorf("%w: no contact with the other end for %v", ErrBroken, s.timeout))
		}
	})
	s.giveUp = timer
}

func (s *stream) stopGiveUp() {
	if s.giveUp != nil {
		s.giveUp.Stop()
		s.giveUp = nil
	}
}

func (s *stream) wakeAll() {
	s.readable.Broadcast()
	s.writable.Broadcast()
	s.sendable.Broadcast()
}

func expired(deadline time.Time) bool {
	return !deadline.IsZero() && time.Until(deadline) <= 0
}

// waitUntil is c.Wait that also returns at the deadline, if there is one.
func waitUntil(c *sync.Cond, deadline time.Time) {
	if !deadline.IsZero() {
		timer := time.AfterFunc(time.Until(deadline), func() {
			c.L.Lock()
			defer c.L.Unlock()
			c.Broadcast()
		})
		defer timer.Stop()
	}
	c.Wait()
}
