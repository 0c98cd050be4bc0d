package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/url"
	"strconv"
	"sync/atomic"

	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/node/egress/sniff"
	"skerry.dev/skerry/proto/networkpb"
)

// This file is for the requests that the node makes for a sandbox which has no network of its own.

var (
	errNoNetwork = errors.New("the sandbox has no network at the moment; try again")
	errCut       = errors.New("the sandbox's network policy has changed, or the sandbox has stopped")

	// A machine cannot reach these either.
	onlyIPv4 = policy.Verdict{Operators: true, Rule: "only IPv4 leaves a sandbox"}
	onlyDNS  = policy.Verdict{Operators: true, Rule: "port 53 is for the node's own resolver"}

	protocols    = map[string]sniff.Protocol{"http": sniff.HTTP, "https": sniff.TLS}
	defaultPorts = map[string]string{"http": "80", "https": "443"}
)

// A target is the server that a URL names.
type target struct {
	protocol sniff.Protocol
	host     policy.Destination // a name or an address
	port     uint16
}

func parseTarget(u *url.URL) (target, error) {
	port, err := strconv.ParseUint(cmp.Or(u.Port(), defaultPorts[u.Scheme]), 10, 16)
	t := target{protocol: protocols[u.Scheme], port: uint16(port)}
	if t.protocol == "" || u.Opaque != "" || err != nil || port == 0 {
		return t, fmt.Errorf("%.200q is not an http or https URL with a valid port", u.Redacted())
	}
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil {
		t.host.Addr = addr.Unmap().WithZone("")
		return t, nil
	}
	name, isName := networkpb.HostName(u.Hostname())
	if !isName {
		return t, fmt.Errorf("%.80q is neither a domain nor an address", u.Hostname())
	}
	t.host = policy.Destination{Name: name, Resolved: true}
	return t, nil
}

// authority is the target as it was judged, in the form of a URL's.
func (t target) authority(scheme string) string {
	host := t.host.Name
	if host == "" {
		host = t.host.Addr.String()
	}
	if port := strconv.Itoa(int(t.port)); port != defaultPorts[scheme] {
		return net.JoinHostPort(host, port)
	}
	return host
}

// judge returns a route that goes by the target alone. It looks up no name.
func (cfg *config) judge(t target) *route {
	opening := sniff.Opening{Protocol: t.protocol, Name: t.host.Name}
	r := &route{
		config: cfg, opening: opening, destinations: []policy.Destination{t.host}, port: t.port,
		verdict: cfg.Check(t.host), underRule: cfg.hasRule(opening),
	}
	switch {
	case !r.verdict.Allowed:
	case t.host.Addr.Is6():
		r.verdict = onlyIPv4
	case t.port == dnsPort:
		r.verdict = onlyDNS
	}
	return r
}

// RoundTrip makes one request as if a guest had made it, and follows no redirect. The sandbox may
// read its errors, and those of the answer's body. A refusal is an error too.
func (s *SandboxProxy) RoundTrip(req *http.Request) (*http.Response, error) {
	t, err := parseTarget(req.URL)
	if err != nil {
		return nil, err
	}
	if !s.begin() {
		s.note(string(t.protocol), t.host, t.port, tooBusy, nil)
		return nil, explainError(t.host, tooBusy, nil)
	}
	ctx, p, end := s.enterWith(req.Context())
	resp, err := s.exchange(ctx, p, t, req)
	if err != nil {
		end()
		return nil, err
	}
	resp.Request = req // ours has the secrets
	resp.Body = &answerBody{ReadCloser: resp.Body, ctx: ctx, end: end}
	return resp, nil
}

// enterWith is enter, for a passage that lasts as long as the context that it returns.
func (s *SandboxProxy) enterWith(parent context.Context) (_ context.Context, _ *passage, end func()) {
	ctx, cancel := context.WithCancelCause(parent)
	p := s.enter(func() { cancel(errCut) })
	context.AfterFunc(ctx, func() { s.leave(p) })
	return ctx, p, func() { cancel(net.ErrClosed) }
}

// decideFor plans a route under the config in force, and makes it the passage's if it is open.
func (s *SandboxProxy) decideFor(ctx context.Context, p *passage, plan func(*config) *route) (*route, error) {
	for {
		cfg := s.await(ctx)
		if cfg == nil || ctx.Err() != nil {
			return nil, cmp.Or(context.Cause(ctx), errNoNetwork)
		}
		if r := plan(cfg); !r.open() || s.adopt(p, r) {
			return r, nil
		}
	}
}

// exchange notes the request in the log, with the address that it has gone to if there is one.
func (s *SandboxProxy) exchange(ctx context.Context, p *passage, t target, req *http.Request) (*http.Response, error) {
	r, err := s.decideFor(ctx, p, func(cfg *config) *route { return cfg.judge(t) })
	if err != nil {
		return nil, err
	}
	var taken atomic.Pointer[route]
	taken.Store(r)
	var resp *http.Response
	if r.open() {
		trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { taken.Store(routeOf(info.Conn)) }}
		resp, err = s.send(httptrace.WithClientTrace(ctx, trace), r, t, req)
	}
	r = taken.Load()
	if closed, ok := errors.AsType[closedRoute](err); ok {
		r = closed.route
		err = closed.problem
	}
	s.note(string(t.protocol), r.destinations[0], t.port, r.verdict, err)
	if resp == nil {
		return nil, explainError(t.host, r.verdict, err)
	}
	return resp, nil
}

func (s *SandboxProxy) send(ctx context.Context, r *route, t target, req *http.Request) (*http.Response, error) {
	out := req.Clone(context.WithValue(ctx, targetKey{}, t))
	out.URL = &url.URL{
		Scheme: req.URL.Scheme, Host: t.authority(req.URL.Scheme),
		Path: req.URL.Path, RawPath: req.URL.RawPath, RawQuery: req.URL.RawQuery, ForceQuery: req.URL.ForceQuery,
	}
	out.Host = "" // a server with several sites would hand our headers to another one
	out.Trailer = nil
	if r.underRule {
		if leaksHeaders(req.Method) {
			return nil, errLeakingMethod
		}
		added, err := r.config.rules.Headers(t.host.Name)
		if err != nil {
			return nil, err
		}
		maps.Copy(out.Header, added)
	}
	resp, err := r.config.pool.transportFor(s, r).RoundTrip(out)
	if err != nil {
		return nil, readable(ctx, err)
	}
	return resp, nil
}

// readable is harmless, for a request that may have been cut or refused.
func readable(ctx context.Context, err error) error {
	if closed, ok := errors.AsType[closedRoute](err); ok {
		return closed
	}
	if errors.Is(err, errCut) {
		return errCut
	}
	return cmp.Or(context.Cause(ctx), harmless(err))
}

func explainError(d policy.Destination, v policy.Verdict, problem error) error {
	_, text := explain(d, v, problem)
	return errors.New(text)
}

// An answerBody keeps its request's passage until it is closed.
type answerBody struct {
	io.ReadCloser
	ctx context.Context
	end func()
}

func (b *answerBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a cut connection
		err = readable(b.ctx, err)
	}
	return n, err
}

func (b *answerBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}
