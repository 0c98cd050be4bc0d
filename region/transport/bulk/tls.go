package bulk

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// recordSize is the most that one TLS record holds, and maxRecord the most that it takes.
	recordSize       = 16 << 10
	maxRecord        = recordSize + 512
	handshakeTimeout = 10 * time.Second
)

// A Conn is a TLS connection that reads and writes many records at a time. It holds
// nothing back: when Write returns, all has been written.
type Conn struct {
	*tls.Conn
	wire             *wire
	reading, writing sync.Mutex
}

// Client is tls.Client.
func Client(raw net.Conn, config *tls.Config) *Conn {
	w := &wire{Conn: raw}
	return &Conn{Conn: tls.Client(w, config), wire: w}
}

// Listener is tls.NewListener, for an http.Server of HTTP/1.1.
func Listener(inner net.Listener, config *tls.Config) net.Listener { return listener{inner, config} }

type listener struct {
	net.Listener
	config *tls.Config
}

func (l listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	w := &wire{Conn: raw}
	return &Conn{Conn: tls.Server(w, l.config), wire: w}, nil
}

// ConnectionState waits for the handshake, since an http.Server asks before it reads.
func (c *Conn) ConnectionState() tls.ConnectionState {
	ctx, cancel := context.WithTimeout(context.Background(), handshakeTimeout)
	defer cancel()
	_ = c.HandshakeContext(ctx) // each read and write then fails too
	return c.Conn.ConnectionState()
}

// NetConn returns the connection beneath.
func (c *Conn) NetConn() net.Conn { return c.wire.Conn }

// Read waits for one record, and adds those that have come with it.
func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	n, err := c.Conn.Read(p)
	if err != nil || n == len(p) || len(c.wire.unread) == 0 {
		return n, err
	}
	c.wire.mustNotWait = true
	for more := 0; n < len(p) && err == nil; n += more {
		more, err = c.Conn.Read(p[n:])
	}
	c.wire.mustNotWait = false
	return n, nil // TLS remembers a real error for the next call
}

func (c *Conn) Write(p []byte) (int, error) {
	if err := c.Handshake(); err != nil { // its records must not be gathered
		return 0, err
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	if len(p) > recordSize {
		c.wire.expected.Store(int64(len(p)))
	}
	return c.Conn.Write(p)
}

// ReadFrom is how an http.Transport sends a body of known length.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) { return Copy(c, r) }

// A wire is what TLS takes for its connection. TLS makes one read and one write at a time.
type wire struct {
	net.Conn

	in          *[Size]byte // nil unless data is coming faster than TLS takes it
	unread      []byte
	isBehind    bool
	mustNotWait bool

	// expected is the least that TLS has yet to write for one call.
	expected atomic.Int64
	out      []byte
}

func (w *wire) Read(p []byte) (n int, err error) {
	switch {
	case len(w.unread) > 0:
	case w.mustNotWait:
		return 0, os.ErrDeadlineExceeded // the one error that TLS can go on from
	case !w.isBehind:
		n, err = w.Conn.Read(p)
		w.isBehind = n == len(p) && n >= recordSize/4
		return n, err
	default:
		w.in = largeBuffers.Get().(*[Size]byte)
		n, err = w.Conn.Read(w.in[:])
		w.unread, w.isBehind = w.in[:n], n >= recordSize
	}
	n = copy(p, w.unread)
	w.unread = w.unread[n:]
	if len(w.unread) > 0 {
		return n, nil // a connection repeats its error
	}
	largeBuffers.Put(w.in)
	w.in, w.unread = nil, nil
	return n, err
}

func (w *wire) Write(record []byte) (int, error) {
	if w.out == nil && w.expected.Load() <= 0 {
		return w.Conn.Write(record)
	}
	if w.out == nil {
		w.out = largeBuffers.Get().(*[Size]byte)[:0]
	}
	// A record is longer than what it holds, so the last one always gets past this.
	w.out = append(w.out, record...)
	if w.expected.Add(-int64(len(record))) > 0 && len(w.out)+maxRecord <= Size {
		return len(record), nil
	}
	_, err := w.Conn.Write(w.out)
	largeBuffers.Put((*[Size]byte)(w.out[:Size]))
	w.out = nil
	return len(record), err
}
