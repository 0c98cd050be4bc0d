// Package graceful stops an HTTP/1.1 server so that its clients know which of their
// requests it has not acted on.
//
// A server that just closes an idle connection may do so while a request is on its way.
// The client cannot tell that from a request that was carried out, so it must not repeat
// it. To avoid this, the server first writes a refusal to each idle connection. The client
// reads that as the answer to whatever request it sends next.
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
	stoppingHeader = "Skerry-Stopping"
	// refusal uses 408, the only status that net/http accepts on an idle connection without
	// logging a complaint.
	refusal = "HTTP/1.1 408 Request Timeout\r\n" +
		stoppingHeader + ": 1\r\n" +
		"Connection: close\r\n" +
		"Content-Length: 0\r\n\r\n"
	// linger is how long a client has to read the refusal and hang up.
	linger = time.Second

	// closedIdleText is the text of the error that net/http returns if the refusal arrives
	// after it has chosen a connection and before it has written the request. The error is
	// not exported, so a test checks that each Go release still words it this way.
	closedIdleText = "http: server closed idle connection"
)

// ErrStopping means that a request has not been acted on, and may be repeated.
var ErrStopping = errors.New("it is restarting")

// A Stopper follows a server's connections, so that it can shut the server down gracefully.
type Stopper struct {
	mu       sync.Mutex
	stopping bool
	conns    map[net.Conn]connStatus
}

type connStatus struct {
	phase phase
	since time.Time
}

type phase int

const (
	idle    phase = iota
	serving       // a request that came before the shutdown is under way
	refused       // the refusal has been sent
)

// NewStopper wraps the Handler and ConnState of a server that has not started yet.
func NewStopper(server *http.Server) *Stopper {
	s := &Stopper{conns: map[net.Conn]connStatus{}}
	nextConnState := server.ConnState
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		s.track(conn, state)
		if nextConnState != nil {
			nextConnState(conn, state)
		}
	}
	next := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.isStopping() {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set(stoppingHeader, "1")
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusRequestTimeout)
	})
	return s
}

func (s *Stopper) isStopping() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopping
}

func (s *Stopper) track(conn net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case state == http.StateClosed, state == http.StateHijacked:
		delete(s.conns, conn)
	case s.conns[conn].phase == refused:
		// It stays so until it is closed.
	case s.stopping:
		s.refuse(conn)
	case state == http.StateActive:
		s.conns[conn] = connStatus{serving, time.Now()}
	default:
		s.conns[conn] = connStatus{idle, time.Now()}
	}
}

// refuse sends the refusal. The caller holds mu.
func (s *Stopper) refuse(conn net.Conn) {
	s.conns[conn] = connStatus{refused, time.Now()}
	go io.WriteString(conn, refusal) //nolint:errcheck // at the latest, it ends when the server closes
}

// Shutdown refuses new requests, and waits for those under way. Each gets at most grace,
// counted from its start. It does not wait for hijacked connections. Close the listener
// before calling it, and the server afterwards.
func (s *Stopper) Shutdown(ctx context.Context, grace time.Duration) {
	s.mu.Lock()
	s.stopping = true
	for conn, status := range s.conns {
		if status.phase == idle {
			s.refuse(conn)
		}
	}
	s.mu.Unlock()
	for ctx.Err() == nil && s.isBusy(grace) {
		time.Sleep(5 * time.Millisecond)
	}
}

func (s *Stopper) isBusy(grace time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, status := range s.conns {
		age := time.Since(status.since)
		if status.phase == serving && age < grace {
			return true
		}
		if status.phase == refused && age < linger {
			return true
		}
	}
	return false
}

// A Transport is the client's side. It returns ErrStopping for a request that a Stopper
// has refused.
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
	case err != nil && err.Error() == closedIdleText:
		return nil, ErrStopping
	case err == nil && resp.Header.Get(stoppingHeader) != "":
		resp.Body.Close()
		return nil, ErrStopping
	}
	return resp, err
}
