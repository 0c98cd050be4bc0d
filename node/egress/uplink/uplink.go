// Package uplink is the host's way out, as used on behalf of sandboxes. It judges nothing.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
)

const dialTimeout = 15 * time.Second

// Config describes an Uplink. The zero value is the host's own network and resolvers.
type Config struct {
	// Namespace, if not empty, is the path of the network namespace to go out from.
	Namespace string
	// Resolvers replace those of /etc/resolv.conf.
	Resolvers []netip.AddrPort
	// Proxy, if not nil, is what ParseProxy has returned.
	Proxy *url.URL
	// ProxyResolves leaves names to Proxy, for a host that cannot look them up.
	ProxyResolves bool
}

// An Uplink is safe for concurrent use.
type Uplink struct {
	Config
	ns       *netns.Namespace // nil for our own
	routes   *netlink.Handle
	dialer   net.Dialer
	system   systemResolvers
	hairpins hairpins
}

// Open sends nothing.
func Open(cfg Config) (_ *Uplink, err error) {
	u := &Uplink{Config: cfg, hairpins: newHairpins()}
	u.dialer = net.Dialer{Timeout: dialTimeout, Resolver: &net.Resolver{PreferGo: true, Dial: u.dialResolver}}
	u.dialer.SetMultipathTCP(false)
	openRoutes := func() (err error) {
		u.routes, err = netlink.NewHandle(unix.NETLINK_ROUTE)
		return err
	}
	if cfg.Namespace == "" {
		return u, openRoutes()
	}
	u.ns, err = netns.Open(cfg.Namespace)
	if err != nil {
		return nil, fmt.Errorf("opening the network namespace %s: %w", cfg.Namespace, err)
	}
	if err := u.ns.Do(openRoutes); err != nil {
		u.ns.Close()
		return nil, err
	}
	u.dialer.Control = u.moveSocket
	return u, nil
}

// Close leaves connections open.
func (u *Uplink) Close() {
	u.routes.Close()
	if u.ns != nil {
		u.ns.Close()
	}
}

// moveSocket swaps a new socket for one in the namespace. Dialling from inside that
// would block a thread for as long as the other end stays silent.
func (u *Uplink) moveSocket(network, _ string, raw syscall.RawConn) (err error) {
	family, kind := unix.AF_INET, unix.SOCK_STREAM
	if strings.HasSuffix(network, "6") {
		family = unix.AF_INET6
	}
	if strings.HasPrefix(network, "udp") {
		kind = unix.SOCK_DGRAM
	}
	controlErr := raw.Control(func(fd uintptr) {
		err = u.ns.Do(func() error {
			moved, err := unix.Socket(family, kind|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
			if err != nil {
				return err
			}
			defer unix.Close(moved)
			return unix.Dup3(moved, int(fd), unix.O_CLOEXEC)
		})
	})
	return errors.Join(controlErr, err)
}

// IsHost reports whether an address is the host's own, as of now. In doubt it is.
func (u *Uplink) IsHost(addr netip.Addr) bool {
	if u.hairpins.isOwn(addr) {
		return true
	}
	routes, err := u.routes.RouteGet(addr.AsSlice())
	if errors.Is(err, unix.ENETUNREACH) || errors.Is(err, unix.EHOSTUNREACH) {
		return false
	}
	return err != nil || slices.ContainsFunc(routes, func(r netlink.Route) bool { return r.Type != unix.RTN_UNICAST })
}

// DialDirect connects to HOST:PORT, past any proxy.
func (u *Uplink) DialDirect(ctx context.Context, address string) (net.Conn, error) {
	return u.dialer.DialContext(ctx, "tcp", address)
}
