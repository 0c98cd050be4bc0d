package bench

import (
	"fmt"
	"io"
	"net"
	"net/netip"

	"github.com/miekg/dns"

	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/node/host/netns"
)

const siteName = "download.test"

// These addresses exist only in the site's own namespaces.
var (
	uplinkAddr = netip.MustParsePrefix("192.0.2.1/24")
	siteAddr   = netip.MustParsePrefix("192.0.2.2/24")
)

// A site is a web server and a resolver in one network namespace. Sandboxes of the baseline reach it from a second
// namespace, the uplink. Neither has a route out.
type site struct {
	uplink  *netns.Namespace
	closers []io.Closer
}

func openSite() (*site, error) {
	s := &site{}
	if err := s.open(); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *site) open() (err error) {
	s.uplink, err = netns.New()
	if err != nil {
		return err
	}
	s.closers = append(s.closers, s.uplink)
	server, err := netns.New()
	if err != nil {
		return err
	}
	s.closers = append(s.closers, server)
	near := netns.End{Namespace: s.uplink, Name: "eth0", Addr: uplinkAddr}
	far := netns.End{Namespace: server, Name: "eth0", Addr: siteAddr}
	if err := netns.Join(near, far, 1500); err != nil {
		return err
	}
	return server.Do(s.serve)
}

func (s *site) uplinkConfig() uplink.Config {
	resolver := netip.AddrPortFrom(siteAddr.Addr(), 53)
	return uplink.Config{Namespace: s.uplink.Path(), Resolvers: []netip.AddrPort{resolver}}
}

func (s *site) close() {
	for _, closer := range s.closers {
		closer.Close()
	}
}

// serve listens in the calling thread's namespace. Both servers end with their sockets.
func (s *site) serve() error {
	queries, err := net.ListenPacket("udp4", ":53")
	if err != nil {
		return err
	}
	s.closers = append(s.closers, queries)
	resolver := &dns.Server{PacketConn: queries, Handler: dns.HandlerFunc(resolveSite)}
	go func() { _ = resolver.ActivateAndServe() }()

	listener, err := net.Listen("tcp4", ":80")
	if err != nil {
		return err
	}
	s.closers = append(s.closers, listener)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go sendDownload(conn)
		}
	}()
	return nil
}

func resolveSite(w dns.ResponseWriter, query *dns.Msg) {
	header := dns.RR_Header{Name: siteName + ".", Rrtype: dns.TypeA, Class: dns.ClassINET}
	reply := new(dns.Msg).SetReply(query)
	reply.Answer = []dns.RR{&dns.A{Hdr: header, A: siteAddr.Addr().AsSlice()}}
	_ = w.WriteMsg(reply)
}

// sendDownload answers "GET /MEGABYTES". It is the same with and without the egress proxy.
func sendDownload(conn net.Conn) {
	defer conn.Close()
	buffer := make([]byte, 1<<20)
	n, _ := conn.Read(buffer)
	var megabytes int
	if _, err := fmt.Sscanf(string(buffer[:n]), "GET /%d ", &megabytes); err != nil {
		return
	}
	for range megabytes {
		if _, err := conn.Write(buffer); err != nil {
			return
		}
	}
}
