// Package volumepb is what schedulers, nodes and guests say and store about volumes.
package volumepb

import (
	"bufio"
	"encoding/binary"
	"net"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"
)

const (
	// Format is the version of a volume's directory that this build writes.
	Format = 2

	// Root is the inode of a volume's top directory.
	Root = 1

	// MaxData bounds one read or write, MaxOpen a request's open inodes, and
	// MaxMessage any message.
	MaxData    = 256 << 10
	MaxOpen    = 16 << 10
	MaxMessage = 2 * MaxData
	// MaxName and MaxPath are Linux's.
	MaxName = 255
	MaxPath = 4095
	// MaxLocks bounds the locked ranges of one mount.
	MaxLocks = 4096
)

const (
	// StartPath has a guest's daemon start its mounter. Only the node reaches it.
	StartPath = "/skerry/mounter"
	// Port is where the mounter listens for its node. No connection takes one so low by chance.
	Port = 749

	// HeaderVolume names the volume of a call to its home. Without it, no call is about one.
	HeaderVolume = "Skerry-Volume"
	// Lease is how long a mount may cache what a Reply that is leased says.
	Lease = 250 * time.Millisecond
	// HomeWait is how long a node tries another for one Request.
	HomeWait = 5 * time.Second
	// LockLease is how long a mount keeps its locks from others after its last request.
	LockLease = 30 * time.Second
)

// Conflicts reports whether two locks cannot be held by different owners.
func (l *Lock) Conflicts(other *Lock) bool {
	return l.Overlaps(other) && (l.Exclusive || other.Exclusive)
}

// Overlaps reports whether two locks are of one kind, and share a byte.
func (l *Lock) Overlaps(other *Lock) bool {
	return l.Inode == other.Inode && l.Flock == other.Flock && l.First <= other.Last && other.First <= l.Last
}

// A Conn carries messages between a node and a mounter.
type Conn struct {
	net.Conn
	reader *bufio.Reader
}

// NewConn takes over conn.
func NewConn(conn net.Conn) *Conn { return &Conn{conn, bufio.NewReader(conn)} }

// Send makes a single write, since each wakes the other end.
func (c *Conn) Send(m proto.Message) error {
	size := proto.Size(m)
	frame := binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen32+size), uint64(size))
	frame, err := proto.MarshalOptions{}.MarshalAppend(frame, m)
	if err == nil {
		_, err = c.Write(frame)
	}
	return err
}

// Receive refuses a message of more than MaxMessage bytes.
func (c *Conn) Receive(m proto.Message) error {
	return protodelim.UnmarshalOptions{MaxSize: MaxMessage}.UnmarshalFrom(c.reader, m)
}
