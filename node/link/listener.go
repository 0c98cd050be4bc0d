package link

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"time"
)

const (
	// listenerTimeout outlasts the dialer's, so the dialer is the one to give up.
	listenerTimeout = 2 * dialerTimeout

	maxStreams       = 1024
	acceptRetryPause = 50 * time.Millisecond
)

type listener struct {
	inner   net.Listener
	timeout time.Duration
	opened  chan *stream
	done    chan struct{} // closed once inner is

	mu       sync.Mutex // taken before any stream's
	instance instanceID
	streams  map[uint64]*accepted
}

// accepted is a stream and the latest attempt of its dialer to carry it.
type accepted struct {
	*stream
	attempt uint64
}

// NewListener returns a listener for the streams that a Dialer opens through
// inner. Closing it closes inner; open streams go on, but cannot be resumed.
func NewListener(inner net.Listener) net.Listener {
	return newListener(inner, listenerTimeout)
}

func newListener(inner net.Listener, timeout time.Duration) *listener {
	l := &listener{
		inner:   inner,
		timeout: timeout,
		opened:  make(chan *stream),
		done:    make(chan struct{}),
		streams: make(map[uint64]*accepted),
	}
	go l.serve()
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case s := <-l.opened:
		return s, nil
	case <-l.done:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { return l.inner.Close() }
func (l *listener) Addr() net.Addr { return l.inner.Addr() }

func (l *listener) serve() {
	defer close(l.done)
	for {
		conn, err := l.inner.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			// Out of descriptors or memory. Giving up would end the sandbox.
			time.Sleep(acceptRetryPause)
		default:
			go l.handshake(conn)
		}
	}
}

func (l *listener) handshake(conn net.Conn) {
	_ = conn.SetDeadline(time.Now().Add(l.timeout))
	var h hello
	if err := readHandshake(conn, &h); err != nil {
		if errors.Is(err, ErrVersion) {
			// The answer names our version, which lets the dialer explain.
			_ = writeHandshake(conn, welcome{Status: statusRejected})
		}
		conn.Close()
		return
	}

	a, w := l.claim(conn, h)
	if err := writeHandshake(conn, w); err != nil || a == nil {
		conn.Close()
		return
	}
	_ = conn.SetDeadline(time.Time{})

	a.mu.Lock()
	if a.attempt == h.Attempt {
		a.attach(conn, h.Received)
	} else {
		conn.Close()
	}
	a.mu.Unlock()

	if h.Attempt == 0 {
		select {
		case l.opened <- a.stream:
		case <-l.done:
			a.Close()
		}
	}
}

// claim finds or makes the stream that h names, and leaves it without a
// transport. It returns nil if the welcome is a refusal.
func (l *listener) claim(conn net.Conn, h hello) (*accepted, welcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h.Attempt == 0 {
		if status := l.open(conn, h); status != statusOK {
			return nil, welcome{Status: status}
		}
	}
	a := l.streams[h.Stream]
	if a == nil || h.Instance != l.instance {
		return nil, welcome{Status: statusUnknownStream}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case a.err != nil:
		return nil, welcome{Status: statusUnknownStream}
	case h.Attempt < a.attempt: // overtaken on the way; its dialer has moved on
		return nil, welcome{Status: statusRejected}
	}
	a.attempt = h.Attempt
	a.dropTransport()
	a.startGiveUp()
	return a, welcome{Received: a.in.end}
}

// open adds a stream. The caller holds l.mu.
func (l *listener) open(conn net.Conn, h hello) status {
	if h.Instance != l.instance {
		// This guest was restored from a snapshot, or its node restarted.
		for _, a := range l.streams {
			a.abort(fmt.Errorf("%w: its node was replaced", ErrBroken))
		}
		clear(l.streams)
		l.instance = h.Instance
	}
	switch {
	case l.streams[h.Stream] != nil:
		return statusRejected
	case len(l.streams) >= maxStreams:
		return statusTooManyStreams
	}
	a := &accepted{stream: newStream(conn, l.timeout)}
	a.onEnd = func() { go l.forget(h.Stream, a) }
	l.streams[h.Stream] = a
	return statusOK
}

func (l *listener) forget(id uint64, a *accepted) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.streams[id] == a {
		delete(l.streams, id)
	}
}
