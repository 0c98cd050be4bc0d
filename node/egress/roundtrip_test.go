package egress

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/proto/keyringpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/membership/lease"
)

// A requester is a sandbox with no address. Every name leads to 127.0.0.1, where its servers are.
type requester struct {
	*testing.T
	sandbox         *SandboxProxy
	creds           *identity.Credentials
	sealed          []byte
	plain, secure   *httptest.Server
	requests, conns atomic.Int32
	lookups         atomic.Int32
}

func newRequester(t *testing.T, change func(*requester, *Config)) *requester {
	issue := identitytest.NewIssuer(t)
	sealed, err := issue(identity.Gateway, "", "g").Keys.Seal(networkpb.SecretUse("acme", "key"), "sesame")
	if err != nil {
		t.Fatal(err)
	}
	r := &requester{T: t, creds: issue(identity.Scheduler, "sjc", "s"), sealed: sealed} // which can open it as it is
	r.plain, r.secure = httptest.NewUnstartedServer(r), httptest.NewUnstartedServer(r)
	r.secure.EnableHTTP2 = true
	r.secure.Config.ErrorLog = discardLog
	r.secure.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			r.conns.Add(1)
		}
	}
	r.plain.Start()
	r.secure.StartTLS()
	t.Cleanup(r.plain.Close)
	t.Cleanup(r.secure.Close)

	cfg := Config{
		Uplink: uplink.Config{Resolvers: []netip.AddrPort{r.startResolver()}},
		Allow:  []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}, Credentials: r.creds,
		Roots: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.secure.Certificate().Raw}),
	}
	if change != nil {
		change(r, &cfg)
	}
	p, err := newProxy(cfg, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	r.sandbox = p.ForRequests()
	t.Cleanup(func() {
		r.sandbox.Shut()
		for p.busy.Load() != 0 { // the test times out if anything is left
			time.Sleep(time.Millisecond)
		}
		p.uplink.Close()
	})
	r.apply(&networkpb.Egress{})
	return r
}

func (r *requester) startResolver() netip.AddrPort {
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { conn.Close() })
	resolver := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		r.lookups.Add(1)
		reply := new(dns.Msg).SetReply(query)
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(127, 0, 0, 1)}}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = resolver.ActivateAndServe() }()
	return conn.LocalAddr().(*net.UDPAddr).AddrPort()
}

func (r *requester) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.requests.Add(1)
	host, _, _ := net.SplitHostPort(req.Host)
	fmt.Fprintf(w, "served %s %s [%s]", host, req.RequestURI, req.Header.Get("Authorization"))
	if req.URL.Path == "/endless" {
		w.(http.Flusher).Flush()
		<-req.Context().Done()
	}
}

func (r *requester) apply(egress *networkpb.Egress) {
	workload := &networkpb.Workload{Audiences: map[string]string{"api": "audience"}}
	err := r.sandbox.Apply(inject.Subject{Tenant: "acme", SandboxID: "one"}, &networkpb.EgressConfig{
		Network: &networkpb.Network{Egress: egress, Workload: workload}, Secrets: map[string][]byte{"key": r.sealed},
		Ceiling: &networkpb.Lists{Deny: []string{"above.example.com"}},
	})
	if err != nil {
		r.Fatal(err)
	}
}

func (r *requester) request(ctx context.Context, server *httptest.Server, host, path string) *http.Request {
	address := strings.Replace(server.URL, "127.0.0.1", host, 1) + path
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		r.Fatal(err)
	}
	return req
}

// do returns the answer's body, or the error.
func (r *requester) do(req *http.Request) string {
	resp, err := r.sandbox.RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err.Error()
	}
	return string(body)
}

func (r *requester) want(server *httptest.Server, host, want string) {
	r.Helper()
	if got := r.do(r.request(r.Context(), server, host, "/")); !strings.Contains(got, want) {
		r.Errorf("%s: got %q, want %q", host, got, want)
	}
}

func lists(allow, deny string) *networkpb.Egress {
	return &networkpb.Egress{Lists: &networkpb.Lists{Allow: strings.Fields(allow), Deny: strings.Fields(deny)}}
}

func TestRequestsFollowThePolicy(t *testing.T) {
	r := newRequester(t, nil)
	r.want(r.plain, "127.0.0.1", "served")
	r.want(r.secure, "A.example.com.", "served a.example.com / []")
	r.want(r.secure, "a.example.com", "served")
	if r.conns.Load() != 1 {
		t.Errorf("two requests took %d connections", r.conns.Load())
	}
	r.want(r.secure, "uncertified.test", "certificate")

	served, asked := r.requests.Load(), r.lookups.Load()
	r.want(r.plain, "above.example.com", "the tenant's ceiling")
	r.want(r.plain, "0x7f.1", "neither a domain nor an address")
	r.apply(lists("b.example.com", ""))
	r.want(r.secure, "a.example.com", "refused this sandbox's request to a.example.com. The rule: not in allowOut")
	r.want(r.plain, "127.0.0.1", "not in allowOut")
	r.apply(&networkpb.Egress{Offline: true})
	r.want(r.secure, "b.example.com", "allow_internet_access")
	if r.lookups.Load() != asked {
		t.Error("a name that is refused was looked up")
	}
	r.apply(lists("", "127.0.0.0/8"))
	r.want(r.secure, "a.example.com", "denyOut 127.0.0.0/8")
	r.apply(lists("", ""))
	r.sandbox.proxy.guard.Allow = nil
	r.want(r.plain, "127.0.0.1", "the loopback range")
	r.want(r.plain, "a.example.com", "the loopback range")
	if r.requests.Load() != served {
		t.Error("a request that is refused has reached the server")
	}

	contacts := r.sandbox.Journal.Log().Contacts
	c := contacts[1]
	if got := fmt.Sprintln(c.Protocol, c.Name, c.Address, c.Allowed, c.Count, c.CoveredBy); got !=
		"tls a.example.com 127.0.0.1 true 2 a.example.com\n" || contacts[len(contacts)-1].Allowed {
		t.Errorf("the log has %v", contacts)
	}
}

