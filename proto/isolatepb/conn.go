package isolatepb

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	// readBufferBytes holds the pages that a short turn changes.
	readBufferBytes = 256 << 10
	// flushBytes of messages are written without waiting for Flush.
	flushBytes = 256 << 10
	flushDelay = 10 * time.Millisecond
)

// ErrUnsent means that a message is over MaxMessageBytes, or has a string that is not UTF-8. Nothing
// of it has been sent, so the connection is still of use.
var ErrUnsent = errors.New("the data cannot be passed between the isolate and its node")

// A Conn carries messages, each after its length as a varint. One goroutine at a time may receive,
// and any may send.
type Conn struct {
	link io.ReadWriteCloser
	in   *bufio.Reader

	mu  sync.Mutex
	out []byte // not yet written

	flushDue atomic.Bool
}

// NewConn takes charge of link.
func NewConn(link io.ReadWriteCloser) *Conn {
	return &Conn{link: link, in: bufio.NewReaderSize(link, readBufferBytes)}
}

// Receive reads the next message into m.
func (c *Conn) Receive(m proto.Message) error {
	size, err := c.NextSize()
	if err != nil {
		return err
	}
	data, err := c.ReadMessage(size)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, m)
}

// NextSize reads the length of the next message, for a caller that goes on with ReadMessage.
func (c *Conn) NextSize() (int, error) {
	size, err := binary.ReadUvarint(c.in)
	if err == nil && size > MaxMessageBytes {
		return 0, fmt.Errorf("a message of %d bytes is too large", size)
	}
	return int(size), err
}

// ReadMessage returns the bytes of a message, which are valid until the next read.
func (c *Conn) ReadMessage(size int) ([]byte, error) {
	if size > readBufferBytes {
		data := make([]byte, size)
		_, err := io.ReadFull(c.in, data)
		return data, err
	}
	data, err := c.in.Peek(size)
	if err == nil {
		_, err = c.in.Discard(size)
	}
	return data, err
}

// Queue adds a message to what the next Flush writes, since each write costs a trip through two kernels.
func (c *Conn) Queue(m proto.Message) error {
	size := proto.Size(m)
	if size > MaxMessageBytes {
		return fmt.Errorf("%w: it is over %d MiB", ErrUnsent, MaxMessageBytes>>20)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	out := protowire.AppendVarint(c.out, uint64(size))
	out, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(out, m)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnsent, err)
	}
	c.out = out
	if len(c.out) < flushBytes {
		return nil
	}
	return c.write()
}

// Flush writes the messages that are queued.
func (c *Conn) Flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.write()
}

// FlushSoon has the queue written within a few milliseconds, and leaves any error to the next call. Its
// timer is never stopped, so that short turns share one: under gVisor, setting it wakes a thread.
func (c *Conn) FlushSoon() {
	if !c.flushDue.Swap(true) {
		time.AfterFunc(flushDelay, func() {
			c.flushDue.Store(false)
			_ = c.Flush()
		})
	}
}

// Send is Queue and then Flush.
func (c *Conn) Send(m proto.Message) error {
	if err := c.Queue(m); err != nil {
		return err
	}
	return c.Flush()
}

func (c *Conn) write() error {
	if len(c.out) == 0 {
		return nil
	}
	_, err := c.link.Write(c.out)
	c.out = c.out[:0]
	if cap(c.out) > 2*flushBytes {
		c.out = nil
	}
	return err
}

// Close makes calls that are blocked return.
func (c *Conn) Close() error { return c.link.Close() }
