package identity

import (
	"crypto/tls"
	"runtime"
	"slices"
	"sync"
	"weak"

	"skerry.dev/skerry/proto/directorypb"
)

// A lockout is the members that have been removed, and the connections that they may have.
type lockout struct {
	mu      sync.Mutex
	keys    []string // in order
	changed chan struct{}
	// These are weak, since their owners do not say when they close them.
	conns map[weak.Pointer[tls.Conn]]bool
}

// LockOut replaces the list of those who are refused, as Directory.LockedOut gives it,
// and cuts their tracked connections.
func (c *Credentials) LockOut(keys []string) {
	l := &c.lockout
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.Equal(l.keys, keys) {
		return
	}
	l.keys = keys
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	for pointer := range l.conns {
		if conn := pointer.Value(); conn != nil {
			go c.cutIfLockedOut(conn) // it waits for a handshake that is under way
		}
	}
}

// LockoutChanged returns a channel that is closed by the next change of that list.
func (c *Credentials) LockoutChanged() <-chan struct{} {
	l := &c.lockout
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.changed
}

// IsLockedOut reports whether a member has been removed, alone or with its region.
func (c *Credentials) IsLockedOut(id ID) bool {
	l := &c.lockout
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.keys) == 0 {
		return false
	}
	_, alone := slices.BinarySearch(l.keys, directorypb.MemberKey(string(id.Role), id.Region, id.Name))
	_, withRegion := slices.BinarySearch(l.keys, directorypb.MemberKey("", id.Region, ""))
	return alone || withRegion
}

// Track has a connection cut if its peer is ever locked out.
func (c *Credentials) Track(conn *tls.Conn) {
	l, pointer := &c.lockout, weak.Make(conn)
	l.mu.Lock()
	if l.conns == nil {
		l.conns = map[weak.Pointer[tls.Conn]]bool{}
	}
	l.conns[pointer] = true
	l.mu.Unlock()
	runtime.AddCleanup(conn, func(pointer weak.Pointer[tls.Conn]) {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, pointer)
	}, pointer)
	c.cutIfLockedOut(conn) // it may have happened since the handshake
}

func (c *Credentials) cutIfLockedOut(conn *tls.Conn) {
	state := conn.ConnectionState()
	if peer, err := Peer(&state); err == nil && c.IsLockedOut(peer) {
		conn.NetConn().Close()
	}
}
