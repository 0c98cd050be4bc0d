// Package nodeclient keeps the gateway's connections to nodes, and tells a node that is slow
// from one that is gone.
package nodeclient

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/regionclient"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/region/transport/graceful"
	"skerry.dev/skerry/region/transport/keepalive"
)

const (
	// QuietWait is how long a call waits for a node that is quiet.
	QuietWait = 4 * time.Second
	// RetryPause is the longest pause between two attempts to reach a node.
	RetryPause = 100 * time.Millisecond
	// A node that has answered within stillThere is taken to be there.
	stillThere = 250 * time.Millisecond

	maxNodes = 10_000
)

// A Node is a node's identity, and the address that it was last known to have.
type Node struct{ Region, Name, Address string }

// NodeOf returns the node that a route leads to.
func NodeOf(route *schedulerpb.RouteResponse) Node {
	return Node{Region: route.Region, Name: route.Node, Address: route.Address}
}

// A Pool has a Client for each node that has lately been called. It is safe for concurrent use.
type Pool struct {
	connect identity.Connector
	clients *lru.Cache[Node, *Client]
}

// NewPool returns a Pool.
func NewPool(connect identity.Connector) *Pool {
	// This fails only for a size below one.
	clients, _ := lru.NewWithEvict(maxNodes, func(_ Node, c *Client) {
		c.transport.CloseIdleConnections()
		c.pings.CloseIdleConnections()
	})
	return &Pool{connect: connect, clients: clients}
}

// Get returns a node's Client.
func (p *Pool) Get(node Node) *Client {
	if c, ok := p.clients.Get(node); ok {
		return c
	}
	// Addresses come from gossip. The certificate is what proves the node.
	peer := identity.ID{Role: identity.Node, Region: node.Region, Name: node.Name}
	c := &Client{
		node:      node,
		transport: graceful.Transport{Transport: p.connect(peer)},
		pings:     graceful.Transport{Transport: p.connect(peer)},
	}
	c.monitor = keepalive.New(c.ping)
	if other, raced, _ := p.clients.PeekOrAdd(node, c); raced {
		return other
	}
	return c
}

// Close closes the connections that are idle.
func (p *Pool) Close() { p.clients.Purge() }

// A Client calls one node. It is safe for concurrent use.
type Client struct {
	node Node
	// Pings have connections of their own, so that they never wait behind a burst of calls.
	transport, pings identity.Pool
	monitor          *keepalive.Monitor
	answered         atomic.Int64 // when it last did, in Unix nanoseconds
	// suspected is set from when it has gone silent during a call until it answers another.
	suspected atomic.Bool
}

// RoundTrip implements http.RoundTripper. It tells the node whose request it has, and notes
// in that request's log where it went.
func (c *Client) RoundTrip(r *http.Request) (*http.Response, error) {
	telemetry.Note(r.Context(), "region", c.node.Region)
	telemetry.Note(r.Context(), "node", c.node.Name)
	telemetry.Stamp(r)
	return c.transport.RoundTrip(r)
}

func (c *Client) ping(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+c.node.Address+nodepb.PingPath, nil)
	if err != nil {
		return err
	}
	resp, err := c.pings.RoundTrip(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// CheckAlive pings the node ahead of a call into a sandbox, if there is reason to doubt it. A call
// that is written to a dead connection cannot be repeated where a durable sandbox comes back,
// and one that is written to a stalled node has to wait for it.
func (c *Client) CheckAlive(ctx context.Context, durable bool) error {
	isQuiet := durable && time.Since(time.Unix(0, c.answered.Load())) > stillThere
	if !isQuiet && !c.suspected.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, regionclient.LongTimeouts.Silence)
	defer cancel()
	return c.monitor.Check(ctx)
}

// NoteAnswer records that the node has answered a call into a sandbox.
func (c *Client) NoteAnswer() {
	c.answered.Store(time.Now().UnixNano())
	c.suspected.Store(false)
}
