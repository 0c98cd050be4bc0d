package main

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/mdlayher/vsock"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/guest/boot"
	"skerry.dev/skerry/proto/guestpb"
)

// listenForNode listens for connections from outside the sandbox.
func listenForNode(isVM bool) (net.Listener, error) {
	if text := os.Getenv(guestpb.AddressVariable); isVM && text != "" {
		address, err := netip.ParsePrefix(text)
		if err == nil {
			err = boot.SetAddress(address)
		}
		if err != nil {
			return nil, err
		}
	}
	return listen(isVM, guestpb.Port)
}

func listen(isVM bool, port uint32) (net.Listener, error) {
	if isVM && os.Getenv(guestpb.AddressVariable) == "" {
		l, err := vsock.ListenContextID(unix.VMADDR_CID_ANY, port, nil)
		return hostListener{l}, err
	}
	return listenTCP(fmt.Sprintf(":%d", port))
}

// A hostListener drops vsock connections that are not from the host.
type hostListener struct{ net.Listener }

func (l hostListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || conn.RemoteAddr().(*vsock.Addr).ContextID == vsock.Host {
			return conn, err
		}
		conn.Close()
	}
}

func listenTCP(address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1} // probes would wake an idle sandbox
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), "tcp4", address)
	if err != nil {
		return nil, err
	}
	return outsideListener{l}, nil
}

// An outsideListener drops connections from the sandbox and its containers. The
// daemon acts as root and checks no token, so user code must not reach it.
type outsideListener struct{ net.Listener }

func (l outsideListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || isOutside(conn.RemoteAddr().(*net.TCPAddr).IP) {
			return conn, err
		}
		conn.Close()
	}
}

// isOutside reports whether ip is eth0's neighbour. It asks the kernel each time, since a template
// may boot without an address.
func isOutside(ip net.IP) bool {
	uplink, err := net.InterfaceByName("eth0")
	if err != nil {
		return false
	}
	own, _ := uplink.Addrs() // without them, nobody is let in
	neighbour := false
	for _, a := range own {
		prefix := a.(*net.IPNet)
		if prefix.IP.Equal(ip) {
			return false
		}
		neighbour = neighbour || prefix.Contains(ip)
	}
	return neighbour
}
