package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/http/httputil"
	"strconv"
	"strings"

	"skerry.dev/skerry/gateway/hostnames"
	"skerry.dev/skerry/gateway/httpx"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
)

// A request to a sandbox's own port goes through a tunnel to that port, so neither a
// node nor a guest's daemon reads it, and no answer can pass for theirs.

// A port is where a tunnel leads.
type port struct {
	id      string
	number  uint16
	ingress *networkpb.Ingress
}

type portKey struct{}

// admitToPort decides whether a request may reach a port, before it can wake a sandbox.
func (p *Proxy) admitToPort(r *http.Request, t hostnames.Target) (port, *api.Error) {
	number, err := strconv.ParseUint(t.Port, 10, 16)
	if err != nil || number == 0 {
		return port{}, httpx.BadRequest("a sandbox's port is from 1 to 65535, not %.20q", t.Port)
	}
	if refusal := p.checkID(t.ID); refusal != nil {
		return port{}, refusal
	}
	route, refusal := p.cfg.Router.FindRoute(r.Context(), t.ID)
	if refusal != nil {
		return port{}, refusal
	}
	if route.Ingress.GetPrivate() && !p.cfg.Tokens.IsTraffic(r.Header.Get(api.HeaderTrafficToken), t.ID) {
		return port{}, api.Errorf(http.StatusForbidden,
			"this sandbox's ports are not public: send its trafficAccessToken in the %s header", api.HeaderTrafficToken)
	}
	return port{id: t.ID, number: uint16(number), ingress: route.Ingress}, nil
}

func (p *Proxy) servePort(w http.ResponseWriter, r *http.Request, t hostnames.Target) {
	to, refusal := p.admitToPort(r, t)
	if refusal != nil {
		p.forOwnerOnly(r, t.ID, refusal).Write(w)
		return
	}
	ctx, cancel := context.WithCancelCause(context.WithValue(r.Context(), portKey{}, to))
	defer cancel(nil)
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	reverse := &httputil.ReverseProxy{
		Transport:     p.tunnels,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // a guest could fill our log
		Rewrite:       func(req *httputil.ProxyRequest) { p.rewriteForPort(req, to) },
		ModifyResponse: func(resp *http.Response) error {
			confineResponse(w, r, resp)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			refusal, ok := errors.AsType[*api.Error](err)
			if !ok {
				refusal = api.Errorf(http.StatusBadGateway, "port %d of the sandbox gave no answer in HTTP: %.200v",
					to.number, cmp.Or(context.Cause(ctx), err))
			}
			p.forOwnerOnly(r, t.ID, refusal).Write(w)
		},
	}
	// A node that goes silent ends the request.
	trace := &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if used, ok := got.Conn.(*tunnel); ok {
			used.node.WatchTunnel(ctx, used.Conn, cancel)
		}
	}}
	reverse.ServeHTTP(w, r.WithContext(httptrace.WithClientTrace(ctx, trace)))
}

// confineResponse keeps a guest's answer from passing for more than it is.
func confineResponse(w http.ResponseWriter, r *http.Request, resp *http.Response) {
	if _, ok := resp.Header["Content-Type"]; !ok {
		w.Header()["Content-Type"] = nil // or net/http guesses one
	}
	if !hostnames.NamesSandbox(r.Host) { // this is the API's own origin
		resp.Header.Del("Set-Cookie")
		resp.Header.Set("Cache-Control", "no-store")
		httpx.Distrust(w)
	}
}

func (p *Proxy) rewriteForPort(req *httputil.ProxyRequest, to port) {
	number := strconv.Itoa(int(to.number))
	req.Out.URL.Scheme = "http"
	req.Out.URL.Host = net.JoinHostPort(to.id, number) // it only keeps one port's tunnels from another's
	req.Out.URL.RawQuery = req.In.URL.RawQuery
	if mask := to.ingress.GetMaskHost(); mask != "" {
		req.Out.Host = strings.ReplaceAll(mask, hostnames.PortVariable, number)
	}
	req.SetXForwarded()
	header := req.Out.Header
	header.Set("X-Forwarded-For", p.cfg.ClientIP(req.In))
	if p.cfg.PublicTLS {
		header.Set("X-Forwarded-Proto", "https")
	}
	for _, ours := range []string{api.HeaderTrafficToken, api.HeaderSandboxID, api.HeaderSandboxPort} {
		header.Del(ours)
	}
	// A server in the sandbox may have its own use for these two, so only our values are removed.
	if p.cfg.IsKey(header.Get(api.HeaderAPIKey)) {
		header.Del(api.HeaderAPIKey)
	}
	if p.cfg.Tokens.IsAccess(header.Get(api.HeaderAccessToken), to.id) {
		header.Del(api.HeaderAccessToken)
	}
}
