package front

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"skerry.dev/skerry/gateway/certs/certstest"
)

const (
	// bound stands for a limit under test. Things that must outlast it go on for quiet.
	bound = time.Second
	quiet = 3 * bound
	// maxWait bounds every wait. It is no measure of speed.
	maxWait = time.Minute
)

type protocol string

const (
	plain  protocol = "HTTP1"
	secure protocol = "HTTP1+TLS"
	h2     protocol = "HTTP2"
)

// A site is a running server, seen from one test.
type site struct {
	testing.TB
	protocol protocol
	address  string
	tls      *tls.Config
	client   *http.Client
	dials    atomic.Int32
	stop     context.CancelFunc
	stopped  chan struct{}
}

// each runs a test for each protocol, all at once, since they mostly wait.
func each(t *testing.T, test func(*testing.T, protocol)) {
	t.Parallel()
	var running sync.WaitGroup
	for _, p := range []protocol{plain, secure, h2} {
		running.Go(func() { t.Run(string(p), func(t *testing.T) { test(t, p) }) })
	}
	running.Wait()
}

func start(t testing.TB, p protocol, cfg Config, handler http.HandlerFunc) *site {
	cfg.Handler = handler
	cfg.Logger = slog.New(slog.DiscardHandler)
	return startWith(t, p, func(ctx context.Context, listener net.Listener, certs *tls.Config) error {
		cfg.TLS = certs
		return Serve(ctx, listener, cfg)
	})
}

func startWith(t testing.TB, p protocol, serve func(context.Context, net.Listener, *tls.Config) error) *site {
	s := &site{TB: t, protocol: p, stopped: make(chan struct{})}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.address = listener.Addr().String()
	var certs *tls.Config
	if p != plain {
		ca := certstest.NewCA(t)
		certs = &tls.Config{Certificates: []tls.Certificate{ca.Issue(time.Hour, "127.0.0.1").Certificate}}
		s.tls = &tls.Config{RootCAs: ca.Roots, ServerName: "127.0.0.1"}
	}
	s.client = s.newClient()
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go func() {
		defer close(s.stopped)
		if err := serve(ctx, listener, certs); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() {
		s.client.CloseIdleConnections()
		stop()
		s.await("the server stops", s.stopped)
	})
	return s
}

func (s *site) newClient() *http.Client {
	return &http.Client{Timeout: maxWait, Transport: &http.Transport{
		ForceAttemptHTTP2: s.protocol == h2, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 20},
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			s.dials.Add(1)
			return net.Dial("tcp", s.address)
		},
		DialTLSContext: func(context.Context, string, string) (net.Conn, error) {
			s.dials.Add(1)
			return s.shakeHands()
		},
	}}
}

// shakeHands tries again, since a busy host can miss the short bounds of these tests.
func (s *site) shakeHands() (net.Conn, error) {
	cfg := s.tls.Clone()
	if s.protocol == h2 {
		cfg.NextProtos = []string{"h2"}
	}
	for attempt := 0; ; attempt++ {
		began := time.Now()
		conn, err := tls.Dial("tcp", s.address, cfg)
		if time.Since(began) < bound/2 || attempt == 10 {
			return conn, err
		}
		if err == nil {
			conn.Close()
		}
	}
}

func (s *site) url(path string) string {
	if s.protocol == plain {
		return "http://" + s.address + path
	}
	return "https://" + s.address + path
}

// open returns once the answer has begun.
func (s *site) open(path string, body io.Reader) *http.Response {
	s.Helper()
	resp, err := s.client.Post(s.url(path), "", body)
	s.check(err)
	s.Cleanup(func() { resp.Body.Close() })
	if (resp.ProtoMajor == 2) != (s.protocol == h2) {
		s.Fatalf("the answer came in %s", resp.Proto)
	}
	return resp
}

func (s *site) fetch(path string, body io.Reader) string {
	s.Helper()
	return s.rest(s.open(path, body).Body) //nolint:bodyclose // open sees to it
}

func (s *site) stream(path string) io.Reader {
	s.Helper()
	return s.open(path, nil).Body //nolint:bodyclose // open sees to it
}

func (s *site) rest(r io.Reader) string {
	s.Helper()
	text, err := io.ReadAll(r)
	s.check(err)
	return string(text)
}

func (s *site) dialTCP() net.Conn { return s.keep(net.Dial("tcp", s.address)) }

// keep keeps a new connection while the test lasts.
func (s *site) keep(conn net.Conn, err error) net.Conn {
	s.Helper()
	s.check(err)
	s.Cleanup(func() { conn.Close() })
	s.check(conn.SetDeadline(time.Now().Add(maxWait)))
	return conn
}

// dial connects, and sends the text.
func (s *site) dial(text string) net.Conn {
	s.Helper()
	var conn net.Conn
	if s.protocol == plain {
		conn = s.dialTCP()
	} else {
		conn = s.keep(s.shakeHands())
	}
	_, err := io.WriteString(conn, text)
	s.check(err)
	return conn
}

// wantClosed returns what came before the end.
func (s *site) wantClosed(conn net.Conn) string {
	s.Helper()
	text, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		s.Fatal("the connection stays open")
	}
	return string(text)
}

func (s *site) await(what string, done <-chan struct{}) {
	s.Helper()
	select {
	case <-done:
	case <-time.After(maxWait):
		s.Fatalf("still waiting until %s", what)
	}
}

func (s *site) eventually(what string, ok func() bool) {
	s.Helper()
	for deadline := time.Now().Add(maxWait); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("still waiting until %s", what)
		}
	}
}

func (s *site) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) equal(got, want any) {
	s.Helper()
	if got != want {
		s.Fatalf("got %v, want %v", got, want)
	}
}

func say(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }

// trickle gives each part after a pause.
func trickle(pause time.Duration, parts ...string) io.Reader {
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		for _, part := range parts {
			time.Sleep(pause)
			_, _ = io.WriteString(w, part)
		}
	}()
	return r
}

// neverEnding is a body that gives the text, and then nothing while the test lasts.
func neverEnding(t testing.TB, text string) io.Reader {
	r, w := io.Pipe()
	t.Cleanup(func() { w.Close() })
	go func() { _, _ = io.WriteString(w, text) }()
	return r
}
