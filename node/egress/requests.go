package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/node/egress/sniff"
	"skerry.dev/skerry/node/egress/uplink"
)

// This file is for the connections whose requests the host makes again one by one.

const (
	maxHeaderBytes = 64 << 10
	idleTimeout    = 2 * time.Minute
)

var (
	// discardLog drops what net/http would log, which a guest or its server can cause at will.
	discardLog = log.New(io.Discard, "", 0)
	// http2 bounds what is buffered for one connection.
	http2 = &http.HTTP2Config{MaxReceiveBufferPerConnection: 2 << 20, MaxReceiveBufferPerStream: 1 << 20}
)

// serveUnderRule stands in for an HTTPS server. Headers go only to the host that
// the guest named in its handshake, once that host has proved the name.
func (f *flow) serveUnderRule(r *route) {
	certificate, err := f.proxy.certificates.For(r.opening.Name)
	if err != nil {
		f.fail(r, err)
		return
	}
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{ServerName: r.opening.Name, RootCAs: f.proxy.roots()}, ForceAttemptHTTP2: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, _, err := f.dial(ctx, r)
			if err != nil {
				return nil, dialError{err}
			}
			return conn, nil
		},
	}
	f.serveRequests(r, "https", transport, &tls.Config{Certificates: []tls.Certificate{*certificate}})
}

// isForHTTPProxy is true of plain HTTP that the operator's proxy has to resolve. Such
// proxies seldom allow CONNECT to port 80.
func (s *SandboxProxy) isForHTTPProxy(r *route) bool {
	u := s.proxy.uplink
	hasHTTPProxy := u.ProxyResolves && u.Proxy.Scheme == "http"
	isUnresolved := !r.destinations[0].Addr.IsValid()
	return hasHTTPProxy && isUnresolved && r.opening.Protocol == sniff.HTTP && r.config.via == nil
}

func (f *flow) serveByHTTPProxy(r *route) {
	f.serveRequests(r, "http", &http.Transport{
		Proxy: http.ProxyURL(f.proxy.uplink.Proxy),
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return f.dialLeased(ctx, f.proxy.uplink.DialProxy)
		},
	}, nil)
}

func (f *flow) serveRequests(r *route, scheme string, transport *http.Transport, tlsConfig *tls.Config) {
	bound(transport)
	transport.DisableCompression = true
	transport.IdleConnTimeout = idleTimeout
	transport.ExpectContinueTimeout = time.Second
	defer transport.CloseIdleConnections()
	server := &http.Server{
		Handler: &requests{f, r, scheme, transport}, TLSConfig: tlsConfig, HTTP2: http2, ErrorLog: discardLog,
		MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: idleTimeout, IdleTimeout: idleTimeout,
		BaseContext: func(net.Listener) context.Context { return f.ctx },
	}
	listener := &oneConn{flow: f}
	if tlsConfig != nil {
		_ = server.ServeTLS(listener, "", "")
	} else {
		_ = server.Serve(listener)
	}
}

// bound limits what a server can make a transport hold.
func bound(transport *http.Transport) {
	transport.HTTP2 = http2
	transport.MaxResponseHeaderBytes = 4 * maxHeaderBytes
	transport.TLSHandshakeTimeout = handshakeTimeout
}

// A oneConn is a listener with only the flow's connection. It ends with the flow.
type oneConn struct {
	flow  *flow
	taken sync.Once
}

func (l *oneConn) Accept() (conn net.Conn, _ error) {
	l.taken.Do(func() { conn = servedConn{l.flow.stream, l.flow} })
	if conn != nil {
		return conn, nil
	}
	<-l.flow.ctx.Done()
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.flow.guest.LocalAddr() }

type servedConn struct {
	net.Conn
	flow *flow
}

// Close is clean: HTTP has its own ways to say that an answer is incomplete.
func (c servedConn) Close() error {
	c.flow.finish()
	c.flow.cut()
	return nil
}

// requests handles those of one connection.
type requests struct {
	flow      *flow
	route     *route
	scheme    string
	transport *http.Transport
}

func (h *requests) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	f := h.flow
	r := h.route
	d := r.destinations[0]
	verdict := r.verdict
	fail := func(w http.ResponseWriter, status int, problem error) {
		f.note(string(r.opening.Protocol), d, r.port, verdict, problem)
		_, text := explain(d, verdict, problem)
		http.Error(w, text, status)
	}
	if !f.begin() {
		verdict = tooBusy
		fail(w, http.StatusTooManyRequests, nil)
		return
	}
	defer f.end()
	added, status, err := h.headersFor(req)
	if err != nil {
		fail(w, status, err)
		return
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	(&httputil.ReverseProxy{
		Transport: h.transport, FlushInterval: -1, ErrorLog: discardLog,
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme = h.scheme
			p.Out.URL.Host = net.JoinHostPort(d.Name, strconv.Itoa(int(r.port)))
			p.Out.URL.User = nil
			// ReverseProxy takes these out, and they are the guest's business.
			p.Out.URL.RawQuery = p.In.URL.RawQuery
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := p.In.Header[name]; ok {
					p.Out.Header[name] = values
				}
			}
			for name, values := range added {
				p.Out.Header[name] = values
				p.Out.Trailer.Del(name)
			}
		},
		ModifyResponse: func(resp *http.Response) error {
			f.note(string(r.opening.Protocol), d, r.port, verdict, nil)
			if _, ok := resp.Header["Content-Type"]; !ok {
				w.Header()["Content-Type"] = nil // or net/http guesses one
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			fail(w, http.StatusBadGateway, harmless(err))
		},
	}).ServeHTTP(w, req)
}

// headersFor returns what to add to a request, as of now, or why it is not sent.
func (h *requests) headersFor(req *http.Request) (_ http.Header, status int, _ error) {
	cfg, _ := h.flow.current()
	name := h.route.opening.Name
	switch {
	case cfg == nil:
		panic(http.ErrAbortHandler)
	// A server with several sites would hand our headers to the other one.
	case sniff.HostOf(req) != name, req.URL.Opaque != "":
		return nil, http.StatusMisdirectedRequest, errors.New("its Host header names another host than its connection does")
	case !h.route.underRule:
		return nil, 0, nil
	case leaksHeaders(req.Method):
		return nil, http.StatusMethodNotAllowed, errLeakingMethod
	}
	headers, err := cfg.rules.Headers(name)
	return headers, http.StatusBadGateway, err
}

var errLeakingMethod = errors.New("this method is not sent to a host that has a rule")

// leaksHeaders is true of TRACE, which would show the guest our headers, and CONNECT, which would pass them on.
func leaksHeaders(method string) bool {
	return slices.Contains([]string{http.MethodTrace, "TRACK", http.MethodConnect}, strings.ToUpper(method))
}

// harmless returns an error that the guest may read. Others can quote what a
// server has sent, which may be our own headers.
func harmless(err error) error {
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unverified
	}
	if failed, ok := errors.AsType[dialError](err); ok {
		return failed
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return uplink.Cause(op)
	}
	return errors.New("the server's answer was cut short, or is not HTTP")
}

// A dialError is from before anything was sent.
type dialError struct{ error }
