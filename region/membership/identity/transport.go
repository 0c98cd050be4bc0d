package identity

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"time"
)

// dialTimeout bounds a TCP connect, and again the TLS handshake after it.
const dialTimeout = 3 * time.Second

// A Pool is a process's connections to the peers that match one pattern.
type Pool interface {
	http.RoundTripper
	CloseIdleConnections()
}

// A Connector is how a process calls its peers. Credentials.Connect is the real one.
type Connector func(peer ID) Pool

// Connect is Transport, as a Connector. A burst of its calls makes only a few connections at a time.
func (c *Credentials) Connect(peer ID) Pool { return queuingPool{c.Transport(peer)} }

// Transport returns an HTTP/1.1 transport that talks only to the given peer.
//
// A connection for each call in flight costs fewer wake-ups than HTTP/2's
// streams, and one stalled stream cannot hold up another.
func (c *Credentials) Transport(peer ID) *http.Transport {
	config, queue := c.TLS(peer), newDialQueue()
	return &http.Transport{
		DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			leave, err := queue.enter(ctx)
			if err != nil {
				return nil, err
			}
			defer leave()
			raw, err := queue.connect(ctx, network, address)
			if err != nil {
				return nil, err
			}
			conn := tls.Client(raw, config)
			ctx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			if err := conn.HandshakeContext(ctx); err != nil {
				raw.Close()
				return nil, err
			}
			c.Lockout.Track(conn)
			return conn, nil
		},
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     90 * time.Second,
		DisableCompression:  true,
		// In effect no timeout: callers watch for a silent peer themselves.
		ExpectContinueTimeout: time.Hour,
	}
}

// Server returns an HTTP server for connections from Transport.
func (c *Credentials) Server(handler http.Handler) *http.Server {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	return &http.Server{
		Handler:           handler,
		Protocols:         protocols,
		ReadHeaderTimeout: 10 * time.Second,
		// Longer than the client's, so that a request never meets a closing connection.
		IdleTimeout: 2 * time.Minute,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if conn, ok := conn.(*tls.Conn); ok {
				c.Lockout.Track(conn)
			}
			return ctx
		},
	}
}

type callerKey struct{}

// Allow passes on the requests of peers with one of the roles, and refuses the rest.
func Allow(handler http.Handler, roles ...Role) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		peer, err := Peer(r.TLS)
		if err != nil || !slices.Contains(roles, peer.Role) {
			http.Error(w, "this role may not call this service", http.StatusForbidden)
			return
		}
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, peer)))
	})
}

// Caller returns the peer of a request that came through Allow.
func Caller(ctx context.Context) ID {
	peer, _ := ctx.Value(callerKey{}).(ID)
	return peer
}
