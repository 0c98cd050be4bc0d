package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/transport/relay"
)

// A request to a sandbox's own port goes through a tunnel to that port, so neither a
// node nor a guest's daemon reads it, and no answer can pass for theirs.

const (
	portVariable = "${PORT}"
	// tunnelIdle is shorter than most servers keep a connection, so that a request
	// seldom meets one that is closing.
	tunnelIdle = 4 * time.Second
	// answerTimeout is for a response's headers.
	answerTimeout       = 10 * time.Minute
	tlsHandshakeTimeout = 15 * time.Second
)

// A port is where a tunnel leads.
type port struct {
	id      string
	number  uint16
	ingress *networkpb.Ingress
}

type portKey struct{}

func (g *gateway) newTunnels() *http.Transport {
	return &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return g.openTunnel(ctx, ctx.Value(portKey{}).(port))
		},
		MaxIdleConns: 10_000, MaxIdleConnsPerHost: 32, IdleConnTimeout: tunnelIdle, DisableCompression: true,
		ResponseHeaderTimeout: answerTimeout, ExpectContinueTimeout: time.Second, MaxResponseHeaderBytes: 256 << 10,
	}
}

// admitToPort decides whether a request may reach a port, before it can wake a sandbox.
func (g *gateway) admitToPort(r *http.Request, t target) (port, *api.Error) {
	number, err := strconv.ParseUint(t.port, 10, 16)
	if err != nil || number == 0 {
		return port{}, badRequest("a sandbox's port is from 1 to 65535, not %.20q", t.port)
	}
	if refusal := g.checkID(t.id); refusal != nil {
		return port{}, refusal
	}
	route, refusal := g.findRoute(r.Context(), t.id)
	if route.GetIngress().GetPrivate() && !g.isToken(r.Header.Get(api.HeaderTrafficToken), trafficToken, t.id) {
		refusal = api.Errorf(http.StatusForbidden, "this sandbox's ports are not public: send its trafficAccessToken in the %s header", api.HeaderTrafficToken)
	}
	return port{t.id, uint16(number), route.GetIngress()}, refusal
}

func (g *gateway) servePort(w http.ResponseWriter, r *http.Request, t target) {
	to, refusal := g.admitToPort(r, t)
	if refusal != nil {
		g.forOwnerOnly(r, t.id, refusal).Write(w)
		return
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), portKey{}, to))
	defer cancel(nil)
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	(&httputil.ReverseProxy{
		Transport: g.tunnels, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), // a guest could fill our log
		Rewrite: func(p *httputil.ProxyRequest) { g.rewriteForPort(p, to) },
		ModifyResponse: func(resp *http.Response) error {
			if _, ok := resp.Header["Content-Type"]; !ok {
				w.Header()["Content-Type"] = nil // or net/http guesses one
			}
			if !sandboxHost.MatchString(strings.ToLower(r.Host)) { // this is the API's own origin
				resp.Header.Del("Set-Cookie")
				resp.Header.Set("Cache-Control", "no-store")
				distrust(w)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refusal, ok := errors.AsType[*api.Error](err)
			if !ok {
				refusal = api.Errorf(http.StatusBadGateway, "port %d of the sandbox gave no answer in HTTP: %.200v", to.number, cmp.Or(context.Cause(ctx), err))
			}
			g.forOwnerOnly(r, t.id, refusal).Write(w)
		},
	}).ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if t, ok := got.Conn.(*tunnel); ok { // a node that goes silent ends the request
			watchTunnel(ctx, t, cancel)
		}
	}})))
}

func (g *gateway) rewriteForPort(p *httputil.ProxyRequest, to port) {
	number := strconv.Itoa(int(to.number))
	// The host only keeps one port's tunnels from another's.
	p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "http", net.JoinHostPort(to.id, number), p.In.URL.RawQuery
	if mask := to.ingress.GetMaskHost(); mask != "" {
		p.Out.Host = strings.ReplaceAll(mask, portVariable, number)
	}
	p.SetXForwarded()
	header := p.Out.Header
	header.Set("X-Forwarded-For", g.locator.clientIP(p.In))
	if strings.HasPrefix(g.cfg.PublicURL, "https:") {
		header.Set("X-Forwarded-Proto", "https")
	}
	for _, ours := range []string{api.HeaderTrafficToken, api.HeaderSandboxID, api.HeaderSandboxPort} {
		header.Del(ours)
	}
	// A server in the sandbox may have its own use for these two, so only our values are held back.
	if key := header.Get(api.HeaderAPIKey); g.directory.Current().Keys[directorypb.HashKey(key)] != nil || g.cfg.Credentials.IsAdminKey(key) {
		header.Del(api.HeaderAPIKey)
	}
	if g.isToken(header.Get(api.HeaderAccessToken), accessToken, to.id) {
		header.Del(api.HeaderAccessToken)
	}
}

// A tunnel is a connection to a port of a guest.
type tunnel struct {
	net.Conn
	node *nodeClient
}

// An upgraded connection is read through its response, which may hold its first bytes.
type upgraded struct {
	net.Conn
	body io.Reader
}

func (u upgraded) Read(p []byte) (int, error) { return u.body.Read(p) }

func (g *gateway) openTunnel(ctx context.Context, to port) (net.Conn, error) {
	query := url.Values{"port": {strconv.Itoa(int(to.number))}}
	if !to.ingress.GetHideLocalhost() {
		query.Set("localhost", "")
	}
	ctx, cancel := context.WithTimeout(ctx, slowTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, guestpb.TunnelPath+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	var opened *tunnel
	var closed *api.Error
	refusal := g.deliver(call{r, to.id, func(req *http.Request, resp *http.Response, node *nodeClient, conn net.Conn) {
		if relay.IsTunnel(req, resp) {
			opened = &tunnel{upgraded{conn, resp.Body}, node}
		} else {
			closed = tunnelRefusal(resp)
		}
	}})
	if opened == nil {
		return nil, cmp.Or(refusal, closed)
	}
	if !slices.Contains(to.ingress.GetHttpsPorts(), uint32(to.number)) {
		return opened, nil
	}
	// The tunnel is what proves who answers.
	secured := tls.Client(opened.Conn, &tls.Config{InsecureSkipVerify: true, ServerName: "localhost"})
	ctx, cancel = context.WithTimeout(ctx, tlsHandshakeTimeout)
	defer cancel()
	if err := secured.HandshakeContext(ctx); err != nil {
		opened.Close()
		return nil, api.Errorf(http.StatusBadGateway, "port %d is in httpsPorts, and does not speak TLS: %.200v", to.number, err)
	}
	return &tunnel{secured, opened.node}, nil
}

// tunnelRefusal reads and closes the answer of a node, or of a guest.
func tunnelRefusal(resp *http.Response) *api.Error {
	defer resp.Body.Close()
	refusal := &api.Error{Message: "the sandbox's daemon does not open its ports"}
	_ = json.NewDecoder(io.LimitReader(resp.Body, 64<<10)).Decode(refusal)
	refusal.Code = resp.StatusCode
	if refusal.Code != http.StatusTooManyRequests && refusal.Code != http.StatusServiceUnavailable {
		refusal.Code = http.StatusBadGateway
	}
	return refusal
}
