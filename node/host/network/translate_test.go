package network

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/tools/test/need"
)

// wantWorks checks both ways between the node and a slot's guest, which is in ns and has that address.
func wantWorks(t *testing.T, slot *Slot, datagrams *Datagrams, ns *netns.Namespace, own netip.Addr) {
	t.Helper()
	check := checker(t)
	var server net.Listener
	var asker net.Conn
	check(ns.Do(func() (err error) {
		if server, err = net.Listen("tcp4", netip.AddrPortFrom(own, 8000).String()); err != nil {
			return err
		}
		asker, err = net.Dial("udp4", "192.0.2.1:53")
		return errors.Join(err, connectOut())
	}))
	defer server.Close()
	defer asker.Close()
	deadline := time.Now().Add(time.Minute)
	check(errors.Join(asker.SetDeadline(deadline), datagrams.conn.SetDeadline(deadline)))

	large := bytes.Repeat([]byte(slot.linkName()), 1000) // so that it travels in fragments
	go func() {
		if conn, err := server.Accept(); err == nil {
			_, _ = conn.Write(large)
			conn.Close()
		}
	}()
	conn, err := slot.Dial(t.Context(), 8000)
	check(err)
	defer conn.Close()
	check(conn.SetDeadline(deadline))
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, large) {
		t.Errorf("%s sent %.20q: %v", slot.linkName(), got, err)
	}

	_, err = asker.Write(large)
	check(err)
	buffer := make([]byte, 2*len(large))
	n, from, to, err := datagrams.Read(buffer)
	check(err)
	if from.Addr() != slot.Address() || !bytes.Equal(buffer[:n], large) {
		t.Errorf("%s asked %.20q from %s", slot.linkName(), buffer[:n], from)
	}
	check(datagrams.Answer(large, to.Addr(), from))
	if n, err := asker.Read(buffer); err != nil || !bytes.Equal(buffer[:n], large) {
		t.Errorf("%s was answered %.20q: %v", slot.linkName(), buffer[:n], err)
	}
}

func newSlot(t *testing.T, hub *Hub) *Slot {
	t.Helper()
	slot, err := hub.NewSlot()
	checker(t)(err)
	t.Cleanup(slot.Remove)
	return slot
}

func TestGuestsHaveOneAddressAndNoPlaceAmongTheHostsNeighbours(t *testing.T) {
	check := checker(t)
	hub, datagrams := interceptingHub(t)
	hub.next = MaxSlots - 1 // so that they wrap around
	for _, slot := range []*Slot{newSlot(t, hub), newSlot(t, hub), newSlot(t, hub)} {
		check(slot.ns.Do(func() error { return claimByARP(slot.Address(), gateway) }))
		wantWorks(t, slot, datagrams, slot.ns, guestpb.Address.Addr())
	}
	check(hub.ns.Do(func() error {
		neighbours, err := netlink.NeighList(0, netlink.FAMILY_V4)
		for _, n := range neighbours {
			if n.State != netlink.NUD_PERMANENT && n.LinkIndex != loopbackIndex {
				t.Errorf("the entry %v counts against the host's limit", n)
			}
		}
		return err
	}))
}

// The test's namespace stands for a virtual machine, and the copying for its hypervisor.
func TestAGuestBehindATap(t *testing.T) {
	check := checker(t)
	hub, datagrams := interceptingHub(t)
	slot := newSlot(t, hub)
	check(slot.AddTap("tap0", 0))
	vm, err := netns.New()
	check(err)
	defer vm.Close()
	outer, inner := openTap(t, slot.ns, "tap0"), openTap(t, vm, guestLink)
	go copyFrames(inner, outer)
	go copyFrames(outer, inner)
	check(vm.Do(func() error {
		link, err := netlink.LinkByName(guestLink)
		if err != nil {
			return err
		}
		return errors.Join(
			netlink.LinkSetHardwareAddr(link, guestpb.MAC),
			netns.Configure(guestLink, slot.GuestPrefix()),
			netlink.RouteAdd(&netlink.Route{Gw: gateway.AsSlice()}),
		)
	}))
	wantWorks(t, slot, datagrams, vm, guestpb.Address.Addr())
}

func openTap(t *testing.T, ns *netns.Namespace, name string) (tap *os.File) {
	checker(t)(ns.Do(func() error {
		request, err := unix.NewIfreq(name)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
		tap = os.NewFile(uintptr(fd), name)
		t.Cleanup(func() { tap.Close() })
		return err
	}))
	return tap
}

func copyFrames(to, from *os.File) {
	frame := make([]byte, 2*mtu)
	for n, err := from.Read(frame); err == nil; n, err = from.Read(frame) {
		_, _ = to.Write(frame[:n]) // as on any link, one may be lost
	}
}

// The hub is as release 33eca20 made it on a host with Tailscale, and has two of that one's machines.
func TestAnEarlierHubIsAdopted(t *testing.T) {
	need.Root(t)
	check := checker(t)
	ns, err := netns.New()
	check(err)
	defer ns.Close()
	check(ns.Do(func() (err error) {
		for _, name := range []string{"rp_filter", "src_valid_mark", "arp_ignore"} {
			err = errors.Join(err, netns.Sysctl("ipv4/conf/all/"+name, "1"), netns.Sysctl("ipv4/conf/default/"+name, "1"))
		}
		return err
	}))
	var guests []*netns.Namespace
	for index := range 2 {
		guest, err := netns.New()
		check(err)
		defer guest.Close()
		guests = append(guests, guest)
		own := (&Slot{index: index}).Address()
		check(netns.Join(
			netns.End{Namespace: ns, Name: fmt.Sprint("slot", index), Addr: netip.PrefixFrom(own.Prev(), 30)},
			netns.End{Namespace: guest, Name: guestLink, Addr: netip.PrefixFrom(own, 30), Gateway: own.Prev()}, mtu))
	}
	pin := filepath.Join(t.TempDir(), "hub")
	check(ns.Pin(pin))

	hub, datagrams := interceptingHubAt(t, pin)
	old := []*Slot{hub.AdoptSlot(0), hub.AdoptSlot(1)}
	fresh := newSlot(t, hub)
	for i, slot := range old {
		check(guests[i].Do(func() error { return sendRaw(fresh.Address(), gateway, "forged") }))
		wantWorks(t, slot, datagrams, guests[i], slot.Address())
		wantWorks(t, fresh, datagrams, fresh.ns, guestpb.Address.Addr())
	}
	check(old[0].removeLink()) // which had the gateway's address too
	wantWorks(t, fresh, datagrams, fresh.ns, guestpb.Address.Addr())
}

func TestCheck(t *testing.T) {
	need.Root(t)
	checker(t)(Check())
}
