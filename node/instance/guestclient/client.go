// Package guestclient is a node's connection to the daemon inside one machine. The guest is
// hostile, so nothing that it answers is to be trusted.
package guestclient

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/link"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/region/transport/relay"
)

// URL is the base of every request to a daemon.
const URL = "http://guest"

// maxHeaderBytes bounds the headers of an answer, and the message of a control call's.
const maxHeaderBytes = 64 << 10

// A Client is safe for concurrent use.
type Client struct {
	machine machine.Machine
	// ownClock is as in machine.Info.
	ownClock bool

	session   atomic.Pointer[session]
	snapshots atomic.Uint64 // counts their starts and their ends, so it is odd during one
}

// A session is a set of connections. When the daemon first hears from a new one, it drops the
// calls of the last.
type session struct {
	dialer    *link.Dialer
	transport *http.Transport
	control   guestpb.ControlClient
}

// New returns a client that dials when it is first used. ownClock is as in machine.Info.
func New(m machine.Machine, ownClock bool) *Client {
	c := &Client{machine: m, ownClock: ownClock}
	c.Reconnect()
	return c
}

// Reconnect starts a new session, after Close.
func (c *Client) Reconnect() {
	s := &session{}
	s.dialer = link.NewDialer(func(ctx context.Context) (net.Conn, error) {
		return c.machine.Dial(ctx, guestpb.Port)
	})
	s.transport = &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return c.openStream(ctx, s.dialer)
		},
		MaxIdleConnsPerHost:    4,
		MaxResponseHeaderBytes: maxHeaderBytes,
		ResponseHeaderTimeout:  10 * time.Minute,
		DisableCompression:     true,
	}
	s.control = guestpb.NewControlClient(relay.Client{Transport: s.transport}, URL,
		connect.WithReadMaxBytes(maxHeaderBytes), connect.WithAcceptCompression("gzip", nil, nil))
	c.session.Store(s)
}

// openStream tries again if a snapshot may have cut the opening short. Once it
// is open, a stream resumes by itself.
func (c *Client) openStream(ctx context.Context, dialer *link.Dialer) (net.Conn, error) {
	for {
		before := c.snapshots.Load()
		conn, err := dialer.DialContext(ctx)
		metSnapshot := before%2 == 1 || c.snapshots.Load() != before
		if err == nil || ctx.Err() != nil || !metSnapshot {
			return conn, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// BeginSnapshot says that connections may be cut until EndSnapshot.
func (c *Client) BeginSnapshot() { c.snapshots.Add(1) }

// EndSnapshot follows each BeginSnapshot.
func (c *Client) EndSnapshot() { c.snapshots.Add(1) }

// InSnapshot reports whether the machine is being saved, so that its daemon cannot answer.
func (c *Client) InSnapshot() bool { return c.snapshots.Load()%2 == 1 }

// Transport carries HTTP requests to the daemon.
func (c *Client) Transport() http.RoundTripper { return c.session.Load().transport }

// Control makes control calls, each once.
func (c *Client) Control() guestpb.ControlClient { return c.session.Load().control }

// CloseIdle closes the connections that no call is using.
func (c *Client) CloseIdle() { c.session.Load().transport.CloseIdleConnections() }

// Close cuts all connections, and leaves the machine as it is.
func (c *Client) Close() {
	s := c.session.Load()
	s.dialer.Close()
	s.transport.CloseIdleConnections()
}
