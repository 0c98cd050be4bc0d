package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/gateway/nodeclient"
	"skerry.dev/skerry/gateway/router"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	// tunnelIdle is shorter than most servers keep a connection, so that a request
	// seldom meets one that is closing.
	tunnelIdle = 4 * time.Second
	// answerTimeout is for a response's headers.
	answerTimeout       = 10 * time.Minute
	tlsHandshakeTimeout = 15 * time.Second
)

// newTunnels returns a transport whose connections are tunnels, to the port in a request's context.
func (p *Proxy) newTunnels() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return p.openTunnel(ctx, ctx.Value(portKey{}).(port))
		},
		MaxIdleConns: 10_000, MaxIdleConnsPerHost: 32, IdleConnTimeout: tunnelIdle, DisableCompression: true,
		ResponseHeaderTimeout: answerTimeout, ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: 256 << 10,
	}
}

// A tunnel is a connection to a port of a guest.
type tunnel struct {
	net.Conn
	node *nodeclient.Client
}

// An upgraded connection is read through its response, which may have buffered its first bytes.
type upgraded struct {
	net.Conn
	body io.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.body.Read(p) }

// NetConn returns the connection to the node.
func (u upgraded) NetConn() net.Conn { return u.Conn }

func (p *Proxy) openTunnel(ctx context.Context, to port) (net.Conn, error) {
	query := url.Values{"port": {strconv.Itoa(int(to.number))}}
	if !to.ingress.GetHideLocalhost() {
		query.Set("localhost", "")
	}
	opened, refusal := p.dial(ctx, to.id, guestpb.TunnelPath+"?"+query.Encode())
	if refusal != nil {
		return nil, refusal
	}
	if !slices.Contains(to.ingress.GetHttpsPorts(), uint32(to.number)) {
		return opened, nil
	}
	// The tunnel is what proves who answers.
	secured := tls.Client(opened.Conn, &tls.Config{InsecureSkipVerify: true, ServerName: "localhost"})
	ctx, cancel := context.WithTimeout(ctx, tlsHandshakeTimeout)
	defer cancel()
	if err := secured.HandshakeContext(ctx); err != nil {
		opened.Close()
		return nil, api.Errorf(http.StatusBadGateway, "port %d is in httpsPorts, and does not speak TLS: %.200v",
			to.number, err)
	}
	return &tunnel{secured, opened.node}, nil
}

// dial opens a tunnel to a route of a guest.
func (p *Proxy) dial(ctx context.Context, id, target string) (*tunnel, *api.Error) {
	ctx, cancel := context.WithTimeout(ctx, router.SlowTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, httpx.BadRequest("%v", err)
	}
	var opened *tunnel
	var closed *api.Error
	take := func(req *http.Request, resp *http.Response, node *nodeclient.Client, conn net.Conn) {
		if relay.IsTunnel(req, resp) {
			opened = &tunnel{upgraded{conn, resp.Body}, node}
		} else {
			closed = tunnelRefusal(resp)
		}
	}
	refusal := p.deliver(call{req: r, id: id, take: take})
	return opened, cmp.Or(refusal, closed)
}

// tunnelRefusal reads and closes the answer of a node, or of a guest.
func tunnelRefusal(resp *http.Response) *api.Error {
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return api.Errorf(http.StatusBadGateway,
			"the sandbox or its node is from an earlier release, which cannot make this connection; use a new sandbox")
	}
	refusal := &api.Error{Message: "the sandbox's daemon does not open its ports"}
	_ = json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(refusal)
	refusal.Code = resp.StatusCode
	if refusal.Code != http.StatusTooManyRequests && refusal.Code != http.StatusServiceUnavailable {
		refusal.Code = http.StatusBadGateway
	}
	return refusal
}
