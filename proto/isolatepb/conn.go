package isolatepb

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

const (
	readBufferBytes = 64 << 10
	// flushBytes of messages are written without waiting for Flush.
	flushBytes = 256 << 10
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
}

// NewConn takes charge of link.
func NewConn(link io.ReadWriteCloser) *Conn {
	return &Conn{link: link, in: bufio.NewReaderSize(link, readBufferBytes)}
}

// Receive reads the next message into m.
func (c *Conn) Receive(m proto.Message) error {
	options := protodelim.UnmarshalOptions{MaxSize: MaxMessageBytes}
	options.DiscardUnknown = true
	return options.UnmarshalFrom(c.in, m)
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
