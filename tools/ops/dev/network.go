package dev

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"skerry.dev/skerry/node/host/netns"
)

const (
	bridgeName = "backbone"
	subnetBits = 24
	mtu        = 1500
)

var gatewayAddr = netip.AddrFrom4([4]byte{10, 191, 0, 1})

func regionAddr(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 191, 0, byte(11 + i)}) }

// A network is a namespace for each region, joined by a bridge in the gateway's.
// Nothing is added to the host's namespace, so worlds cannot collide, and all of
// it ends with the world's processes.
//
// It is one subnet without routes, so that a region's eth0 can be set down and
// up again.
type network map[string]*netns.Namespace // by region; the gateway's is ""

func newNetwork(regions []place) (_ network, err error) {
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
	for i, region := range regions {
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
