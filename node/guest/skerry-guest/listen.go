package main

import (
	"context"
	"net"
	"slices"

	"skerry.dev/skerry/region/quietio"
)

// listenForNode listens on TCP for connections from outside the sandbox.
func listenForNode(address string) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1} // probes would wake an idle sandbox
	config.SetMultipathTCP(false)
	l, err := config.Listen(context.Background(), "tcp4", address)
	if err != nil {
		return nil, err
	}
	return quietio.Listener(outsideListener{l}), nil
}

// An outsideListener drops connections from the sandbox's own addresses. The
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

// isOutside asks the kernel each time, since a restore changes our addresses.
func isOutside(ip net.IP) bool {
	if ip.IsLoopback() {
		return false
	}
	own, err := net.InterfaceAddrs()
	return err == nil && !slices.ContainsFunc(own, func(a net.Addr) bool {
		prefix, ok := a.(*net.IPNet)
		return ok && prefix.IP.Equal(ip)
	})
}
