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

// batchFrames go into one write, and come out of one read. Under gVisor a system call
// costs more than copying a frame does.
const batchFrames = 8

type (
	frameBuffer [headerSize + maxPayload]byte
	batchBuffer [batchFrames * len(frameBuffer{})]byte
)

// These are borrowed while there is data to move, so idle streams have none.
var (
	frameBuffers = sync.Pool{New: func() any { return new(frameBuffer) }}
	batchBuffers = sync.Pool{New: func() any { return new(batchBuffer) }}
	batchReaders = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, len(batchBuffer{})) }}
)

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
			h.kind = frameClose
			closeSent = true
		case t.sent == s.out.end && !s.owesAck(t):
			s.sendable.Wait()
			continue
		}

		if err := s.sendBatch(t, h); err != nil {
			return err
		}
	}
}

// sendBatch sends h, and for data as many more frames as there are. It unlocks mu meanwhile.
func (s *stream) sendBatch(t *transport, h header) error {
	var buf []byte
	if h.kind == frameData && s.out.end-t.sent > maxPayload {
		batch := batchBuffers.Get().(*batchBuffer)
		defer batchBuffers.Put(batch)
		buf = batch[:]
	} else {
		frame := frameBuffers.Get().(*frameBuffer)
		defer frameBuffers.Put(frame)
		buf = frame[:]
	}
	n := 0
	for {
		if h.kind == frameData {
			h.length = uint32(s.out.peek(buf[n+headerSize:][:maxPayload], t.sent))
		}
		h.put(buf[n:])
		t.sent += uint64(h.length)
		n += headerSize + int(h.length)
		hasRoom := len(buf)-n >= len(frameBuffer{})
		if h.kind != frameData || t.sent == s.out.end || !hasRoom {
			break
		}
	}
	t.acked = h.consumed

	s.mu.Unlock()
	defer s.mu.Lock()
	_, err := t.conn.Write(buf[:n])
	return err
}

// receive reads frames until t fails or a close frame comes. It never waits
// for the stream's reader, so a cut or a close is noticed at once.
func (s *stream) receive(t *transport) error {
	small := bufio.NewReader(t.conn)
	r := small // or a large one that reads through it
	giveBack := func() {
		if r != small {
			r.Reset(nil)
			batchReaders.Put(r)
			r = small
		}
	}
	defer giveBack()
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
		if r == small && int(h.length) > 2*small.Size() {
			r = batchReaders.Get().(*bufio.Reader)
			r.Reset(small)
		}
		if err := s.receivePayload(t, r, int(h.length)); err != nil {
			return err
		}
		if h.length < maxPayload && r.Buffered() == 0 {
			giveBack()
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

// receivePayload passes on each part of a frame as it comes.
func (s *stream) receivePayload(t *transport, r *bufio.Reader, length int) error {
	for length > 0 {
		if _, err := r.Peek(1); err != nil {
			return err
		}
		part, _ := r.Peek(min(length, r.Buffered()))
		if err := s.deliver(t, part); err != nil {
			return err
		}
		_, _ = r.Discard(len(part))
		length -= len(part)
	}
	return nil
}

func (s *stream) deliver(t *transport, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.transport != t {
		return errReplaced
	}
	s.in.push(data)
	s.readable.Broadcast()
	return nil
}
