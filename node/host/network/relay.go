package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/proto/guestpb"
)

// Recent kernels forbid a user namespace to rewrite packets as translate does, but allow it NAT.
// There each slot has a relay: one more namespace, between the guest's and the hub.
//
//	guest ──veth──> relay: NAT between the guest's address and the slot's ──veth──> hub
//
// A relay has no address, and counts its own connections, so a guest can fill no table but its own.
// The hub's end of the link is in group 0, and carries the slot's address.

const (
	// relaysSuffix, after the path of a hub's pin, names the folder of its relays' pins.
	relaysSuffix = ".relays"

	linkToGuest, linkToHub = "guest", "hub"
)

// The two ends of the link between a relay and the hub.
var relayMAC, hubMAC = net.HardwareAddr{6, 0, 0, 0, 0, 4}, net.HardwareAddr{6, 0, 0, 0, 0, 5}

var relaySettings = map[string]string{
	"ipv4/conf/all/forwarding": "1",
	"ipv4/conf/all/rp_filter":  "0", // the highest of this and a link's own counts
	// A guest must not be able to use another address, in a packet or in a request for ARP.
	"ipv4/conf/" + linkToGuest + "/rp_filter": "1",
	// The relay answers for the gateway, at once.
	"ipv4/conf/" + linkToGuest + "/proxy_arp":    "1",
	"ipv4/neigh/" + linkToGuest + "/proxy_delay": "0",
	// A packet that seems to be outside its window would otherwise go untranslated.
	"netfilter/nf_conntrack_tcp_be_liberal": "1",
}

// connectByRelay is connect, for a hub that cannot translate.
func (s *Slot) connectByRelay(guestEnd netns.End) (err error) {
	if s.relay, err = netns.New(); err != nil {
		return err
	}
	hubEnd := netns.End{Namespace: s.hub.ns, Name: s.linkName(), MAC: hubMAC, Then: func(link netlink.Link) error {
		return errors.Join(s.addRoute(link), addNeighbour(link, s.Address(), relayMAC))
	}}
	toHub := netns.End{Namespace: s.relay, Name: linkToHub, MAC: relayMAC, Then: func(link netlink.Link) error {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK)}
		return errors.Join(netlink.RouteAdd(route), addNeighbour(link, gateway, hubMAC))
	}}
	toGuest := netns.End{Namespace: s.relay, Name: linkToGuest, Then: func(link netlink.Link) error {
		guest := guestpb.Address.Addr()
		to := netns.IPNet(netip.PrefixFrom(guest, 32))
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: to, Scope: netlink.SCOPE_LINK}
		err := errors.Join(netlink.RouteAdd(route), addNeighbour(link, guest, guestpb.MAC))
		for name, value := range relaySettings {
			err = errors.Join(err, netns.Sysctl(name, value))
		}
		return err
	}}
	if err := addNAT(s.relay, s.Address()); err != nil {
		return fmt.Errorf("setting up NAT (are the kernel's nft_chain_nat, nft_nat and nft_ct modules missing?): %w", err)
	}
	if err := s.joinHub(hubEnd, toHub); err != nil {
		return err
	}
	if err := netns.Join(toGuest, guestEnd, mtu); err != nil || s.hub.relayPins == "" {
		return err
	}
	if err := errors.Join(os.MkdirAll(s.hub.relayPins, 0o700), netns.Unpin(s.relayPin())); err != nil {
		return err
	}
	return s.relay.Pin(s.relayPin())
}

// addNAT gives a relay these rules. The last is above the hub's own rates, and only bounds the table.
//
//	prerouting   iifname hub dnat to GUEST
//	postrouting  oifname hub snat to SLOT
//	forward      iifname guest ct state new limit rate over … drop
func addNAT(relay *netns.Namespace, slot netip.Addr) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "addresses"})
	add := func(chain nftables.Chain, side expr.MetaKey, link string, steps ...expr.Any) {
		chain.Table = table
		onLink := []expr.Any{&expr.Meta{Key: side, Register: 1}, &expr.Cmp{Register: 1, Data: []byte(link + "\x00")}}
		conn.AddRule(&nftables.Rule{Table: table, Chain: conn.AddChain(&chain), Exprs: append(onLink, steps...)})
	}
	rewrite := func(kind expr.NATType, to netip.Addr) []expr.Any {
		return []expr.Any{
			&expr.Immediate{Register: 1, Data: to.AsSlice()},
			&expr.NAT{Type: kind, Family: unix.NFPROTO_IPV4, RegAddrMin: 1},
		}
	}
	add(nftables.Chain{
		Name: "prerouting", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityNATDest,
	}, expr.MetaKeyIIFNAME, linkToHub, rewrite(expr.NATTypeDestNAT, guestpb.Address.Addr())...)
	add(nftables.Chain{
		Name: "postrouting", Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	}, expr.MetaKeyOIFNAME, linkToHub, rewrite(expr.NATTypeSourceNAT, slot)...)
	isNew, none := binaryutil.NativeEndian.PutUint32(expr.CtStateBitNEW), make([]byte, 4)
	add(nftables.Chain{
		Name: "forward", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
	}, expr.MetaKeyIIFNAME, linkToGuest,
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: isNew, Xor: none},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: none},
		&expr.Limit{
			Type: expr.LimitTypePkts, Rate: 2 * packetRate, Unit: expr.LimitTimeSecond, Burst: 2 * packetBurst, Over: true,
		},
		&expr.Verdict{Kind: expr.VerdictDrop})
	return flush(conn, relay)
}

// relayPin keeps the relay, which has no process, while the agent restarts.
func (s *Slot) relayPin() string { return filepath.Join(s.hub.relayPins, strconv.Itoa(s.index)) }

func (s *Slot) removeRelay() {
	if s.relay != nil {
		s.relay.Close()
	}
	if s.hub.relayPins != "" {
		_ = netns.Unpin(s.relayPin()) // the next Sweep tries again
	}
}

// Sweep removes what an earlier process has left of slots that have not been adopted.
func (h *Hub) Sweep() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return unpinRelays(h.relayPins, h.taken)
}

func unpinRelays(dir string, spared map[int]bool) (err error) {
	pins, _ := os.ReadDir(dir) // a hub without relays has no such folder
	for _, pin := range pins {
		if index, _ := strconv.Atoi(pin.Name()); !spared[index] {
			err = errors.Join(err, netns.Unpin(filepath.Join(dir, pin.Name())))
		}
	}
	return err
}
