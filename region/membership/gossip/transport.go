package gossip

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

// receiveBuffer holds a few seconds of a large region's reports, if the kernel allows that much.
const receiveBuffer = 4 << 20

// A transport does what memberlist's own does, without allocating 64 KiB for each datagram.
// On a scheduler those buffers would be most of the garbage.
type transport struct {
	tcp     *net.TCPListener
	udp     *net.UDPConn
	packets chan *memberlist.Packet
	streams chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func listen(address *net.TCPAddr) (_ *transport, err error) {
	t := &transport{packets: make(chan *memberlist.Packet, 64), streams: make(chan net.Conn), closed: make(chan struct{})}
	t.tcp, err = net.ListenTCP("tcp", address)
	if err != nil {
		return nil, err
	}
	if t.udp, err = net.ListenUDP("udp", (*net.UDPAddr)(address)); err != nil {
		return nil, errors.Join(err, t.tcp.Close())
	}
	_ = t.udp.SetReadBuffer(receiveBuffer) // a smaller one only loses more
	buffer := make([]byte, 64<<10)
	go receive(t, t.packets, func() (*memberlist.Packet, error) {
		n, from, err := t.udp.ReadFrom(buffer)
		return &memberlist.Packet{Buf: bytes.Clone(buffer[:n]), From: from, Timestamp: time.Now()}, err
	})
	go receive(t, t.streams, t.tcp.Accept)
	return t, nil
}

func receive[T any](t *transport, to chan<- T, next func() (T, error)) {
	for {
		got, err := next()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors, most likely
			continue
		}
		select {
		case to <- got:
		case <-t.closed:
			if conn, ok := any(got).(net.Conn); ok {
				conn.Close()
			}
			return
		}
	}
}

func (t *transport) FinalAdvertiseAddr(ip string, port int) (net.IP, int, error) {
	address, err := netip.ParseAddr(ip)
	return address.Unmap().AsSlice(), port, err
}

func (t *transport) WriteTo(packet []byte, address string) (time.Time, error) {
	to, err := net.ResolveUDPAddr("udp", address)
	if err == nil {
		_, err = t.udp.WriteTo(packet, to)
	}
	return time.Now(), err
}

func (t *transport) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	return net.DialTimeout("tcp", address, timeout)
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }
func (t *transport) StreamCh() <-chan net.Conn           { return t.streams }

func (t *transport) Shutdown() error {
	t.closing.Do(func() { close(t.closed) })
	return errors.Join(t.tcp.Close(), t.udp.Close())
}
