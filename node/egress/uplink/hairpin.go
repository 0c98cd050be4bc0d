package uplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A host behind NAT has a public address that is on none of its links. A connection to it comes
// back to the host, from an address that firewalls and servers often trust. The host finds that out
// without asking anybody: once such a connection is made, its other end is among the host's sockets.

// ErrOwnAddress is the error of a connection that has come back to the host.
var ErrOwnAddress = errors.New(
	"it is a public address of the host itself (an operator can open it with --egress-allow)")

const (
	// Looking through the host's sockets takes time, so the outcome is kept. A cloud may
	// give an address to another host.
	ownFor       = time.Hour
	elsewhereFor = time.Minute
	maxOwn       = 64
	maxElsewhere = 4096

	// One connection may share its port with a client of the host's by chance, but hardly so many in a row.
	confirmations = 3
)

// hairpins remembers until when an address is known to be the host's, and a port not to be.
type hairpins struct {
	own       *lru.Cache[netip.Addr, time.Time]
	elsewhere *lru.Cache[netip.AddrPort, time.Time]
}

func newHairpins() hairpins {
	// These fail only for a size below one.
	own, _ := lru.New[netip.Addr, time.Time](maxOwn)
	elsewhere, _ := lru.New[netip.AddrPort, time.Time](maxElsewhere)
	return hairpins{own, elsewhere}
}

func (h hairpins) isOwn(addr netip.Addr) bool {
	until, _ := h.own.Get(addr)
	return time.Now().Before(until)
}

// DialElsewhere is Dial, but closes a connection that NAT has brought back to the host before
// a byte has passed. From then on, IsHost is true of that address.
func (u *Uplink) DialElsewhere(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	until, _ := u.hairpins.elsewhere.Get(to)
	if u.Proxy != nil || time.Now().Before(until) { // a proxy's connections are its own
		return u.Dial(ctx, to.String())
	}
	for range confirmations {
		conn, err := u.Dial(ctx, to.String())
		if err != nil {
			return nil, err
		}
		cameBack, err := u.hasOtherEnd(conn.LocalAddr().(*net.TCPAddr).AddrPort().Port(), to.Addr())
		if err == nil && !cameBack {
			u.hairpins.elsewhere.Add(to, time.Now().Add(elsewhereFor))
			return conn, nil
		}
		conn.Close()
		if err != nil {
			return nil, fmt.Errorf("the host cannot list its sockets, for which its kernel needs tcp_diag: %w", err)
		}
	}
	u.hairpins.own.Add(to.Addr(), time.Now().Add(ownFor))
	return nil, ErrOwnAddress
}

// hasOtherEnd reports whether the host has taken its own connection from a port to an address. NAT
// keeps that port. As the source it puts the public address, or the router's on the host's link.
func (u *Uplink) hasOtherEnd(fromPort uint16, to netip.Addr) (bool, error) {
	peers, err := u.peersAtPort(fromPort)
	if err != nil || len(peers) == 0 {
		return false, err
	}
	sources := []netip.Addr{to}
	routes, _ := u.routes.RouteGet(to.AsSlice()) // there was one a moment ago
	for _, route := range routes {
		if router, ok := netip.AddrFromSlice(route.Gw); ok {
			sources = append(sources, router.Unmap())
		}
	}
	return slices.ContainsFunc(peers, func(peer netip.Addr) bool { return slices.Contains(sources, peer) }), nil
}

// The layouts of the kernel's inet_diag_req_v2 and inet_diag_msg.
const (
	diagRequestBytes = 56
	diagRequestPort  = 10 // the peer's
	diagReplyAddress = 24 // the peer's

	// Sockets in other states are left from earlier connections.
	liveStates = 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_SYN_RECV |
		1<<unix.BPF_TCP_FIN_WAIT1 | 1<<unix.BPF_TCP_FIN_WAIT2
)

// peersAtPort returns the addresses of those that the host has a TCP connection with, whose port is port.
func (u *Uplink) peersAtPort(port uint16) (peers []netip.Addr, _ error) {
	list := func() error {
		for family, addressBytes := range map[byte]int{unix.AF_INET: 4, unix.AF_INET6: 16} {
			query := make([]byte, diagRequestBytes)
			query[0], query[1] = family, unix.IPPROTO_TCP
			nl.NativeEndian().PutUint32(query[4:], liveStates)
			query[diagRequestPort], query[diagRequestPort+1] = byte(port>>8), byte(port)
			request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
			request.AddRawData(query)
			sockets, err := request.Execute(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY)
			if err != nil {
				return err
			}
			for _, socket := range sockets {
				peer, _ := netip.AddrFromSlice(socket[diagReplyAddress:][:addressBytes])
				peers = append(peers, peer.Unmap())
			}
		}
		return nil
	}
	if u.ns == nil {
		err := list()
		return peers, err
	}
	err := u.ns.Do(list)
	return peers, err
}
