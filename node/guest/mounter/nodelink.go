package mounter

import (
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	// maxRetries is how many retryPauses a request waits for its node and its volume's home.
	// They are counted, since the clock leaps over a pause.
	maxRetries = 600
	retryPause = 100 * time.Millisecond
)

// A nodeLink carries a mount's requests to its node, over whichever connection that made last.
type nodeLink struct {
	changed chan struct{}

	mu                sync.Mutex
	conn              *volumepb.Conn // nil while there is none
	session, sequence uint64
	ended             bool
}

func newNodeLink() *nodeLink { return &nodeLink{changed: make(chan struct{}, 1)} }

func (l *nodeLink) replace(conn *volumepb.Conn, session uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		l.conn.Close()
	}
	l.conn, l.session = conn, session
	l.ended = conn == nil
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *nodeLink) end() { l.replace(nil, 0) }

// take numbers a request when it is first sent.
func (l *nodeLink) take(req *volumepb.Request) (conn *volumepb.Conn, ended bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil && req.Sequence == 0 {
		l.sequence++
		req.Session, req.Sequence = l.session, l.sequence
	}
	return l.conn, l.ended
}

func (l *nodeLink) current() *volumepb.Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn
}

// drop does nothing if conn has been replaced.
func (l *nodeLink) drop(conn *volumepb.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if conn != nil && l.conn == conn {
		conn.Close()
		l.conn = nil
	}
}

// do never returns a nil reply. Calls must not overlap.
func (l *nodeLink) do(req *volumepb.Request) (*volumepb.Reply, fuse.Status) {
	reply := &volumepb.Reply{}
	for waited := 0; waited < maxRetries; waited++ {
		switch conn, ended := l.take(req); {
		case ended:
			return reply, fuse.EIO
		case conn == nil:
		case conn.Send(req) != nil || conn.Receive(reply) != nil:
			l.drop(conn)
		case reply.Errno != uint32(syscall.EAGAIN):
			return reply, fuse.Status(reply.Errno)
		default:
			waited += int(volumepb.HomeWait / retryPause) // as the node has
		}
		select {
		case <-l.changed:
		case <-time.After(retryPause):
		}
	}
	return reply, fuse.EIO
}
