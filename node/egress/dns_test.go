package egress

import (
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/proto/networkpb"
)

// newResolvingProxy allows *.allowed.test. Its resolver, on loopback, gives every name
// a private address and a metadata address, and all but inside.allowed.test another.
func newResolvingProxy(t testing.TB) (o *SandboxProxy, takeAsked func() []string) {
	conn, err := net.ListenPacket("udp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	var mu sync.Mutex
	var asked []string
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		name, reply := query.Question[0].Name, new(dns.Msg).SetReply(query)
		mu.Lock()
		asked = append(asked, name)
		mu.Unlock()
		for _, addr := range []string{"10.0.0.1", "169.254.169.254", "203.0.113.9"} {
			if addr != "203.0.113.9" || name != "inside.allowed.test." {
				header := dns.RR_Header{Name: name, Rrtype: dns.TypeA, Class: dns.ClassINET}
				reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: net.ParseIP(addr)})
			}
		}
		reply.Compress = true
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()

	resolver := conn.LocalAddr().(*net.UDPAddr).AddrPort()
	p, err := newProxy(Config{Uplink: uplink.Config{Resolvers: []netip.AddrPort{resolver}}}, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.uplink.Close)
	o = p.ForSandbox(netip.Addr{})
	o.lookups.SetLimit(rate.Inf)
	lists := &networkpb.Lists{Allow: []string{"*.allowed.test"}}
	spec := &networkpb.EgressConfig{Network: &networkpb.Network{Egress: &networkpb.Egress{Lists: lists}}}
	if err := o.Apply(inject.Subject{}, spec); err != nil {
		t.Fatal(err)
	}
	return o, func() (taken []string) {
		mu.Lock()
		defer mu.Unlock()
		taken, asked = asked, nil
		return taken
	}
}

func query(name string) []byte {
	packet, _ := new(dns.Msg).SetQuestion(name, dns.TypeA).SetEdns0(1232, false).Pack()
	return packet
}

func TestAnswersLeaveOutClosedAddresses(t *testing.T) {
	o, _ := newResolvingProxy(t)
	for name, want := range map[string]string{
		"a.allowed.test.":      "ANSWER: 1,",
		"inside.allowed.test.": "link-local",
		"other.test.":          "not in allowOut",
		`other\.allowed.test.`: "NXDOMAIN",
	} {
		answer := new(dns.Msg)
		err := answer.Unpack(o.answer(t.Context(), query(name), false))
		if err != nil || !strings.Contains(answer.String(), want) {
			t.Errorf("%s: %v, %v; want %q", name, answer, err, want)
		}
	}
}

func FuzzAnswer(f *testing.F) {
	for _, name := range []string{
		"a.allowed.test.", "A.ALLOWED.test.", "other.test.", `other\.allowed.test.`, `\000.allowed.test.`, ".",
	} {
		f.Add(query(name))
	}
	o, takeAsked := newResolvingProxy(f)
	f.Fuzz(func(t *testing.T, packet []byte) {
		packed, answer := o.answer(t.Context(), packet, false), new(dns.Msg)
		if packed != nil && (len(packed) > maxQueryBytes || answer.Unpack(packed) != nil) {
			t.Errorf("the answer is %q", packed)
		}
		for _, record := range answer.Answer {
			if a, ok := record.(*dns.A); ok && a.A.String() != "203.0.113.9" {
				t.Errorf("the guest was told of %s", a.A)
			}
		}
		for _, name := range takeAsked() {
			if !strings.HasSuffix(name, ".allowed.test.") || name != strings.ToLower(name) || strings.Contains(name, `\`) {
				t.Errorf("the resolver was asked for %q", name)
			}
		}
	})
}
