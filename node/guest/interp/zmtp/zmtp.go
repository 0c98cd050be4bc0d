// Package zmtp is the little of ZeroMQ's protocol (ZMTP 3.0) that a Jupyter
// client needs: one connection, no security, and messages of bounded size.
package zmtp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"sync"
)

// A Kind is a type of ZeroMQ socket.
type Kind string

// The kinds that are supported. A subscriber gets every topic.
const (
	Dealer     Kind = "DEALER"
	Subscriber Kind = "SUB"
)

// Flags of a frame.
const (
	more    = 1
	long    = 2
	command = 4
)

const (
	greetingBytes   = 64
	mechanismOffset = 12
	maxFrames       = 1024
)

// ErrProtocol is returned when the peer speaks something else.
var ErrProtocol = errors.New("the peer does not speak ZMTP 3 without security")

// A Conn is a connected socket. Any goroutine may Send, and one may Receive.
type Conn struct {
	r     *bufio.Reader
	limit uint64

	mu sync.Mutex
	w  io.Writer
}

// Open shakes hands over conn, which remains the caller's to close. A router
// knows the socket by its identity. The limit is in bytes a message.
func Open(conn io.ReadWriter, kind Kind, identity string, limit int) (*Conn, error) {
	c := &Conn{r: bufio.NewReader(conn), w: conn, limit: uint64(limit)}
	greeting := make([]byte, greetingBytes)
	copy(greeting, "\xff\x00\x00\x00\x00\x00\x00\x00\x00\x7f\x03\x00NULL")
	if _, err := conn.Write(greeting); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(c.r, greeting); err != nil {
		return nil, err
	}
	if greeting[0] != 0xff || greeting[10] < 3 || !bytes.HasPrefix(greeting[mechanismOffset:], []byte("NULL\x00")) {
		return nil, ErrProtocol
	}

	ready := appendProperty([]byte("\x05READY"), "Socket-Type", string(kind))
	ready = appendProperty(ready, "Identity", identity)
	if _, err := conn.Write(appendFrame(nil, command, ready)); err != nil {
		return nil, err
	}
	flags, body, err := c.readFrame(c.limit)
	if err != nil {
		return nil, err
	}
	if flags&command == 0 || !bytes.HasPrefix(body, []byte("\x05READY")) {
		return nil, ErrProtocol
	}
	if kind == Subscriber {
		return c, c.Send([]byte{1})
	}
	return c, nil
}

func appendProperty(dst []byte, name, value string) []byte {
	dst = append(append(dst, byte(len(name))), name...)
	return append(binary.BigEndian.AppendUint32(dst, uint32(len(value))), value...)
}

func appendFrame(dst []byte, flags byte, body []byte) []byte {
	if len(body) > math.MaxUint8 {
		dst = binary.BigEndian.AppendUint64(append(dst, flags|long), uint64(len(body)))
	} else {
		dst = append(dst, flags, byte(len(body)))
	}
	return append(dst, body...)
}

// Send sends one message.
func (c *Conn) Send(frames ...[]byte) error {
	var message []byte
	for i, frame := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = more
		}
		message = appendFrame(message, flags, frame)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	_, err := c.w.Write(message)
	return err
}

// Receive returns the next message. A frame that would take it over the limit
// is skipped, and is nil; no other frame is.
func (c *Conn) Receive() (frames [][]byte, _ error) {
	for room := c.limit; len(frames) < maxFrames; {
		flags, body, err := c.readFrame(room)
		if err != nil {
			return nil, err
		}
		if flags&command != 0 {
			continue
		}
		frames = append(frames, body)
		room -= uint64(len(body))
		if flags&more == 0 {
			return frames, nil
		}
	}
	return nil, ErrProtocol
}

func (c *Conn) readFrame(room uint64) (flags byte, body []byte, err error) {
	if flags, err = c.r.ReadByte(); err != nil {
		return 0, nil, err
	}
	var field [8]byte
	wanted := field[7:]
	if flags&long != 0 {
		wanted = field[:]
	}
	if _, err := io.ReadFull(c.r, wanted); err != nil {
		return 0, nil, err
	}
	switch size := binary.BigEndian.Uint64(field[:]); {
	case size > math.MaxInt64:
		err = ErrProtocol
	case size > room:
		_, err = io.CopyN(io.Discard, c.r, int64(size))
	default:
		body = make([]byte, size)
		_, err = io.ReadFull(c.r, body)
	}
	return flags, body, err
}
