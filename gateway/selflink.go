package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"

	"skerry.dev/skerry/gateway/auth"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/telemetry"
)

// peerHeader carries a client's address over a selfLink, and means nothing elsewhere.
const peerHeader = "Skerry-Peer"

// A selfLink lets the gateway call its own routes for a client, in memory. So those calls
// meet the same checks as any other. It is a net.Listener.
type selfLink struct {
	server    http.Server
	transport http.Transport
	conns     chan net.Conn
	closed    chan struct{}
	closing   sync.Once
	serving   sync.WaitGroup
}

func newSelfLink() *selfLink {
	l := &selfLink{conns: make(chan net.Conn), closed: make(chan struct{})}
	l.transport = http.Transport{
		DialContext:         l.dial,
		DisableCompression:  true,
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     time.Minute,
	}
	return l
}

// serve passes the link's requests to handler, in the background, until stop is called.
func (l *selfLink) serve(handler http.Handler) {
	l.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(auth.Derived(r.Context()))
		r.RemoteAddr = r.Header.Get(peerHeader)
		handler.ServeHTTP(w, r)
	})
	l.serving.Go(func() { _ = l.server.Serve(l) }) // it fails only once it is closed
}

func (l *selfLink) stop() {
	l.server.Close()
	l.serving.Wait()
	l.transport.CloseIdleConnections()
}

func (l *selfLink) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	select {
	case l.conns <- theirs:
		return ours, nil
	case <-l.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (l *selfLink) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *selfLink) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *selfLink) Addr() net.Addr { return &net.UnixAddr{Net: "pipe", Name: "self"} }

// A Link lets the process that runs a gateway call it, with no need of its names or
// certificates. It is an http.RoundTripper, for URLs that start with LinkURL.
type Link struct{ self atomic.Pointer[selfLink] }

// LinkURL stands for the gateway at the end of a Link.
const LinkURL = "http://gateway"

func (l *Link) join(self *selfLink) {
	if l != nil {
		l.self.Store(self)
	}
}

// RoundTrip implements http.RoundTripper.
func (l *Link) RoundTrip(r *http.Request) (*http.Response, error) {
	if self := l.self.Load(); self != nil {
		return self.as(&http.Request{RemoteAddr: "127.0.0.1:0"}).RoundTrip(r)
	}
	if r.Body != nil {
		r.Body.Close()
	}
	return nil, errors.New("the gateway is not serving yet")
}

// as returns a transport whose requests come from where client did.
func (l *selfLink) as(client *http.Request) http.RoundTripper { return onBehalf{l, client} }

type onBehalf struct {
	link   *selfLink
	client *http.Request
}

func (b onBehalf) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(peerHeader, b.client.RemoteAddr)
	telemetry.Stamp(r.WithContext(b.client.Context())) // the two share their header
	for _, name := range []string{api.HeaderLocation, echo.HeaderXForwardedFor, echo.HeaderXRealIP} {
		for _, value := range b.client.Header.Values(name) {
			r.Header.Add(name, value)
		}
	}
	return b.link.transport.RoundTrip(r)
}
