package network

import (
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Datagrams is the socket that gets the guests' UDP.
type Datagrams struct{ conn *net.UDPConn }

// Read returns the next datagram, cut to fit p, and where the guest sent it.
func (d *Datagrams) Read(p []byte) (n int, guest, to netip.AddrPort, err error) {
	var control [64]byte
	n, controlLength, _, guest, err := d.conn.ReadMsgUDPAddrPort(p, control[:])
	if err != nil {
		return 0, guest, to, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:controlLength]) // the kernel wrote them
	for _, m := range messages {
		if m.Header.Type == unix.IP_ORIGDSTADDR && len(m.Data) >= 8 { // a sockaddr_in
			to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(m.Data[4:8])), binary.BigEndian.Uint16(m.Data[2:]))
		}
	}
	return n, guest, to, nil
}

// Answer sends a guest a datagram from port 53 of any address.
func (d *Datagrams) Answer(p []byte, from netip.Addr, guest netip.AddrPort) error {
	_, _, err := d.conn.WriteMsgUDPAddrPort(p, unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: from.As4()}), guest)
	return err
}

// Close ends Read.
func (d *Datagrams) Close() error { return d.conn.Close() }
