// Package network gives each sandbox a network namespace of its own.
//
// Each has one veth, whose other end is in the node's hub: a namespace with no
// other interface and no forwarding. The node dials guests from inside the hub,
// and takes their traffic there (see Intercept). So no packet of a guest's ever
// leaves, and without the node's process a guest reaches nothing.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// MaxSlots is how many /30 networks fit in guestpb.Addresses.
	MaxSlots = 1 << 14

	mtu       = 1500
	guestLink = "eth0"
)

// ErrNoSlots means that every address is taken.
var ErrNoSlots = errors.New("all network slots are in use")

// A Hub hands out slots. It is safe for concurrent use.
type Hub struct {
	ns *netns.Namespace

	mu    sync.Mutex
	taken map[int]bool
	next  int // slots are handed out in turn, so that an address rests before reuse
}

// OpenHub opens the hub pinned at path, and makes it first if need be. The pin
// keeps sandboxes connected while the node agent restarts; netns.Unpin removes it.
func OpenHub(path string) (*Hub, error) {
	ns, err := netns.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		ns, err = newHub(path)
	}
	if err != nil {
		return nil, err
	}
	return &Hub{ns: ns, taken: map[int]bool{}}, nil
}

func newHub(path string) (*netns.Namespace, error) {
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	// A new namespace copies these settings from the host.
	err = ns.Do(func() error {
		return errors.Join(
			netns.Sysctl("ipv4/ip_forward", "0"),
			netns.Sysctl("ipv4/conf/default/forwarding", "0"),
			// A guest is known by its address, so it must not be able to use another.
			netns.Sysctl("ipv4/conf/all/rp_filter", "1"),
			netns.Sysctl("ipv4/conf/default/rp_filter", "1"),
		)
	})
	if err == nil {
		err = ns.Pin(path)
	}
	if err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}

// Close lets go of the hub, and leaves its slots working.
func (h *Hub) Close() error { return h.ns.Close() }

// NewSlot makes a namespace for one machine.
func (h *Hub) NewSlot() (*Slot, error) {
	index, err := h.take()
	if err != nil {
		return nil, err
	}
	s := &Slot{hub: h, index: index}
	if s.ns, err = netns.New(); err == nil {
		err = s.connect()
	}
	if err != nil {
		s.Remove()
		return nil, err
	}
	return s, nil
}

func (h *Hub) take() (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for range MaxSlots {
		index := h.next
		h.next = (h.next + 1) % MaxSlots
		if !h.taken[index] {
			h.taken[index] = true
			return index, nil
		}
	}
	return 0, ErrNoSlots
}

// AdoptSlot takes over a slot that an earlier process made.
func (h *Hub) AdoptSlot(index int) *Slot {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.taken[index] = true
	return &Slot{hub: h, index: index}
}

// A Slot is one machine's namespace. It implements machine.Network.
type Slot struct {
	hub   *Hub
	index int
	ns    *netns.Namespace // nil if adopted: the machine's processes keep it alive
}

func (s *Slot) connect() error {
	hubEnd := netns.End{Namespace: s.hub.ns, Name: s.linkName(), Addr: netip.PrefixFrom(s.addr(1), 30)}
	guestEnd := netns.End{Namespace: s.ns, Name: guestLink, Addr: s.GuestPrefix(), Gateway: s.addr(1)}
	err := netns.Join(hubEnd, guestEnd, mtu)
	if errors.Is(err, unix.EEXIST) {
		// The kernel is still clearing up after a machine of an earlier agent.
		if err = s.removeLink(); err == nil {
			err = netns.Join(hubEnd, guestEnd, mtu)
		}
	}
	return err
}

// Index identifies the slot to AdoptSlot.
func (s *Slot) Index() int { return s.index }

// Path names the slot's namespace to other processes.
func (s *Slot) Path() string {
	if s.ns == nil {
		return ""
	}
	return s.ns.Path()
}

// Number is unique among the host's namespaces.
func (s *Slot) Number() uint64 { return s.ns.Number() }

// GuestPrefix is the address of the guest's end.
func (s *Slot) GuestPrefix() netip.Prefix { return netip.PrefixFrom(s.addr(2), 30) }

// AddTap bridges the guest's end to a tap device, and leaves its address to the
// virtual machine that opens that.
func (s *Slot) AddTap(name string, uid int) error {
	err := s.ns.Do(func() error {
		veth, err := netlink.LinkByName(guestLink)
		if err != nil {
			return err
		}
		addrs, err := netlink.AddrList(veth, netlink.FAMILY_V4)
		for _, addr := range addrs {
			err = errors.Join(err, netlink.AddrDel(veth, &addr))
		}
		bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
		tap := &netlink.Tuntap{
			LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP,
			Flags: netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR, Owner: uint32(uid), Group: uint32(uid),
		}
		bridge.Name = "bridge"
		tap.Name = name
		if err := errors.Join(err, netlink.LinkAdd(bridge), netlink.LinkAdd(tap)); err != nil {
			return err
		}
		return errors.Join(
			netlink.LinkSetMaster(veth, bridge), netlink.LinkSetMaster(tap, bridge),
			netlink.LinkSetUp(tap), netlink.LinkSetUp(bridge),
		)
	})
	if err != nil {
		return fmt.Errorf("making a tap device (are the kernel's tun and bridge modules missing?): %w", err)
	}
	return nil
}

func (s *Slot) addr(host int) netip.Addr {
	n := s.index*4 + host
	base := guestpb.Addresses.Addr().As4()
	return netip.AddrFrom4([4]byte{base[0], base[1], byte(n >> 8), byte(n)})
}

func (s *Slot) linkName() string { return fmt.Sprintf("slot%d", s.index) }

// Dial opens a TCP connection to a port of the guest.
func (s *Slot) Dial(ctx context.Context, port uint16) (conn net.Conn, err error) {
	// The node learns of a guest's death from its process, so keep-alives would
	// only wake idle sandboxes.
	dialer := net.Dialer{KeepAlive: -1}
	err = s.hub.ns.Do(func() error {
		conn, err = dialer.DialContext(ctx, "tcp4", netip.AddrPortFrom(s.addr(2), port).String())
		return err
	})
	return conn, err
}

// Remove frees the slot, once its machine has ended.
func (s *Slot) Remove() {
	// The veth goes with the namespace, which the kernel removes in the
	// background, in batches. That is far cheaper than deleting the link.
	if s.ns != nil {
		s.ns.Close()
	}
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	delete(s.hub.taken, s.index)
}

func (s *Slot) removeLink() error {
	return s.hub.ns.Do(func() error {
		link, err := netlink.LinkByName(s.linkName())
		if err == nil {
			err = netlink.LinkDel(link)
		}
		if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ENODEV) {
			return nil
		}
		return err
	})
}
