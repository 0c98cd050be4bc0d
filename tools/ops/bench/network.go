package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/egress/uplink"
	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/tools/ops/shell"
)

const (
	downloadBare     = "download, with no proxy"
	downloadOpen     = "download, open policy"
	downloadFiltered = "download, through an allowlist"

	siteName        = "download.test"
	directPort      = 9000
	downloadSamples = 11
)

// These are in namespaces of the site's own.
var (
	uplinkAddr = netip.MustParsePrefix("192.0.2.1/24")
	siteAddr   = netip.MustParsePrefix("192.0.2.2/24")
)

// allowlist is as long as a strict user's might be. The entry that matches is its last.
func allowlist() (entries []string) {
	for i := range 10 {
		entries = append(entries, fmt.Sprintf("*.mirror%d.test", i), fmt.Sprintf("203.0.113.%d/28", 16*i))
	}
	return append(entries, siteName)
}

// A site is a server and a resolver, behind a namespace that a lab can go out from.
type site struct {
	uplink, ns *netns.Namespace
	closers    []io.Closer
}

// openSite makes namespaces with no route out.
func openSite() (s *site, err error) {
	s = &site{}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	for _, ns := range []**netns.Namespace{&s.uplink, &s.ns} {
		if *ns, err = netns.New(); err != nil {
			return s, err
		}
		s.closers = append(s.closers, *ns)
	}
	if err := netns.Join(netns.End{Namespace: s.uplink, Name: "eth0", Addr: uplinkAddr}, netns.End{Namespace: s.ns, Name: "eth0", Addr: siteAddr}, 1500); err != nil {
		return s, err
	}
	return s, s.ns.Do(s.serve)
}

func (s *site) wayOut() uplink.Config {
	return uplink.Config{Namespace: s.uplink.Path(), Resolvers: []netip.AddrPort{netip.AddrPortFrom(siteAddr.Addr(), 53)}}
}

func (s *site) close() {
	for _, closer := range s.closers {
		closer.Close()
	}
}

func (s *site) serve() error {
	queries, err := net.ListenPacket("udp4", ":53")
	if err != nil {
		return err
	}
	s.closers = append(s.closers, queries)
	resolver := &dns.Server{PacketConn: queries, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: siteName + ".", Rrtype: dns.TypeA, Class: dns.ClassINET}, A: siteAddr.Addr().AsSlice()}}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = resolver.ActivateAndServe() }() // it ends with its socket
	listener, err := net.Listen("tcp4", ":80")
	if err != nil {
		return err
	}
	s.closers = append(s.closers, listener)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go sendDownload(conn)
		}
	}()
	return nil
}

// sendDownload answers "GET /MEGABYTES". It is the same with and without the proxy.
func sendDownload(conn net.Conn) {
	defer conn.Close()
	buffer := make([]byte, 1<<20)
	n, _ := conn.Read(buffer)
	var megabytes int
	_, err := fmt.Sscanf(string(buffer[:n]), "GET /%d ", &megabytes)
	for ; megabytes > 0 && err == nil; megabytes-- {
		_, err = conn.Write(buffer)
	}
}

// downloader is the guest's side. It prints its seconds, from having a connection to its end.
const downloader = `
import socket, sys, time
megabytes, host, port = int(sys.argv[1]), sys.argv[2], int(sys.argv[3])
conn = socket.create_connection((host, port)) if host else socket.create_server(("", port)).accept()[0]
began, buffer, total = time.monotonic(), bytearray(1 << 20), 0
conn.sendall(f"GET /{megabytes} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode())
while n := conn.recv_into(buffer):
    total += n
assert total == megabytes << 20, total
print(time.monotonic() - began)
`

// measureDownloads uses one sandbox of the lab. Without the proxy, the server's
// socket is at the other end of the sandbox's own link, which no network can beat.
func (r *run) measureDownloads(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stateTimeout)
	defer cancel()
	in, err := r.host.Restore(ctx, r.snapshot, instance.ForUser)
	if err != nil {
		return err
	}
	defer in.Destroy()
	r.host.Egress().Serve()
	samples := map[string][]time.Duration{}
	download := func(name, host string, port int) error {
		var output strings.Builder
		err := shell.Run(ctx, &http.Client{Transport: in.Guest()}, &output, "python3", "-c", downloader, strconv.Itoa(r.DownloadMB), host, strconv.Itoa(port))
		took, parseErr := time.ParseDuration(strings.TrimSpace(output.String()) + "s")
		samples[name] = append(samples[name], took)
		if err != nil || parseErr != nil {
			return fmt.Errorf("%s: %w: %.500s", name, errors.Join(err, parseErr), &output)
		}
		return nil
	}
	under := func(allow []string) error {
		egress := &networkpb.Egress{Lists: &networkpb.Lists{Allow: allow}}
		return in.Outlet().Apply(inject.Subject{}, &networkpb.EgressConfig{Network: &networkpb.Network{Egress: egress}})
	}
	for i := range min(r.Samples, downloadSamples) {
		go callGuest(ctx, in, uint16(directPort+i))
		err := errors.Join(download(downloadBare, "", directPort+i),
			under(nil), download(downloadOpen, siteName, 80), under(allowlist()), download(downloadFiltered, siteName, 80))
		if err != nil {
			return err
		}
	}
	suffix := fmt.Sprintf(" (%d MB)", r.DownloadMB)
	p50 := r.addMeasures(samples, suffix, downloadBare, downloadOpen, downloadFiltered)
	r.addTarget(downloadFiltered+suffix, "speed >= 80% of that with no proxy", "ms", p50[downloadFiltered], p50[downloadBare]/0.8)
	return nil
}

func callGuest(ctx context.Context, in *instance.Instance, port uint16) {
	if conn, err := awaitPort(ctx, in, port); err == nil {
		sendDownload(conn)
	}
}

// awaitPort connects over the sandbox's own link, once something listens.
func awaitPort(ctx context.Context, in *instance.Instance, port uint16) (net.Conn, error) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		if conn, err := in.Network().Dial(ctx, port); err == nil || ctx.Err() != nil {
			return conn, err
		}
	}
}
