package egress

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"skerry.dev/skerry/node/egress/policy"
)

const (
	// poolIdle is short, since a node has thousands of sandboxes that may each have made one request.
	poolIdle = 4 * time.Second
	poolSize = 8
)

// A pool has the connections that a sandbox's requests reuse under one config. The zero value is ready.
type pool struct {
	once           sync.Once
	plain, proxied *http.Transport
}

// targetKey gives a transport's dialer the target of its request.
type targetKey struct{}

// transportFor returns the transport of a request that has been judged.
func (p *pool) transportFor(s *SandboxProxy, r *route) *http.Transport {
	p.once.Do(func() {
		p.plain = poolDialer{s, false}.newTransport()
		// The operator's proxy serves every host, so a connection to it must not outlast its request's verdict.
		p.proxied = poolDialer{s, true}.newTransport()
		p.proxied.Proxy = http.ProxyURL(s.proxy.uplink.Proxy)
		p.proxied.DisableKeepAlives = true
	})
	if s.isForHTTPProxy(r) {
		return p.proxied
	}
	return p.plain
}

// A poolDialer makes the connections of one transport.
type poolDialer struct {
	sandbox     *SandboxProxy
	toHTTPProxy bool
}

func (pd poolDialer) newTransport() *http.Transport {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return pd.dial(ctx.Value(targetKey{}).(target))
		},
		TLSClientConfig: &tls.Config{RootCAs: pd.sandbox.proxy.roots()}, ForceAttemptHTTP2: true,
		IdleConnTimeout: poolIdle, MaxIdleConns: poolSize, MaxIdleConnsPerHost: poolSize,
	}
	bound(transport)
	return transport
}

// A closedRoute is the error of a connection that was refused, or had nowhere to go.
type closedRoute struct {
	route   *route
	problem error
}

func (c closedRoute) Error() string {
	return explainError(c.route.destinations[0], c.route.verdict, c.problem).Error()
}

// dial makes a connection that is a passage of its own, since it may outlast its request.
func (pd poolDialer) dial(t target) (_ net.Conn, err error) {
	s := pd.sandbox
	if !s.begin() {
		return nil, closedRoute{route: &route{destinations: []policy.Destination{t.host}, verdict: tooBusy}}
	}
	ctx, p, end := s.enterWith(s.proxy.ctx)
	defer func() {
		if err != nil {
			end()
		}
	}()
	r, err := s.decideFor(ctx, p, func(cfg *config) *route {
		r := cfg.judge(t)
		if r.open() && t.host.Name != "" {
			s.follow(ctx, r, t.host.Name, cfg.Check)
		}
		return r
	})
	switch {
	case err != nil:
		return nil, dialError{err}
	case !r.open():
		return nil, closedRoute{r, r.problem}
	case s.isForHTTPProxy(r) != pd.toHTTPProxy: // the request was written for the other path
		return nil, errCut
	}
	var conn net.Conn
	d := r.destinations[0]
	if pd.toHTTPProxy {
		conn, err = s.dialLeased(ctx, s.proxy.uplink.DialProxy)
	} else {
		conn, d, err = s.dial(ctx, r)
	}
	if err != nil {
		return nil, closedRoute{r, cmp.Or(context.Cause(ctx), err)}
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	taken := &route{destinations: []policy.Destination{d}, verdict: r.verdict}
	return &pooledConn{Conn: conn, taken: taken, ctx: ctx, end: end}, nil
}

// A pooledConn passes no byte once it has been cut.
type pooledConn struct {
	net.Conn
	taken *route // has only what the log needs
	ctx   context.Context
	end   func()
}

// routeOf takes a connection of a pool's transport.
func routeOf(conn net.Conn) *route {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	return conn.(*pooledConn).taken
}

func (c *pooledConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if cause := context.Cause(c.ctx); cause != nil {
		return 0, cause
	}
	return n, err
}

func (c *pooledConn) Write(p []byte) (int, error) {
	if cause := context.Cause(c.ctx); cause != nil {
		return 0, cause
	}
	return c.Conn.Write(p)
}

func (c *pooledConn) Close() error {
	c.end()
	return nil
}
