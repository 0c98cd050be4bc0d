package link

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

const (
	// dialerTimeout bounds a handshake, and the attempts to resume a stream.
	dialerTimeout = 30 * time.Second

	minRedialPause = time.Millisecond
	maxRedialPause = 500 * time.Millisecond
)

var errDialerClosed = fmt.Errorf("%w: the link to the guest is closed", ErrBroken)

// A Dialer opens streams to one guest. When the guest first hears from a new
// Dialer, it drops the streams of the previous one.
type Dialer struct {
	dial       func(context.Context) (net.Conn, error)
	instance   instanceID
	lastStream atomic.Uint64
	ctx        context.Context // done once the Dialer is closed
	cancel     context.CancelFunc

	timeout, maxPause time.Duration
}

// NewDialer returns a Dialer that gets its transports from dial. For idle
// streams to cost the guest no wakeups, dial should turn TCP keep-alives off.
func NewDialer(dial func(ctx context.Context) (net.Conn, error)) *Dialer {
	d := &Dialer{dial: dial, timeout: dialerTimeout, maxPause: maxRedialPause}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	rand.Read(d.instance[:])
	return d
}

// DialContext opens a stream; ctx bounds only the opening. It makes a single
// attempt, and returns ErrVersion if the guest speaks another protocol.
func (d *Dialer) DialContext(ctx context.Context) (net.Conn, error) {
	if d.ctx.Err() != nil {
		return nil, errDialerClosed
	}
	ctx, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	defer context.AfterFunc(d.ctx, cancel)()

	h := hello{Instance: d.instance, Stream: d.lastStream.Add(1)}
	conn, peerReceived, err := d.connect(ctx, h)
	if err != nil {
		return nil, fmt.Errorf("opening a stream to the guest: %w", err)
	}

	s := newStream(conn, d.timeout)
	life, ended := context.WithCancel(d.ctx)
	r := &redialer{dialer: d, stream: s, hello: h}
	s.onCut = func() { r.resume(life) }
	s.onEnd = ended

	s.mu.Lock()
	defer s.mu.Unlock()
	context.AfterFunc(life, func() { s.abort(errDialerClosed) })
	s.attach(conn, peerReceived)
	if s.err != nil {
		return nil, s.err
	}
	return s, nil
}

// Close breaks all of the Dialer's streams, without telling the guest.
func (d *Dialer) Close() error {
	d.cancel()
	return nil
}

// connect dials and shakes hands. It returns how much the guest has received.
func (d *Dialer) connect(ctx context.Context, h hello) (net.Conn, uint64, error) {
	conn, err := d.dial(ctx)
	if err != nil {
		return nil, 0, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	var w welcome
	if err = writeHandshake(conn, h); err == nil {
		err = readHandshake(conn, &w)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err == nil {
		err = w.Status.err()
	}
	if err != nil {
		conn.Close()
		return nil, 0, err
	}
	return conn, w.Received, nil
}

// A redialer finds new transports for one stream. Calls of resume do not
// overlap: there is no next cut until it has attached a transport.
type redialer struct {
	dialer  *Dialer
	stream  *stream
	hello   hello
	pause   time.Duration
	resumed time.Time
}

// resume tries until it succeeds or the stream ends, which cancels ctx.
func (r *redialer) resume(ctx context.Context) {
	s := r.stream
	s.mu.Lock()
	r.hello.Received = s.in.end
	s.mu.Unlock()

	// A guest that cuts each new transport at once earns ever longer pauses.
	if time.Since(r.resumed) > time.Second {
		r.pause = 0
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(r.pause):
		}
		r.pause = min(max(2*r.pause, minRedialPause), r.dialer.maxPause)

		r.hello.Attempt++
		attempt, cancel := context.WithTimeout(ctx, r.dialer.timeout/4)
		conn, peerReceived, err := r.dialer.connect(attempt, r.hello)
		cancel()
		switch {
		case err == nil:
			r.resumed = time.Now()
			s.mu.Lock()
			s.attach(conn, peerReceived)
			s.mu.Unlock()
			return
		case errors.Is(err, ErrBroken):
			s.abort(err)
			return
		case errors.Is(err, ErrVersion), errors.Is(err, errProtocol):
			s.abort(fmt.Errorf("%w: %w", ErrBroken, err))
			return
		}
	}
}
