package policy

import (
	"fmt"
	"net/netip"
	"slices"
)

// A Guard has the operator's limits, which no tenant can lift.
type Guard struct {
	// Allow opens ranges that are closed by default. The host's own addresses and the
	// control plane's are opened only by an entry for exactly that address.
	Allow []netip.Prefix
	// Deny closes more. Allow beats it.
	Deny []netip.Prefix
	// IsHost and IsControlPlane may be nil.
	IsHost, IsControlPlane func(netip.Addr) bool
}

type closedRange struct {
	prefix netip.Prefix
	what   string
}

var closedRanges = func() (ranges []closedRange) {
	for _, group := range [][]string{
		{"metadata", "168.63.129.16/32", "192.0.0.0/24"}, // Azure's and Oracle's
		{"loopback", "127.0.0.0/8", "::1/128"},
		{"private", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"},
		{"carrier NAT", "100.64.0.0/10"},
		{"link-local", "169.254.0.0/16", "fe80::/10"},
		{"unique-local", "fc00::/7", "fec0::/10"},
		{"multicast", "224.0.0.0/4", "ff00::/8"},
		// The IPv6 ranges here can have an IPv4 address inside.
		{"reserved", "0.0.0.0/8", "240.0.0.0/4", "::/96", "64:ff9b::/96", "64:ff9b:1::/48", "2001::/32", "2002::/16"},
	} {
		for _, text := range group[1:] {
			ranges = append(ranges, closedRange{netip.MustParsePrefix(text), group[0]})
		}
	}
	return ranges
}()

// Lists reports whether the operator has opened an address by name.
func (g *Guard) Lists(addr netip.Addr) bool {
	return slices.ContainsFunc(g.Allow, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Check judges an address.
func (g *Guard) Check(addr netip.Addr) Verdict {
	refuse := func(format string, args ...any) Verdict {
		return Verdict{Operators: true, Rule: fmt.Sprintf(format, args...) + " (an operator can open it with --egress-allow)"}
	}
	addr = addr.Unmap().WithZone("")
	if slices.Contains(g.Allow, netip.PrefixFrom(addr, addr.BitLen())) {
		return Verdict{Allowed: true}
	}
	if !g.Lists(addr) {
		for _, r := range closedRanges {
			if r.prefix.Contains(addr) {
				return refuse("the %s range %s", r.what, r.prefix)
			}
		}
		for _, prefix := range g.Deny {
			if prefix.Contains(addr) {
				return refuse("--egress-deny %s", prefix)
			}
		}
	}
	switch {
	case g.IsControlPlane != nil && g.IsControlPlane(addr):
		return refuse("an address of the control plane")
	case g.IsHost != nil && g.IsHost(addr):
		return refuse("an address of the host itself")
	}
	return Verdict{Allowed: true}
}
