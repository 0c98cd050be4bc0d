package egress

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/proto/networkpb"
)

// Judge connects to nothing. Only its lookups leave, for a resolver on loopback.
func TestWhatATenantMayNotName(t *testing.T) {
	o, _ := newResolvingProxy(t)
	spec := &networkpb.EgressConfig{Ceiling: &networkpb.Lists{Deny: []string{"denied.test", "2001:db8::/32"}}}
	for host, want := range map[string]string{
		"127.0.0.1":           "loopback",
		"::1":                 "loopback",
		"::ffff:10.1.2.3":     "private",
		"fe80::1%eth0":        "link-local",
		"0.0.0.0":             "reserved",
		"inside.allowed.test": "link-local",
		"denied.test":         "the tenant's ceiling",
		"DENIED.test.":        "the tenant's ceiling",
		"2001:db8::1%eth0":    "ceiling",
	} {
		err := o.proxy.Judge(t.Context(), spec, host)
		if !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v; want %q", host, err, want)
		}
	}
	for _, host := range []string{"2130706433", "0x7f.1", "127.1", ""} {
		if err := o.proxy.Judge(t.Context(), spec, host); !strings.Contains(fmt.Sprint(err), "neither a domain nor") {
			t.Errorf("%s: %v", host, err)
		}
	}
}

func TestEachConnectionGoesToTheAddressThatWasJudged(t *testing.T) {
	// The server is on loopback, and so is the address that the name leads to later. Only the first is open.
	var requests, lookups atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer server.Close()
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	resolver := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		header := dns.RR_Header{Name: query.Question[0].Name, Rrtype: dns.TypeA, Class: dns.ClassINET}
		reply.Answer = []dns.RR{&dns.A{Hdr: header, A: net.IPv4(127, 0, 0, byte(lookups.Add(1)))}}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = resolver.ActivateAndServe() }()
	p, err := newProxy(Config{
		Uplink: uplink.Config{Resolvers: []netip.AddrPort{conn.LocalAddr().(*net.UDPAddr).AddrPort()}},
		Allow:  []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
	}, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	defer p.uplink.Close()
	transport, err := p.Transport(nil)
	if err != nil {
		t.Fatal(err)
	}
	transport.DisableKeepAlives = true

	get := func() error {
		resp, err := (&http.Client{Transport: transport}).Get(strings.Replace(server.URL, "127.0.0.1", "rebinding.test", 1))
		if err == nil {
			resp.Body.Close()
		}
		return err
	}
	if first, second := get(), get(); first != nil || !errors.Is(second, ErrRefused) || requests.Load() != 1 {
		t.Errorf("%v, and then %v, with %d requests", first, second, requests.Load())
	}
}
