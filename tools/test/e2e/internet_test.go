//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"skerry.dev/skerry/node/host/netns"
)

// The addresses of a test's internet. Every one of them is in its namespaces.
const (
	hostAddr     = "192.0.2.1" // the host's own, on its link to the others
	resolverAddr = "192.0.2.2"
	sharedAddr   = "198.51.100.10" // has several sites
	otherAddr    = "198.51.100.20"
	evilAddr     = "203.0.113.66"
	proxyAddr    = "203.0.113.80"
	privateAddr  = "10.99.0.5" // the operator's network
	listedAddr   = "10.99.1.5" // the part of it that the operator opens
)

// zone is what the resolver knows. A name has the address of its nearest parent here.
var zone = map[string]string{
	"allowed.test": sharedAddr, "neighbour.test": sharedAddr,
	"api.test": sharedAddr, "forged.test": sharedAddr, "mirror.test": sharedAddr,
	"other.test": otherAddr, "wild.test": otherAddr, "evil.test": evilAddr, "proxy.test": proxyAddr,
	"private.test": privateAddr, "listed.test": listedAddr, "host.test": hostAddr, "loopback.test": "127.0.0.1",
}

// Ports that every address of the internet serves, beside 80 and 443.
const (
	bannerPort = 2222 // speaks first, and then echoes
	tlsPort    = 8443
	udpPort    = 4000
)

// An internet is a namespace behind the tests' own, with a resolver and servers.
type internet struct {
	t      *testing.T
	ns     *netns.Namespace
	dir    string
	root   tls.Certificate
	routes *http.ServeMux

	mu   sync.Mutex
	seen []string
}

// oneInternet is held by the test that has one, since each takes the same addresses.
var oneInternet sync.Mutex

func newInternet(t *testing.T) *internet {
	if os.Getenv(isolatedVariable) == "" {
		t.Skip("network namespaces need root")
	}
	oneInternet.Lock()
	t.Cleanup(oneInternet.Unlock)
	n := &internet{t: t, dir: t.TempDir(), routes: http.NewServeMux()}
	n.connect()
	n.root = n.certificate("", nil)
	n.check(os.WriteFile(n.bundle(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: n.root.Leaf.Raw}), 0o600))
	n.serveDNS()
	n.serveHTTP()
	n.serveTCP(bannerPort, func(conn net.Conn) {
		fmt.Fprintln(conn, "hello from", conn.LocalAddr())
		_, _ = io.Copy(conn, conn)
	})
	n.addSites()
	return n
}

func (n *internet) check(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *internet) bundle() string { return filepath.Join(n.dir, "roots.pem") }

// flags point a deployment at the internet.
func (n *internet) flags(more ...string) []string {
	flags := []string{"--dns=" + resolverAddr + ":53", "--ca-bundle=" + n.bundle(), "--egress-allow=10.99.1.0/24"}
	return append(flags, more...)
}

func (n *internet) connect() {
	host, err := netns.Open("/proc/self/ns/net")
	n.check(err)
	defer host.Close()
	n.ns, err = netns.New()
	n.check(err)
	n.t.Cleanup(func() {
		n.check(netlink.LinkDel(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "uplink"}}))
		n.ns.Close()
	})
	n.check(netns.Join(
		netns.End{Namespace: n.ns, Name: "eth0", Addr: netip.MustParsePrefix(resolverAddr + "/24")},
		netns.End{Namespace: host, Name: "uplink", Addr: netip.MustParsePrefix(hostAddr + "/24")}, 1500))
	for _, addr := range []string{sharedAddr, otherAddr, evilAddr, proxyAddr, privateAddr, listedAddr} {
		n.check(n.ns.Do(func() error { return netns.Configure("eth0", netip.MustParsePrefix(addr+"/32")) }))
		n.check(netlink.RouteAdd(&netlink.Route{Dst: netlink.NewIPNet(net.ParseIP(addr)), Gw: net.ParseIP(resolverAddr)}))
	}
}

func (n *internet) record(format string, args ...any) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.seen = append(n.seen, fmt.Sprintf(format, args...))
}

