// Package tcpstream carries a TCP connection between a client and a sandbox's daemon, over hops
// that cannot close one direction alone. Each direction is a series of frames: a big-endian length
// of four bytes, and that many bytes. A length of zero ends the direction, so a stream that has
// been cut is never taken for one that is complete.
package tcpstream

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	headerSize = 4
	// maxWritten bounds the frames that are sent. One of any length is read, piece by piece.
	maxWritten = 256 << 10
	// closeTimeout is how long Close waits for room to end the stream.
	closeTimeout = 30 * time.Second
)

// ErrCut is from a Read whose stream has broken off.
var ErrCut = errors.New("the connection was reset, or its sandbox was paused, moved or ended")

var frames = sync.Pool{New: func() any { return new([]byte) }}

// A Conn is one end of a stream. Its addresses and deadlines are those of the connection beneath.
type Conn struct {
	net.Conn

	readMu sync.Mutex
	header []byte // what has been read of the next one
	unread uint32 // of the present frame
	ended  atomic.Bool

	writeMu     sync.Mutex
	writeClosed bool
}

// New returns the stream that conn carries.
func New(conn net.Conn) *Conn { return &Conn{Conn: conn, header: make([]byte, 0, headerSize)} }

// Read returns io.EOF only if the other end has closed its direction.
func (c *Conn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	if c.unread == 0 && !c.ended.Load() {
		if err := c.readHeader(); err != nil {
			return 0, cut(err)
		}
	}
	if c.ended.Load() {
		return 0, io.EOF
	}
	if len(p) == 0 {
		return 0, nil
	}
	n, err := c.Conn.Read(p[:min(uint64(len(p)), uint64(c.unread))])
	c.unread -= uint32(n)
	return n, cut(err)
}

func (c *Conn) readHeader() error {
	n, err := io.ReadFull(c.Conn, c.header[len(c.header):headerSize])
	c.header = c.header[:len(c.header)+n]
	if err != nil {
		return err
	}
	c.unread = binary.BigEndian.Uint32(c.header)
	c.header = c.header[:0]
	c.ended.Store(c.unread == 0)
	return nil
}

// cut hides an io.EOF from beneath, which callers would take for the stream's own end.
func cut(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return ErrCut
	}
	return err
}

func (c *Conn) Write(p []byte) (written int, _ error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	if c.writeClosed {
		return 0, fmt.Errorf("writing after the end: %w", net.ErrClosed)
	}
	for part := range slices.Chunk(p, maxWritten) {
		if err := c.writeFrame(part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// writeFrame makes one write, since each is a system call or a WebSocket's message.
func (c *Conn) writeFrame(data []byte) error {
	frame := frames.Get().(*[]byte)
	defer frames.Put(frame)
	*frame = binary.BigEndian.AppendUint32((*frame)[:0], uint32(len(data)))
	*frame = append(*frame, data...)
	_, err := c.Conn.Write(*frame)
	return err
}

// CloseWrite ends this direction. The other goes on.
func (c *Conn) CloseWrite() error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	return c.endWrites()
}

// endWrites may be repeated. The caller holds writeMu.
func (c *Conn) endWrites() error {
	if c.writeClosed {
		return nil
	}
	c.writeClosed = true
	return c.writeFrame(nil)
}

// Close ends both directions. If it interrupts a Write, the other end sees the stream cut.
func (c *Conn) Close() error {
	var err error
	if c.writeMu.TryLock() {
		_ = c.SetWriteDeadline(time.Now().Add(closeTimeout))
		err = c.endWrites()
		c.writeMu.Unlock()
	}
	return errors.Join(err, c.Conn.Close())
}
