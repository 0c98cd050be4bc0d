// Package forward carries connections from local ports to a sandbox's.
package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api/tcpstream"
	skerry "skerry.dev/skerry/sdk/go"
)

// acceptPause lets connections end, when there are no descriptors left for more.
const acceptPause = 100 * time.Millisecond

// Ports are the two ends of a forward. A Local of zero stands for any that is free.
type Ports struct{ Local, Remote uint16 }

// ParsePorts reads PORT or LOCAL:PORT.
func ParsePorts(text string) (Ports, error) {
	localText, remoteText, hasBoth := strings.Cut(text, ":")
	if !hasBoth {
		remoteText = localText
	}
	local, localErr := strconv.ParseUint(localText, 10, 16)
	remote, remoteErr := strconv.ParseUint(remoteText, 10, 16)
	if localErr != nil || remoteErr != nil || remote == 0 {
		return Ports{}, fmt.Errorf("%.40q is not PORT or LOCAL:PORT; a port is from 1 to 65535, and LOCAL may be 0", text)
	}
	return Ports{Local: uint16(local), Remote: uint16(remote)}, nil
}

// A Forward listens for one port of a sandbox.
type Forward struct {
	Remote    uint16
	listeners []*net.TCPListener
}

// Listen takes the local port. For 127.0.0.1 it also takes that of ::1 if it can, since programs
// may mean either by localhost.
func Listen(address netip.Addr, ports Ports) (*Forward, error) {
	first, err := listen(address, ports.Local)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another local port with LOCAL:%d, or any free one with 0:%[2]d", err, ports.Remote)
	}
	f := &Forward{Remote: ports.Remote, listeners: []*net.TCPListener{first}}
	if address == netip.AddrFrom4([4]byte{127, 0, 0, 1}) {
		if second, err := listen(netip.IPv6Loopback(), f.Local().Port()); err == nil {
			f.listeners = append(f.listeners, second)
		}
	}
	return f, nil
}

func listen(address netip.Addr, port uint16) (*net.TCPListener, error) {
	network := "tcp"
	if address.Is4() {
		network = "tcp4" // or 0.0.0.0 would take IPv6 too
	}
	return net.ListenTCP(network, net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, port)))
}

// Local is where it listens.
func (f *Forward) Local() netip.AddrPort { return f.listeners[0].Addr().(*net.TCPAddr).AddrPort() }

// Close takes no more connections.
func (f *Forward) Close() {
	for _, l := range f.listeners {
		l.Close()
	}
}

// Start carries connections until Close. Each is dialled anew, and so finds a sandbox that has
// been resumed or moved. failed is told of each that is refused or cut.
func (f *Forward) Start(ctx context.Context, sandbox *skerry.Sandbox, failed func(error)) {
	for _, l := range f.listeners {
		go func() {
			for {
				local, err := l.AcceptTCP()
				if errors.Is(err, net.ErrClosed) {
					return
				}
				if err != nil {
					failed(err)
					time.Sleep(acceptPause)
					continue
				}
				go func() {
					if err := f.carry(ctx, sandbox, local); err != nil {
						failed(fmt.Errorf("port %d: %w", f.Remote, err))
					}
				}()
			}
		}()
	}
}

func (f *Forward) carry(ctx context.Context, sandbox *skerry.Sandbox, local *net.TCPConn) error {
	// From here on a close is a reset, also if this process dies. A clean one could be taken for
	// the end of an answer.
	_ = local.SetLinger(0)
	remote, err := sandbox.Dial(ctx, int(f.Remote))
	if err != nil {
		local.Close()
		return err
	}
	if err := remote.Join(localConn{local}); errors.Is(err, tcpstream.ErrCut) {
		return err
	}
	return nil // a local program that breaks its connection off knows that
}

// A localConn may close cleanly once it has been sent everything.
type localConn struct{ *net.TCPConn }

func (c localConn) CloseWrite() error {
	_ = c.SetLinger(-1)
	return c.TCPConn.CloseWrite()
}
