package boot

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"
)

// SetAddress replaces eth0's address and gateway. Setting the link down first
// makes the kernel forget the routes and neighbours of the snapshot's network.
// Sockets that are bound to an address which stays the same go on.
func SetAddress(address netip.Prefix) error {
	return withLink("eth0", func(l link) error {
		return errors.Join(
			l.setUp(false),
			l.setIPv4(unix.SIOCSIFADDR, address.Addr().AsSlice()),
			l.setIPv4(unix.SIOCSIFNETMASK, net.CIDRMask(address.Bits(), 32)),
			l.setUp(true),
			l.addDefaultRoute(address.Masked().Addr().Next()),
		)
	})
}

// StartLoopback sets the device lo up, in the calling thread's network namespace.
func StartLoopback() error { return withLink("lo", func(l link) error { return l.setUp(true) }) }

// A link is configured by ioctl, since a netlink library would be a large part of the daemon.
type link struct {
	socket  int
	request *unix.Ifreq
}

func withLink(name string, configure func(link) error) (err error) {
	var l link
	if l.request, err = unix.NewIfreq(name); err != nil {
		return err
	}
	if l.socket, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return err
	}
	defer unix.Close(l.socket)
	if err := configure(l); err != nil {
		return fmt.Errorf("configuring %s: %w", name, err)
	}
	return nil
}

func (l link) setUp(up bool) error {
	if err := unix.IoctlIfreq(l.socket, unix.SIOCGIFFLAGS, l.request); err != nil {
		return err
	}
	flags := l.request.Uint16() &^ unix.IFF_UP
	if up {
		flags |= unix.IFF_UP
	}
	l.request.SetUint16(flags)
	return unix.IoctlIfreq(l.socket, unix.SIOCSIFFLAGS, l.request)
}

func (l link) setIPv4(what uint, value []byte) error {
	if err := l.request.SetInet4Addr(value); err != nil {
		return err
	}
	return unix.IoctlIfreq(l.socket, what, l.request)
}

func (l link) addDefaultRoute(gateway netip.Addr) error {
	route := struct { // struct rtentry
		_                   uintptr
		to, gateway, toMask unix.RawSockaddrInet4
		flags               uint16
		_                   [62]byte
	}{flags: unix.RTF_UP | unix.RTF_GATEWAY}
	route.to.Family, route.toMask.Family = unix.AF_INET, unix.AF_INET
	route.gateway = unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: gateway.As4()}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.socket), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route)))
	if errno != 0 && errno != unix.EEXIST {
		return errno
	}
	return nil
}
