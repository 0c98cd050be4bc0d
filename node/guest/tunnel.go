package guest

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"syscall"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/api/tcpstream"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/region/transport/bulk"
	"skerry.dev/skerry/region/transport/relay"
)

const tunnelDialTimeout = 10 * time.Second

// serveTunnel answers guestpb.TunnelPath.
func serveTunnel(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	port, err := strconv.ParseUint(query.Get("port"), 10, 16)
	if err != nil || port == guestpb.Port {
		api.Errorf(http.StatusBadGateway, "port %.10s of a sandbox cannot be reached", query.Get("port")).Write(w)
		return
	}
	conn, err := dialOwn(int(port), query.Has("localhost"))
	if err != nil {
		notOpen(int(port), err).Write(w)
		return
	}
	relay.Tunnel(w, conn)
}

// serveTCP answers api.TCPPath.
func serveTCP(w http.ResponseWriter, r *http.Request) {
	server, refusal := dialForOwner(r)
	if refusal != nil {
		refusal.Write(w)
		return
	}
	conn, err := relay.AcceptTunnel(w)
	if err != nil {
		server.Close()
		return
	}
	tcpstream.New(conn).Serve(server.(*net.TCPConn), bulk.Copy)
}

// dialForOwner reaches no more than a command could. The daemon's own listeners drop connections
// from inside the sandbox.
func dialForOwner(r *http.Request) (net.Conn, *api.Error) {
	host, port, refusal := api.ParseTCPQuery(r.URL.Query())
	if refusal != nil {
		return nil, refusal
	}
	if host == "" || host == "localhost" {
		conn, err := dialOwn(port, true)
		if err != nil {
			return nil, notOpen(port, err)
		}
		return conn, nil
	}
	conn, err := newDialer().DialContext(r.Context(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return nil, api.Errorf(http.StatusBadGateway, "the sandbox could not connect: %v", err)
	}
	return conn, nil
}

func notOpen(port int, cause error) *api.Error {
	if errors.Is(cause, syscall.ECONNREFUSED) {
		cause = errors.New("nothing listens there")
	}
	return api.Errorf(http.StatusBadGateway, "The sandbox is running but port %d is not open: %v", port, cause)
}

func newDialer() *net.Dialer {
	dialer := &net.Dialer{Timeout: tunnelDialTimeout, KeepAlive: -1}
	dialer.SetMultipathTCP(false)
	return dialer
}

// dialOwn finds a server that is bound to any of the guest's addresses.
func dialOwn(port int, localhost bool) (net.Conn, error) {
	dialer := newDialer()
	var first error
	dial := func(ip net.IP) net.Conn {
		conn, err := dialer.Dial("tcp", net.JoinHostPort(ip.String(), strconv.Itoa(port)))
		if first == nil {
			first = err
		}
		return conn
	}
	if localhost {
		for _, ip := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
			if conn := dial(ip); conn != nil {
				return conn, nil
			}
		}
	}
	own, err := net.InterfaceAddrs()
	i := slices.IndexFunc(own, isUplink)
	if i < 0 {
		i = slices.IndexFunc(own, func(a net.Addr) bool { return a.(*net.IPNet).IP.IsPrivate() })
	}
	if i < 0 {
		return nil, fmt.Errorf("the sandbox has no address: %w", errors.Join(first, err))
	}
	if conn := dial(own[i].(*net.IPNet).IP); conn != nil {
		return conn, nil
	}
	return nil, first
}

// isUplink tells the address that the node gave the sandbox from those of its containers' bridges.
func isUplink(a net.Addr) bool {
	addr, _ := netip.AddrFromSlice(a.(*net.IPNet).IP)
	return guestpb.Addresses.Contains(addr.Unmap())
}
