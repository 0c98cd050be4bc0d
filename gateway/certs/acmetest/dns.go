package acmetest

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
)

const (
	zone    = "test."
	keyName = "gateways."
)

// A NameServer has the zone "test", in which every name has the address 127.0.0.1. It takes
// signed updates of TXT records.
type NameServer struct {
	// Address is for TCP and UDP.
	Address string
	// KeyFile has the TSIG key, as tsig-keygen writes it.
	KeyFile string

	mu      sync.Mutex
	texts   map[string][]string
	aliases map[string]string
}

// StartNameServer runs one until the test ends. An empty address stands for a free port.
func StartNameServer(t testing.TB, address string) *NameServer {
	tcp, udp := listenTwice(t, cmp.Or(address, "127.0.0.1:0"))
	n := &NameServer{
		Address: tcp.Addr().String(),
		KeyFile: filepath.Join(t.TempDir(), "tsig.key"),
		texts:   map[string][]string{},
		aliases: map[string]string{},
	}
	secret := base64.StdEncoding.EncodeToString([]byte(rand.Text()))
	key := fmt.Appendf(nil, "key \"gateways\" {\n\talgorithm hmac-sha256;\n\tsecret %q;\n};\n", secret)
	check(t, os.WriteFile(n.KeyFile, key, 0o600))
	for _, server := range []*dns.Server{{Listener: tcp}, {PacketConn: udp}} {
		started := make(chan struct{})
		server.Handler = n
		server.TsigSecret = map[string]string{keyName: secret}
		server.NotifyStartedFunc = func() { close(started) }
		server.MsgAcceptFunc = func(dns.Header) dns.MsgAcceptAction { return dns.MsgAccept } // also updates
		go func() { _ = server.ActivateAndServe() }()
		<-started
		t.Cleanup(func() { _ = server.Shutdown() })
	}
	return n
}

func listenTwice(t testing.TB, address string) (net.Listener, net.PacketConn) {
	for attempt := 0; ; attempt++ {
		tcp, err := net.Listen("tcp", address)
		check(t, err)
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		if err == nil {
			return tcp, udp
		}
		tcp.Close()
		if attempt == 10 {
			t.Fatal(err)
		}
	}
}

// Alias makes a name stand for another. Both end in a dot.
func (n *NameServer) Alias(name, target string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.aliases[name] = target
}

// Texts returns the values of a name that ends in a dot.
func (n *NameServer) Texts(name string) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.texts[name])
}

// ServeDNS implements dns.Handler.
func (n *NameServer) ServeDNS(w dns.ResponseWriter, r *dns.Msg) {
	n.mu.Lock()
	defer n.mu.Unlock()
	reply := new(dns.Msg).SetReply(r)
	reply.Authoritative = true
	switch {
	case len(r.Question) != 1 || !dns.IsSubDomain(zone, r.Question[0].Name):
		reply.Rcode = dns.RcodeRefused
	case r.Opcode != dns.OpcodeUpdate:
		reply.Answer = n.answer(strings.ToLower(r.Question[0].Name), r.Question[0].Qtype)
	case r.IsTsig() == nil || w.TsigStatus() != nil || r.Question[0].Name != zone:
		reply.Rcode = dns.RcodeNotAuth
	default:
		n.update(r.Ns)
		reply.SetTsig(keyName, dns.HmacSHA256, 300, time.Now().Unix())
	}
	_ = w.WriteMsg(reply)
}

func (n *NameServer) answer(name string, kind uint16) (records []dns.RR) {
	header := dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET}
	switch target := n.aliases[name]; {
	case target != "":
		header.Rrtype = dns.TypeCNAME
		return append([]dns.RR{&dns.CNAME{Hdr: header, Target: target}}, n.answer(target, kind)...)
	case kind == dns.TypeSOA && name == zone:
		return []dns.RR{&dns.SOA{Hdr: header, Ns: "ns." + zone, Mbox: "nobody." + zone}}
	case kind == dns.TypeA:
		return []dns.RR{&dns.A{Hdr: header, A: net.IPv4(127, 0, 0, 1)}}
	case kind == dns.TypeTXT:
		for _, text := range n.texts[name] {
			records = append(records, &dns.TXT{Hdr: header, Txt: []string{text}})
		}
	}
	return records
}

func (n *NameServer) update(records []dns.RR) {
	for _, record := range records {
		txt, _ := record.(*dns.TXT)
		switch name := record.Header().Name; {
		case record.Header().Class == dns.ClassANY:
			delete(n.texts, name)
		case txt != nil && txt.Hdr.Class == dns.ClassNONE:
			n.texts[name] = slices.DeleteFunc(n.texts[name], func(text string) bool { return text == txt.Txt[0] })
		case txt != nil:
			n.texts[name] = append(n.texts[name], txt.Txt[0])
		}
	}
}
