// Package network gives each sandbox a network namespace of its own.
//
// Each has one veth, whose other end is in the node's hub: a namespace with no
// other interface and no forwarding. The node dials guests from inside the hub,
// and takes their traffic there (see Intercept). So no packet of a guest's ever
// leaves, and without the node's process a guest reaches nothing. All guests have
// the same address, which the hub translates to one for each slot (see translate),
// or where the kernel forbids that, a relay does (see connectByRelay).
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
	"skerry.dev/skerry/node/host/userns"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// MaxSlots is how many /30 networks fit in guestpb.Addresses.
	MaxSlots = 1 << 14

	mtu           = 1500
	guestLink     = "eth0"
	loopbackIndex = 1
)

var (
	// gateway is the hub's address to every guest.
	gateway = guestpb.Address.Masked().Addr().Next()
	// portMAC is that of a guest's end once it only leads to a tap device.
	portMAC = net.HardwareAddr{6, 0, 0, 0, 0, 3}
)

// ErrNoSlots means that every address is taken.
var ErrNoSlots = errors.New("all network slots are in use")

// A Hub hands out slots. It is safe for concurrent use.
type Hub struct {
	ns        *netns.Namespace
	hasRelays bool
	relayPins string // a folder; empty unless the hub is pinned and has relays

	mu    sync.Mutex
	taken map[int]bool
	next  int // slots are handed out in turn, so that an address rests before reuse
}

// OpenHub opens the hub pinned at path, and makes it first if need be. The pin
// keeps sandboxes connected while the node agent restarts; RemoveHub removes it.
func OpenHub(path string) (*Hub, error) {
	ns, err := netns.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		ns, err = newPinned(path)
	}
	if err != nil {
		return nil, err
	}
	hub, err := newHub(ns)
	if err == nil && hub.hasRelays {
		hub.relayPins = path + relaysSuffix
	}
	return hub, err
}

// RemoveHub lets the hub at path end with its last user. It does nothing if there is none.
func RemoveHub(path string) error {
	relays := path + relaysSuffix
	return errors.Join(netns.Unpin(path), unpinRelays(relays, nil), os.RemoveAll(relays))
}

// NewHub makes a hub that ends with this process.
func NewHub() (*Hub, error) {
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	return newHub(ns)
}

func newPinned(path string) (*netns.Namespace, error) {
	ns, err := netns.New()
	if err != nil {
		return nil, err
	}
	if err := ns.Pin(path); err != nil {
		ns.Close()
		return nil, err
	}
	return ns, nil
}

// newHub takes over a namespace, which is new or has been a hub.
func newHub(ns *netns.Namespace) (*Hub, error) {
	err := ns.Do(func() error {
		loopback := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}
		address := &netlink.Addr{IPNet: netns.IPNet(netip.PrefixFrom(gateway, 32))}
		return errors.Join(resetSettings(), netlink.AddrReplace(loopback, address))
	})
	hub := &Hub{ns: ns, taken: map[int]bool{}}
	if err == nil {
		err = translate(ns)
		hub.hasRelays = userns.Inside() && errors.Is(err, unix.EPERM)
	}
	if err != nil && !hub.hasRelays {
		ns.Close()
		return nil, fmt.Errorf("setting up sandboxes' network (does the kernel lack nf_tables or its family arp?): %w", err)
	}
	return hub, nil
}

// linkSettings are those that a hub relies on, and that a new namespace copies from the host.
var linkSettings = map[string]string{
	"forwarding": "0",
	// A guest is known by its address, so it must not be able to use another.
	"rp_filter": "1",
	// Tailscale and wg-quick set this. That check would then follow localMark, and refuse every packet.
	"src_valid_mark": "0",
	// The gateway's address is on none of the links that ask for it.
	"arp_ignore": "0",
}

// resetSettings sets them for all links, for new ones and for each, since the kernel heeds the highest.
func resetSettings() error {
	links, err := os.ReadDir("/proc/sys/net/ipv4/conf")
	for _, link := range links {
		for name, value := range linkSettings {
			setErr := netns.Sysctl("ipv4/conf/"+link.Name()+"/"+name, value)
			if !errors.Is(setErr, os.ErrNotExist) { // its machine may have just ended
				err = errors.Join(err, setErr)
			}
		}
	}
	return err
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
		if index != 0 && !h.taken[index] { // the address of slot 0 is the guests' own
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
	relay *netns.Namespace // nil if adopted, or if the hub has no relays
}

func (s *Slot) connect() error {
	guestEnd := netns.End{Namespace: s.ns, Name: guestLink, Addr: guestpb.Address, Gateway: gateway, MAC: guestpb.MAC}
	if s.hub.hasRelays {
		return s.connectByRelay(guestEnd)
	}
	hubEnd := netns.End{Namespace: s.hub.ns, Name: s.linkName(), Group: groupFor(s.Address())}
	hubEnd.Then = func(link netlink.Link) error {
		return errors.Join(s.addRoute(link), addNeighbour(link, guestpb.Address.Addr(), guestpb.MAC))
	}
	return s.joinHub(hubEnd, guestEnd)
}

func (s *Slot) joinHub(hubEnd, otherEnd netns.End) error {
	err := netns.Join(hubEnd, otherEnd, mtu)
	if errors.Is(err, unix.EEXIST) {
		// The kernel is still clearing up after a machine of an earlier agent.
		if err = s.removeLink(); err == nil {
			err = netns.Join(hubEnd, otherEnd, mtu)
		}
	}
	return err
}

// addRoute leads the slot's address to the hub's end of its link.
func (s *Slot) addRoute(link netlink.Link) error {
	return netlink.RouteAdd(&netlink.Route{
		LinkIndex: link.Attrs().Index, Scope: netlink.SCOPE_LINK,
		Dst: netns.IPNet(netip.PrefixFrom(s.Address(), 32)), Src: gateway.AsSlice(),
	})
}

// addNeighbour adds a permanent one. Unlike one that the kernel has asked for, that does not count
// against the host's limit, of 1,024 by default.
func addNeighbour(link netlink.Link, addr netip.Addr, mac net.HardwareAddr) error {
	return netlink.NeighSet(&netlink.Neigh{
		LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: addr.AsSlice(), HardwareAddr: mac,
	})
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
func (s *Slot) GuestPrefix() netip.Prefix { return guestpb.Address }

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
			netlink.LinkSetHardwareAddr(veth, portMAC), // or the bridge would keep the guest's frames
			netlink.LinkSetMaster(veth, bridge), netlink.LinkSetMaster(tap, bridge),
			netlink.LinkSetUp(tap), netlink.LinkSetUp(bridge),
		)
	})
	if err != nil {
		return fmt.Errorf("making a tap device (are the kernel's tun and bridge modules missing?): %w", err)
	}
	return nil
}

// Address is that by which the hub knows the slot's guest.
func (s *Slot) Address() netip.Addr {
	n := s.index*4 + 2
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
		conn, err = dialer.DialContext(ctx, "tcp4", netip.AddrPortFrom(s.Address(), port).String())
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
	s.removeRelay()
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