// take returns what has arrived since it was last called, one event on a line.
func (n *internet) take() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	seen := slices.Compact(slices.Sorted(slices.Values(n.seen)))
	n.seen = nil
	return strings.Join(seen, "\n")
}

// certificate returns a root if there is no issuer.
func (n *internet) certificate(name string, issuer *tls.Certificate) tls.Certificate {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test " + name}, DNSNames: []string{name}, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	if name == "" {
		template.IsCA = true
		template.KeyUsage = x509.KeyUsageCertSign
		template.DNSNames = nil
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		n.t.Error(err)
	}
	leaf, _ := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func (n *internet) tlsConfig() *tls.Config {
	return &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		switch name := hello.ServerName; name {
		case "":
			return new(n.certificate("nameless.test", &n.root)), nil
		case "forged.test":
			return new(n.certificate(name, nil)), nil
		default:
			return new(n.certificate(name, &n.root)), nil
		}
	}}
}

// A recorder notes each connection that its listener takes.
type recorder struct {
	net.Listener
	n *internet
}

func (r recorder) Accept() (net.Conn, error) {
	conn, err := r.Listener.Accept()
	if err == nil {
		r.n.record("tcp %s", conn.LocalAddr())
	}
	return conn, err
}

func (n *internet) listen(port int) (listener net.Listener) {
	n.check(n.ns.Do(func() (err error) {
		listener, err = net.Listen("tcp4", fmt.Sprint(":", port))
		return err
	}))
	n.t.Cleanup(func() { listener.Close() })
	return recorder{listener, n}
}

func (n *internet) listenUDP(port int) (conn net.PacketConn) {
	n.check(n.ns.Do(func() (err error) {
		conn, err = net.ListenPacket("udp4", fmt.Sprint(":", port))
		return err
	}))
	n.t.Cleanup(func() { conn.Close() })
	return conn
}

func (n *internet) serveTCP(port int, serve func(net.Conn)) {
	go func(listener net.Listener) {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}(n.listen(port))
}

func (n *internet) serveHTTP() {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme := "http"
		if r.TLS != nil {
			scheme = "https"
		}
		n.record("%s %s%s %s", scheme, r.Host, r.URL.Path, r.Header.Get("Authorization"))
		n.routes.ServeHTTP(w, r)
	})
	server := &http.Server{TLSConfig: n.tlsConfig(), ErrorLog: log.New(io.Discard, "", 0), Handler: handler}
	n.t.Cleanup(func() { server.Close() })
	for _, port := range []int{443, tlsPort} {
		go func(l net.Listener) { _ = server.ServeTLS(l, "", "") }(n.listen(port))
	}
	go func(l net.Listener) { _ = server.Serve(l) }(n.listen(80))
}

func addressOf(name string) net.IP {
	for ; name != ""; _, name, _ = strings.Cut(name, ".") {
		if addr, ok := zone[name]; ok {
			return net.ParseIP(addr)
		}
	}
	return nil
}

func (n *internet) serveDNS() {
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		q := query.Question[0]
		reply := new(dns.Msg).SetReply(query)
		name := strings.TrimSuffix(q.Name, ".")
		header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: 60}
		n.record("dns %s", name)
		if ip := addressOf(name); ip == nil {
			reply.Rcode = dns.RcodeNameError
		} else if q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: ip}}
		} else if q.Qtype == dns.TypeTXT {
			reply.Answer = []dns.RR{&dns.TXT{Hdr: header, Txt: []string{"text"}}}
		}
		_ = w.WriteMsg(reply)
	})
	go func(s *dns.Server) { _ = s.ActivateAndServe() }(&dns.Server{PacketConn: n.listenUDP(53), Handler: handler})
	go func(conn net.PacketConn) {
		for buffer := make([]byte, 100); ; n.record("udp") {
			if _, _, err := conn.ReadFrom(buffer); errors.Is(err, net.ErrClosed) {
				return
			}
		}
	}(n.listenUDP(udpPort))
}
