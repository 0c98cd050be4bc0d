package network

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A guest has raw sockets on every runtime, and the node knows it by its address alone.
func TestAGuestCannotPassForItsNeighbour(t *testing.T) {
	check := checker(t)
	hub, datagrams := interceptingHub(t)
	forger, err := hub.NewSlot()
	check(err)
	defer forger.Remove()
	neighbour, err := hub.NewSlot()
	check(err)
	defer neighbour.Remove()
	var inbox *net.UDPConn
	check(neighbour.ns.Do(func() (err error) {
		inbox, err = net.ListenUDP("udp4", &net.UDPAddr{Port: udpPort})
		return err
	}))
	defer inbox.Close()

	// The hub has no way out, and takes what is sent to this address itself.
	outside := netip.MustParseAddr("192.0.2.1")
	own, stolen := forger.Address(), neighbour.Address()
	check(forger.ns.Do(func() error {
		return errors.Join(
			claimByARP(stolen, gateway),
			sendRaw(stolen, outside, "forged"),
			sendRaw(stolen, gateway, "forged"),
			sendRaw(gateway, stolen, "forged"),
			sendRaw(own, outside, "forged"),
			sendRaw(forger.GuestPrefix().Addr(), outside, "honest"),
		)
	}))
	deadline := time.Now().Add(time.Minute)
	check(errors.Join(datagrams.conn.SetDeadline(deadline), inbox.SetDeadline(deadline)))
	buffer := make([]byte, 16)
	n, from, _, err := datagrams.Read(buffer)
	check(err)
	if got := string(buffer[:n]); got != "honest" || from.Addr() != own {
		t.Errorf("the node first got %q from %s", got, from)
	}

	check(datagrams.Answer([]byte("answer"), outside, netip.AddrPortFrom(stolen, udpPort)))
	n, err = inbox.Read(buffer)
	check(err)
	if got := string(buffer[:n]); got != "answer" {
		t.Errorf("the neighbour first got %q", got)
	}
}

// sendRaw sends a UDP datagram with any source address.
func sendRaw(from, to netip.Addr, text string) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	// The kernel fills in the length and the checksum of the first header. The second needs no checksum.
	ip := slices.Concat([]byte{0x45, 0, 0, 0, 0, 0, 0, 0, 64, unix.IPPROTO_UDP, 0, 0}, from.AsSlice(), to.AsSlice())
	udp := []byte{0, udpPort, 0, udpPort, 0, byte(8 + len(text)), 0, 0}
	return unix.Sendto(socket, slices.Concat(ip, udp, []byte(text)), 0, &unix.SockaddrInet4{Addr: to.As4()})
}

// claimByARP asks for the gateway in the name of another address, from which a gateway learns where that is.
func claimByARP(address, gateway netip.Addr) error {
	link, err := net.InterfaceByName(guestLink)
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request := slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1},
		link.HardwareAddr, address.AsSlice(), make([]byte, 6), gateway.AsSlice())
	return unix.Sendto(socket, request, 0, &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16([]byte{8, 6}),
		Ifindex:  link.Index,
		Halen:    6,
		Addr:     [8]byte{255, 255, 255, 255, 255, 255},
	})
}
