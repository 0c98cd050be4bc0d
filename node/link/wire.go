// Package link carries byte streams between a node and the daemon in a sandbox.
//
// A stream is a net.Conn that outlives its transport. Snapshots cut TCP and
// vsock connections; when that happens the node dials again, and both ends go
// on from the offsets that they had reached. A stream delivers every byte
// exactly once or fails with ErrBroken. It reports io.EOF only when the other
// end called Close.
//
// Each stream has a transport connection to itself, so none waits behind
// another. The wire format is described in docs/guest.md.
package link

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

var (
	// ErrBroken is the error of a stream that was cut and could not be resumed.
	ErrBroken = errors.New("link: stream broken")
	// ErrVersion means that the other end speaks another version of the protocol.
	ErrVersion = errors.New("link: unsupported protocol version")

	errProtocol = errors.New("link: protocol violation")
)

const (
	magic   = "SKLK"
	version = 1

	// window is how far a writer may run ahead of the other end's reader. It
	// bounds both the bytes kept for replay and the bytes waiting to be read.
	window = 1 << 20
	// ackEvery is how much is read before the writer is told so in a frame of
	// its own. Requests and replies never need one: their frames carry the news.
	ackEvery   = window / 8
	maxPayload = 64 << 10
)

// instanceID tells one Dialer from another.
type instanceID [16]byte

// hello is the first message on a transport, from the dialer.
type hello struct {
	Instance instanceID
	Stream   uint64
	Attempt  uint64 // 0 opens the stream; each try to resume it counts up
	Received uint64
}

// welcome is the listener's answer to a hello.
type welcome struct {
	Status   status
	Received uint64
}

type status uint8

const (
	statusOK status = iota
	statusUnknownStream
	statusTooManyStreams
	statusRejected
)

func (s status) err() error {
	switch s {
	case statusOK:
		return nil
	case statusUnknownStream:
		return fmt.Errorf("%w: the guest no longer has it", ErrBroken)
	case statusTooManyStreams:
		return fmt.Errorf("link: the guest already has %d open streams", maxStreams)
	default:
		return fmt.Errorf("%w: handshake refused with status %d", errProtocol, s)
	}
}

// writeHandshake sends a hello or a welcome.
func writeHandshake(w io.Writer, message any) error {
	b, err := binary.Append(binary.BigEndian.AppendUint16([]byte(magic), version), binary.BigEndian, message)
	if err != nil {
		return err
	}
	_, err = w.Write(b)
	return err
}

// readHandshake receives a hello or a welcome. Only the magic and the version
// are the same in all versions, so they are judged before more is read.
func readHandshake(r io.Reader, message any) error {
	var prefix [len(magic) + 2]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return err
	}
	if string(prefix[:len(magic)]) != magic {
		return fmt.Errorf("%w: the connection starts with %q", errProtocol, prefix[:])
	}
	if v := binary.BigEndian.Uint16(prefix[len(magic):]); v != version {
		return fmt.Errorf("%w: the other end speaks %d, this end %d", ErrVersion, v, version)
	}
	return binary.Read(r, binary.BigEndian, message)
}

// header starts each frame after the handshake.
type header struct {
	kind     frameKind
	length   uint32 // of the payload that follows
	consumed uint64 // how much of the opposite direction the sender has read
}

type frameKind uint8

const (
	frameData frameKind = iota + 1
	frameClose
)

const headerSize = 13

func (h header) put(b []byte) {
	b[0] = byte(h.kind)
	binary.BigEndian.PutUint32(b[1:], h.length)
	binary.BigEndian.PutUint64(b[5:], h.consumed)
}

func parseHeader(b []byte) (header, error) {
	h := header{frameKind(b[0]), binary.BigEndian.Uint32(b[1:]), binary.BigEndian.Uint64(b[5:])}
	isData := h.kind == frameData && h.length <= maxPayload
	isClose := h.kind == frameClose && h.length == 0
	if isData || isClose {
		return h, nil
	}
	return h, fmt.Errorf("%w: frame of kind %d and length %d", errProtocol, h.kind, h.length)
}
