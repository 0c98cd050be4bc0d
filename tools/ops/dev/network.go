package dev

import (
	"fmt"
	"math/rand/v2"
	"net/netip"

	"github.com/vishvananda/netlink"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/node/host/osthread"
)

const (
	bridgeName = "backbone"
	subnetBits = 24
	mtu        = 1500
)

var gatewayAddr = netip.AddrFrom4([4]byte{10, 191, 0, 1})

func regionAddr(i int) netip.Addr { return regionAddrBeside(gatewayAddr, i) }

func regionAddrBeside(gateway netip.Addr, i int) netip.Addr {
	addr := gateway.As4()
	addr[3] = byte(11 + i)
	return netip.AddrFrom4(addr)
}

// A network is a namespace for each region, joined by a bridge in the gateway's.
// Nothing is added to the host's namespace, so worlds cannot collide, and all of
// it ends with the world's processes.
//
// It is one subnet without routes, so that a region's eth0 can be set down and
// up again.
type network map[string]*netns.Namespace // by region; the gateway's is ""; empty on loopback

// mayLeave reports whether a node in a region's namespace could go out from ours. An ordinary
// user's could not, so such a world has no namespaces, and is on addresses of the host's loopback.
func mayLeave() bool {
	own, err := netns.Open("/proc/self/ns/net")
	if err != nil {
		return false
	}
	defer own.Close()
	return own.Do(func() error { return nil }) == nil
}

// newLoopback returns the first of 256 such addresses, which no other world is likely to have.
func newLoopback() netip.Addr {
	return netip.AddrFrom4([4]byte{127, byte(1 + rand.N(254)), byte(rand.N(256)), 1})
}

// within runs fn on a thread of its own, in ns unless that is nil.
func within(ns *netns.Namespace, fn func() error) error {
	if ns == nil {
		return osthread.Disposable(fn)
	}
	return ns.Do(fn)
}

func newNetwork(cfg Config) (_ network, err error) {
	if cfg.loopback.IsValid() {
		return network{}, nil
	}
	backbone, err := netns.New()
	if err != nil {
		return nil, err
	}
	n := network{"": backbone}
	defer func() {
		if err != nil {
			n.close()
		}
	}()
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name = bridgeName
	// Without an address of its own, a bridge takes its lowest port's, which changes as ports are added.
	bridge.HardwareAddr = []byte{0x02, 0, 0, 0, 0, 1}
	err = backbone.Do(func() error {
		if err := netlink.LinkAdd(bridge); err != nil {
			return fmt.Errorf("making a bridge (is the kernel's bridge module missing?): %w", err)
		}
		return netns.Configure(bridgeName, netip.PrefixFrom(gatewayAddr, subnetBits))
	})
	if err != nil {
		return nil, err
	}
	for i, region := range places[:cfg.Regions] {
		ns, err := netns.New()
		if err != nil {
			return nil, err
		}
		n[region.name] = ns
		port := netns.End{Namespace: backbone, Name: region.name}
		inside := netns.End{Namespace: ns, Name: "eth0", Addr: netip.PrefixFrom(regionAddr(i), subnetBits)}
		if err := netns.Join(port, inside, mtu); err != nil {
			return nil, err
		}
		err = backbone.Do(func() error {
			link, err := netlink.LinkByName(port.Name)
			if err != nil {
				return err
			}
			return netlink.LinkSetMaster(link, bridge)
		})
		if err != nil {
			return nil, fmt.Errorf("connecting region %s: %w", region.name, err)
		}
	}
	return n, nil
}

func (n network) close() {
	for _, ns := range n {
		ns.Close()
	}
}
