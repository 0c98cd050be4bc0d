package link

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
)

// A transport is one connection that carries a stream until it breaks. Its
// fields are guarded by the stream's mu.
type transport struct {
	conn  net.Conn
	sent  uint64 // the offset of the next byte to send
	acked uint64 // the consumed offset that was last reported on conn
}

type frameBuffer [headerSize + maxPayload]byte

// frameBuffers are borrowed for one frame at a time, so idle streams hold none.
var frameBuffers = sync.Pool{New: func() any { return new(frameBuffer) }}

var errReplaced = errors.New("link: transport replaced")

// attach makes conn, whose handshake is over, the stream's transport, and owns
// conn from then on. The other end has received the bytes before peerReceived.
// The caller holds mu.
func (s *stream) attach(conn net.Conn, peerReceived uint64) {
	if peerReceived < s.out.start || peerReceived > s.out.end {
		s.end(fmt.Errorf("%w: the other end resumes at offset %d, outside %d to %d",
			ErrBroken, peerReceived, s.out.start, s.out.end))
	}
	if s.err != nil {
		conn.Close()
		return
	}
	if !s.closed {
		s.stopGiveUp()
	}
	t := &transport{conn: conn, sent: peerReceived}
	s.transport = t
	go func() { s.transportEnded(t, s.send(t)) }()
	go func() {
		if err := s.receive(t); err != nil {
			s.transportEnded(t, err)
		}
	}()
}

// dropTransport freezes in.end: the old transport delivers nothing more. The
// caller holds mu.
func (s *stream) dropTransport() {
	if s.transport != nil {
		// Close waits for the calls in progress on conn; mu should not.
		go s.transport.conn.Close()
		s.transport = nil
		s.sendable.Broadcast()
	}
}

func (s *stream) transportEnded(t *transport, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.transport != t:
	case s.peerClosed:
		s.end(net.ErrClosed)
	case errors.Is(err, errProtocol):
		s.end(fmt.Errorf("%w: %w", ErrBroken, err))
	default:
		s.dropTransport()
		s.startGiveUp()
		if s.onCut != nil {
			go s.onCut()
		}
	}
}

func (s *stream) owesAck(t *transport) bool { return s.in.start-t.acked >= ackEvery }

// send writes frames until t fails or both ends have sent a close frame.
func (s *stream) send(t *transport) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for closeSent := false; ; {
		h := header{kind: frameData, consumed: s.in.start}
		switch {
		case s.transport != t:
			return errReplaced
		case closeSent && s.peerClosed:
			return nil
		case closeSent:
			s.sendable.Wait()
			continue
		case s.peerClosed, s.closed && t.sent == s.out.end:
			h.kind, closeSent = frameClose, true
		case t.sent == s.out.end && !s.owesAck(t):
			s.sendable.Wait()
			continue
		}

		buf := frameBuffers.Get().(*frameBuffer)
		if h.kind == frameData {
			h.length = uint32(s.out.peek(buf[headerSize:], t.sent))
		}
		h.put(buf[:])
		t.sent += uint64(h.length)
		t.acked = h.consumed

		s.mu.Unlock()
		_, err := t.conn.Write(buf[:headerSize+h.length])
		frameBuffers.Put(buf)
		s.mu.Lock()
		if err != nil {
			return err
		}
	}
}

// receive reads frames until t fails or a close frame comes. It never waits
// for the stream's reader, so a cut or a close is noticed at once.
func (s *stream) receive(t *transport) error {
	r := bufio.NewReader(t.conn)
	var raw [headerSize]byte
	for {
		if _, err := io.ReadFull(r, raw[:]); err != nil {
			return err
		}
		h, err := parseHeader(raw[:])
		if err != nil {
			return err
		}
		if err := s.acceptHeader(t, h); err != nil || h.kind == frameClose {
			return err
		}
		if err := s.receivePayload(t, r, int(h.length)); err != nil {
			return err
		}
	}
}

func (s *stream) acceptHeader(t *transport, h header) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.transport != t:
		return errReplaced
	case h.consumed < s.out.start || h.consumed > t.sent:
		return fmt.Errorf("%w: acknowledgement of offset %d, outside %d to %d", errProtocol, h.consumed, s.out.start, t.sent)
	case s.in.len()+int(h.length) > window:
		return fmt.Errorf("%w: more than %d unread bytes", errProtocol, window)
	}
	if h.consumed > s.out.start {
		s.out.release(h.consumed)
		s.writable.Broadcast()
	}
	if h.kind == frameClose {
		s.peerClosed = true
		s.startGiveUp()
		s.wakeAll()
	}
	return nil
}

func (s *stream) receivePayload(t *transport, r io.Reader, length int) error {
	buf := frameBuffers.Get().(*frameBuffer)
	defer frameBuffers.Put(buf)
	n, err := io.ReadFull(r, buf[:length])

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport != t {
		return errReplaced
	}
	if n > 0 { // part of a frame counts too
		s.in.push(buf[:n])
		s.readable.Broadcast()
	}
	return err
}
