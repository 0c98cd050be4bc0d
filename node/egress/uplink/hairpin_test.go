package uplink

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/tools/test/need"
)

// These exist only in the test's two namespaces, which have no other links.
var (
	privateAddr  = netip.MustParseAddr("10.0.0.2")
	routerAddr   = netip.MustParseAddr("10.0.0.1")
	publicAddr   = netip.MustParseAddr("203.0.113.7")
	strangerAddr = netip.MustParseAddr("198.51.100.9")
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// behindNAT returns a host whose router sends connections to publicAddr back to its port 22, from source.
func behindNAT(t *testing.T, source netip.Addr) (host, router *netns.Namespace) {
	newNamespace := func() *netns.Namespace {
		ns, err := netns.New()
		check(t, err)
		t.Cleanup(func() { ns.Close() })
		return ns
	}
	host, router = newNamespace(), newNamespace()
	check(t, netns.Join(
		netns.End{Namespace: host, Name: "eth0", Addr: netip.PrefixFrom(privateAddr, 24), Gateway: routerAddr},
		netns.End{Namespace: router, Name: "lan", Addr: netip.PrefixFrom(routerAddr, 24)}, 1500))
	check(t, router.Do(func() error {
		return errors.Join(netns.Sysctl("ipv4/ip_forward", "1"), netns.Configure("lan", netip.PrefixFrom(strangerAddr, 32)))
	}))

	rules, err := nftables.New(nftables.WithNetNSFd(router.FD()))
	check(t, err)
	table := rules.AddTable(&nftables.Table{Name: "nat", Family: nftables.TableFamilyIPv4})
	translate := func(name string, hook *nftables.ChainHook, destination, to netip.Addr, nat *expr.NAT) {
		chain := rules.AddChain(&nftables.Chain{
			Name: name, Table: table, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: nftables.ChainPriorityFilter,
		})
		nat.Family, nat.RegAddrMin = unix.NFPROTO_IPV4, 1
		rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: 16, Len: 4},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: destination.AsSlice()},
			&expr.Immediate{Register: 1, Data: to.AsSlice()},
			&expr.Immediate{Register: 2, Data: []byte{0, 22}},
			nat,
		}})
	}
	toPort22 := &expr.NAT{Type: expr.NATTypeDestNAT, RegProtoMin: 2}
	translate("in", nftables.ChainHookPrerouting, publicAddr, privateAddr, toPort22)
	translate("out", nftables.ChainHookPostrouting, privateAddr, source, &expr.NAT{Type: expr.NATTypeSourceNAT})
	check(t, rules.Flush())
	return host, router
}

func listenIn(t *testing.T, ns *netns.Namespace, network string) {
	check(t, ns.Do(func() error {
		listener, err := net.Listen(network, ":22")
		if err == nil {
			t.Cleanup(func() { listener.Close() })
		}
		return err
	}))
}

func TestAPublicAddressBehindNATIsTheHosts(t *testing.T) {
	need.Root(t)
	for name, c := range map[string]struct {
		source  netip.Addr
		network string
		port    uint16
	}{
		"a cloud's NAT":             {publicAddr, "tcp4", 22},
		"a server on both families": {publicAddr, "tcp", 22},
		"a router's forwarded port": {routerAddr, "tcp4", 2222},
	} {
		t.Run(name, func(t *testing.T) {
			host, router := behindNAT(t, c.source)
			listenIn(t, host, c.network)
			listenIn(t, router, "tcp4")
			u, err := Open(Config{Namespace: host.Path()})
			check(t, err)
			defer u.Close()
			if u.IsHost(publicAddr) {
				t.Fatal("the address is on a link of the host's, so this tests nothing")
			}

			conn, err := u.DialElsewhere(t.Context(), netip.AddrPortFrom(strangerAddr, 22))
			check(t, err)
			defer conn.Close()
			_, err = u.DialElsewhere(t.Context(), netip.AddrPortFrom(publicAddr, c.port))
			if !errors.Is(err, ErrOwnAddress) {
				t.Errorf("dialling the public address: %v", err)
			}
			if !u.IsHost(publicAddr) || u.IsHost(strangerAddr) {
				t.Errorf("the host's: the public address %v, the stranger's %v", u.IsHost(publicAddr), u.IsHost(strangerAddr))
			}
		})
	}
}
