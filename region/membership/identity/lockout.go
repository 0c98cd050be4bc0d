package identity

import (
	"crypto/tls"
	"runtime"
	"slices"
	"sync"
	"weak"

	"skerry.dev/skerry/proto/directorypb"
)

// A Lockout is the list of members that have been removed. It also tracks a process's connections,
// in order to cut those of a member that is added to the list. The zero value is ready to use.
type Lockout struct {
	mu      sync.Mutex
	keys    []string // sorted
	changed chan struct{}
	// These are weak, since their owners do not say when they close them.
	conns map[weak.Pointer[tls.Conn]]bool
}

// Set replaces the list with what Directory.LockedOut gives, and cuts the listed members' connections.
func (l *Lockout) Set(keys []string) {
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
			go l.cutIfLockedOut(conn) // it waits for a handshake that is under way
		}
	}
}

// Changed returns a channel that is closed by the next change of the list.
func (l *Lockout) Changed() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	return l.changed
}

// Has reports whether a member has been removed, alone or with its region.
func (l *Lockout) Has(id ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.keys) == 0 {
		return false
	}
	_, alone := slices.BinarySearch(l.keys, directorypb.MemberKey(string(id.Role), id.Region, id.Name))
	_, withRegion := slices.BinarySearch(l.keys, directorypb.MemberKey("", id.Region, ""))
	return alone || withRegion
}

// Track makes sure that a connection is cut if its peer is ever locked out.
func (l *Lockout) Track(conn *tls.Conn) {
	pointer := weak.Make(conn)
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
	l.cutIfLockedOut(conn) // it may have happened since the handshake
}

func (l *Lockout) cutIfLockedOut(conn *tls.Conn) {
	state := conn.ConnectionState()
	if peer, err := Peer(&state); err == nil && l.Has(peer) {
		conn.NetConn().Close()
	}
}
