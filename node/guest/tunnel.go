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
	"skerry.dev/skerry/proto/guestpb"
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
	if errors.Is(err, syscall.ECONNREFUSED) {
		err = errors.New("nothing listens there")
	}
	if err != nil {
		api.Errorf(http.StatusBadGateway, "The sandbox is running but port %d is not open: %v", port, err).Write(w)
		return
	}
	relay.Tunnel(w, conn)
}

// dialOwn finds a server that is bound to any of the guest's addresses.
func dialOwn(port int, localhost bool) (net.Conn, error) {
	dialer := net.Dialer{Timeout: tunnelDialTimeout, KeepAlive: -1}
	dialer.SetMultipathTCP(false)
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