// These are judged, and never sent.
func TestRequestsReachNoMoreThanAMachineCould(t *testing.T) {
	cfg, _ := newRequester(t, nil).sandbox.current()
	for address, want := range map[string]string{"http://[2001:db8::1]/": "IPv4", "http://example.com:53/": "port 53"} {
		u, _ := url.Parse(address)
		target, err := parseTarget(u)
		if verdict := cfg.judge(target).verdict; err != nil || verdict.Allowed || !strings.Contains(verdict.Rule, want) {
			t.Errorf("%s: %v, %v", address, verdict, err)
		}
	}
}

func TestRequestsGetTheirRulesHeaders(t *testing.T) {
	r := newRequester(t, nil)
	r.creds.SetMinter(func(_ context.Context, _ string, claims *keyringpb.Claims) (string, error) {
		return "token of " + claims.SandboxId, nil
	})
	rule := func(host, template string) *networkpb.Rule {
		header := &networkpb.Header{Name: "authorization", Value: &networkpb.Header_Template{Template: template}}
		return &networkpb.Rule{Host: host, Headers: []*networkpb.Header{header}}
	}
	r.apply(&networkpb.Egress{Rules: []*networkpb.Rule{
		rule("a.example.com", "${e2b.secrets.key}"), rule("b.example.com", "${e2b.identity.tokens.api}"),
		rule("c.example.com", "${e2b.secrets.gone}"),
	}})
	r.want(r.secure, "b.example.com", "[token of one]")
	r.want(r.secure, "c.example.com", `secret "gone" has been deleted`)
	r.want(r.secure, "d.example.com", "[]")
	r.want(r.plain, "a.example.com", "[]")

	req := r.request(t.Context(), r.secure, "a.example.com", "/")
	req.Host = "d.example.com"
	req.Header.Set("Authorization", "own")
	if got := r.do(req); got != "served a.example.com / [sesame]" || req.Header.Get("Authorization") != "own" {
		t.Errorf("got %q, and the request has %v", got, req.Header)
	}
	req.Method = http.MethodTrace
	if got := r.do(req); !strings.Contains(got, "this method is not sent") {
		t.Errorf("TRACE gave %q", got)
	}
}

func TestAChangeCutsOnlyTheRequestsThatItForbids(t *testing.T) {
	r := newRequester(t, nil)
	start := func(server *httptest.Server, host string) <-chan error {
		resp, err := r.sandbox.RoundTrip(r.request(t.Context(), server, host, "/endless")) //nolint:bodyclose // below
		if err != nil {
			t.Fatal(err)
		}
		ended := make(chan error, 1)
		go func() {
			defer resp.Body.Close()
			_, err := io.ReadAll(resp.Body)
			ended <- err
		}()
		return ended
	}
	wantCut := func(ended <-chan error) {
		t.Helper()
		if err := <-ended; !strings.Contains(fmt.Sprint(err), "policy has changed") {
			t.Errorf("it ended with %v", err)
		}
	}
	byName, byAddress, kept := start(r.plain, "a.example.com"), start(r.secure, "b.example.com"),
		start(r.secure, "c.example.com")
	r.apply(lists("", "a.example.com"))
	wantCut(byName)
	r.apply(lists("c.example.com", "127.0.0.1 *.example.org"))
	wantCut(byAddress)
	r.want(r.secure, "c.example.com", "served")
	if len(kept) > 0 {
		t.Fatalf("a request that is still allowed ended with %v", <-kept)
	}
	r.sandbox.Shut()
	wantCut(kept)
}

func TestRequestsWaitForTheLease(t *testing.T) {
	r := newRequester(t, nil)
	var now atomic.Int64
	l := &lease.Lease{Clock: func() lease.Time { return lease.Time(now.Load()) }}
	l.Extend(1)
	r.sandbox.Bind(l)
	r.want(r.secure, "a.example.com", "served")

	now.Store(1)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	got := r.do(r.request(ctx, r.secure, "a.example.com", "/"))
	if r.requests.Load() != 1 {
		t.Errorf("with no lease: %q", got)
	}
	go l.Extend(2)
	r.want(r.secure, "a.example.com", "served")
}

func TestPlainRequestsAreLeftToAProxyThatResolves(t *testing.T) {
	r := newRequester(t, func(r *requester, cfg *Config) {
		cfg.Uplink.Proxy, _ = uplink.ParseProxy(r.plain.URL)
		cfg.Uplink.ProxyResolves = true
	})
	r.apply(lists("a.example.com", ""))
	r.want(r.plain, "a.example.com", "served a.example.com http://a.example.com:")
	r.want(r.plain, "b.example.com", "not in allowOut")
	if r.lookups.Load() != 0 {
		t.Error("the node has looked a name up")
	}
}
