package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"skerry.dev/skerry/node/egress/policy"
	"skerry.dev/skerry/node/egress/sniff"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/proto/guestpb"
)

// How long the guest has to speak first. After that, it may be waiting for the server.
const (
	briefWait = 50 * time.Millisecond
	webWait   = time.Second
	// A connection that would be refused has longer, since a name may change that. If
	// none can, it may still be told why.
	namedWait   = 5 * time.Second
	explainWait = 500 * time.Millisecond
)

var errRefused = errors.New("refused")

// A flow is one TCP connection of a guest's.
type flow struct {
	*SandboxProxy
	*passage
	guest  *net.TCPConn
	stream *sniff.Stream
	to     netip.AddrPort
	ctx    context.Context
}

// accept takes a connection that the guest has made to an address.
func (s *SandboxProxy) accept(conn *net.TCPConn, to netip.AddrPort) {
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	f := &flow{SandboxProxy: s, guest: conn, stream: sniff.New(conn), to: to}
	if !s.begin() {
		s.note(string(sniff.Opaque), policy.Destination{Addr: f.to.Addr()}, to.Port(), tooBusy, nil)
		reset(conn)
		return
	}
	if s.busy.Load() <= wideBusy {
		network.Widen(conn)
	}
	// Whatever goes wrong, our own death too, must not look like the server's last word.
	_ = conn.SetLinger(0)
	ctx, cancel := context.WithCancel(s.proxy.ctx)
	f.ctx = ctx
	f.passage = s.enter(func() {
		conn.Close() // with a reset, unless finish has been called
		cancel()
	})
	s.proxy.working.Go(func() {
		f.run()
		f.cut()
		s.leave(f.passage)
	})
}

// finish lets what has been written reach the guest.
func (f *flow) finish() { _ = f.guest.SetLinger(-1) }

func (f *flow) run() {
	cfg := f.await(f.ctx)
	if cfg == nil {
		return
	}
	if f.to.Port() == dnsPort {
		f.serveDNS(f.ctx, f.guest)
		f.finish()
		return
	}
	if f.to == guestpb.TokensAddress {
		f.serveTokens(cfg)
		return
	}
	opened := make(chan sniff.Opening, 1)
	go func() { opened <- f.stream.Open() }()
	wait := func(d time.Duration) (opening sniff.Opening, ok bool) {
		select {
		case opening = <-opened:
			return opening, true
		case <-time.After(d):
			return opening, false
		}
	}

	first, more := briefWait, explainWait
	switch {
	case isWeb(f.to.Port()):
		first, more = webWait, namedWait
	case cfg.HasDomains():
		more = namedWait
	}
	opening, ok := wait(first)
	if !ok {
		r := f.decide(sniff.Opening{Protocol: sniff.Opaque, Silent: true})
		if r.open() {
			f.carryUnnamed(r, opened)
			return
		}
		opening, ok = wait(more)
		if !ok {
			f.refuse(r)
			return
		}
	}
	f.carry(f.decide(opening))
}

// decide plans a route, and makes it the flow's if it is open.
func (f *flow) decide(opening sniff.Opening) *route {
	for {
		cfg, _ := f.current()
		if cfg == nil || f.ctx.Err() != nil {
			return &route{opening: opening, destinations: []policy.Destination{{Addr: f.to.Addr()}}}
		}
		if r := f.plan(f.ctx, cfg, f.to, opening); !r.open() || f.adopt(f.passage, r) {
			return r
		}
	}
}

func (f *flow) carry(r *route) {
	switch {
	case !r.open():
		f.refuse(r)
	case r.underRule:
		f.serveUnderRule(r)
	case f.isForHTTPProxy(r):
		f.serveByHTTPProxy(r)
	default:
		if server := f.connect(r); server != nil {
			f.relay(r, server)
		}
	}
}

// connect returns nil once it has told the guest of a failure.
func (f *flow) connect(r *route) *server {
	conn, d, err := f.dial(f.ctx, r)
	if err != nil {
		f.fail(r, err)
		return nil
	}
	f.note(string(r.opening.Protocol), d, r.port, r.verdict, nil)
	return f.startServer(conn)
}

// carryUnnamed lets the server speak first. What the guest says then is judged
// before it is sent, and if it leads elsewhere, the flow starts again.
func (f *flow) carryUnnamed(unnamed *route, opened <-chan sniff.Opening) {
	server := f.connect(unnamed)
	if server == nil {
		return
	}
	opening := <-opened // nothing, if the flow ends
	if namesNoHost(opening, unnamed.port) {
		f.relay(unnamed, server)
		return
	}
	r := f.decide(opening)
	if !r.open() || r.underRule || f.isForHTTPProxy(r) || !r.leadsToSame(unnamed) {
		server.withdraw()
		f.carry(r)
		return
	}
	f.note(string(opening.Protocol), r.destinations[0], r.port, r.verdict, nil)
	f.relay(r, server)
}

// checkNext judges a further request on a plain HTTP connection.
func (f *flow) checkNext(name string) error {
	for {
		f.mu.Lock()
		cfg, old := f.config, f.route
		f.mu.Unlock()
		if cfg == nil {
			return errRefused
		}
		if name == old.opening.Name {
			return nil
		}
		r := *old
		r.config = cfg
		r.opening.Name = name
		r.destinations = nil
		for _, d := range old.destinations {
			d = f.claimed(name, d.Addr)
			r.destinations = append(r.destinations, d)
			r.verdict = cfg.Check(d)
			if !r.verdict.Allowed {
				f.note(string(sniff.HTTP), d, r.port, r.verdict, nil)
				return errRefused
			}
		}
		if f.adopt(f.passage, &r) {
			f.note(string(sniff.HTTP), r.destinations[0], r.port, r.verdict, nil)
			return nil
		}
	}
}

// fail is refuse, for a route that is allowed.
func (f *flow) fail(r *route, problem error) {
	failed := *r
	failed.problem = problem
	f.refuse(&failed)
}

// refuse tells the guest as much as its protocol can carry. The log has the rest.
func (f *flow) refuse(r *route) {
	if r.config == nil {
		return
	}
	d := r.destinations[0]
	f.note(string(r.opening.Protocol), d, r.port, r.verdict, r.problem)
	var answer []byte
	switch r.opening.Protocol {
	case sniff.TLS:
		const accessDenied, internalError = 49, 80
		answer = []byte{21, 3, 3, 0, 2, 2, accessDenied}
		if r.verdict.Allowed { // a fatal alert
			answer[6] = internalError
		}
	case sniff.HTTP:
		status, text := explain(d, r.verdict, r.problem)
		const form = "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n"
		answer = fmt.Appendf(nil, form, status, http.StatusText(status), len(text)+1, text)
	default:
		return
	}
	if _, err := f.guest.Write(answer); err == nil && f.guest.CloseWrite() == nil {
		f.drain()
	}
}

// explain is for the guest's HTTP client.
func explain(d policy.Destination, v policy.Verdict, problem error) (status int, text string) {
	host := d.Name
	if host == "" {
		host = d.Addr.String()
	}
	if !v.Allowed {
		return http.StatusForbidden, fmt.Sprintf("Skerry refused this sandbox's request to %s. The rule: %s", host, v.Rule)
	}
	return http.StatusBadGateway, fmt.Sprintf("Skerry could not pass this sandbox's request to %s: %v", host, problem)
}

func reset(conn net.Conn) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	conn.Close()
}
