// Package graceful stops an HTTP/1.1 server so that its clients know which of their
// requests it has not acted on.
//
// A server that only closes an idle connection may do so while a request is on its
// way. The client then cannot tell that from a request that was carried out, and must
// not repeat it. So a last answer is written to each idle connection first, which
// stands for whatever request comes next.
package graceful

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	header = "Skerry-Stopping"
	// lastAnswer has the one status that net/http takes quietly if it has asked nothing.
	lastAnswer = "HTTP/1.1 408 Request Timeout\r\n" + header + ": 1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"
	// linger is how long a client has to read that and hang up.
	linger = time.Second
)

// ErrStopping means that a request has not been acted on, and may be repeated.
var ErrStopping = errors.New("it is restarting")

// A Door lets requests into a server until it is shut.
type Door struct {
	mu    sync.Mutex
	shut  bool
	conns map[net.Conn]visit
}

type visit struct {
	since  time.Time
	active bool // it has a request that came in time
	told   bool
}

// Fit gives a door to a server that has not started.
func Fit(server *http.Server) *Door {
	d, next, watcher := &Door{conns: map[net.Conn]visit{}}, server.Handler, server.ConnState
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		d.note(conn, state)
		if watcher != nil {
			watcher(conn, state)
		}
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.mu.Lock()
		shut := d.shut
		d.mu.Unlock()
		if !shut {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set(header, "1")
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusRequestTimeout)
	})
	return d
}

func (d *Door) note(conn net.Conn, state http.ConnState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case state == http.StateClosed, state == http.StateHijacked:
		delete(d.conns, conn)
	case d.conns[conn].told:
	case d.shut:
		d.tell(conn)
	default:
		d.conns[conn] = visit{since: time.Now(), active: state == http.StateActive}
	}
}

// tell is called with mu held.
func (d *Door) tell(conn net.Conn) {
	d.conns[conn] = visit{since: time.Now(), told: true}
	go io.WriteString(conn, lastAnswer) //nolint:errcheck // at the latest, it ends when the server closes
}

// Shut turns away new requests, and waits for those under way until each has had
// grace from its start. It does not wait for hijacked connections. Close the listener
// before, and the server afterwards.
func (d *Door) Shut(ctx context.Context, grace time.Duration) {
	d.mu.Lock()
	d.shut = true
	for conn, v := range d.conns {
		if !v.active && !v.told {
			d.tell(conn)
		}
	}
	d.mu.Unlock()
	for ctx.Err() == nil && d.isBusy(grace) {
		time.Sleep(5 * time.Millisecond)
	}
}

func (d *Door) isBusy(grace time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, v := range d.conns {
		if age := time.Since(v.since); v.active && age < grace || v.told && age < linger {
			return true
		}
	}
	return false
}

// A Transport is the client's side. It returns ErrStopping for a request that a Door
// has turned away.
type Transport struct {
	Transport interface {
		http.RoundTripper
		CloseIdleConnections()
	}
}

// CloseIdleConnections closes those of the transport beneath.
func (t Transport) CloseIdleConnections() { t.Transport.CloseIdleConnections() }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.Transport.RoundTrip(req)
	switch {
	// The last answer came just after the connection was chosen. net/http does not export this error.
	case err != nil && err.Error() == "http: server closed idle connection":
		return nil, ErrStopping
	case err == nil && resp.Header.Get(header) != "":
		resp.Body.Close()
		return nil, ErrStopping
	}
	return resp, err
}
