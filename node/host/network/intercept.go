package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
)

const (
	tcpPort = 1
	udpPort = 53 // an answer has to come from the port that was asked

	// Packets with this mark are the hub's own, whatever their address.
	localMark  = 1
	localTable = 100

	// Guests share the two sockets' queues, so each gets only so many new
	// connections, and so many datagrams, a second.
	packetRate  = 500
	packetBurst = 1000

	// streamBuffer bounds the kernel's memory for one connection, each way.
	streamBuffer   = 512 << 10
	wideBuffer     = 4 << 20
	datagramBuffer = 4 << 20
)

// Intercept returns the sockets that get all of the guests' TCP and UDP. Anything
// else is dropped. A connection's local address is the one that the guest dialled.
//
// It is done with TPROXY, which unlike NAT keeps no table that one guest could fill.
// Once the sockets are closed, new connections go unanswered, so a guest's retries
// carry it over a restart.
func (h *Hub) Intercept() (streams *net.TCPListener, datagrams *Datagrams, err error) {
	err = h.ns.Do(func() error {
		if err := errors.Join(routeLocally(), divert(h.ns)); err != nil {
			return err
		}
		// The node learns of a guest's death from its process.
		config := net.ListenConfig{KeepAlive: -1, Control: setOptions(
			socketOption{unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, streamBuffer / 2},
			socketOption{unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, streamBuffer / 2},
		)}
		config.SetMultipathTCP(false)
		listener, err := config.Listen(context.Background(), "tcp4", fmt.Sprintf(":%d", tcpPort))
		if err != nil {
			return err
		}
		config.Control = setOptions(
			socketOption{unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, datagramBuffer / 2},
			socketOption{unix.SOL_IP, unix.IP_RECVORIGDSTADDR, 1},
		)
		conn, err := config.ListenPacket(context.Background(), "udp4", fmt.Sprintf(":%d", udpPort))
		if err != nil {
			listener.Close()
			return err
		}
		streams = listener.(*net.TCPListener)
		datagrams = &Datagrams{conn.(*net.UDPConn)}
		return nil
	})
	if err != nil {
		return nil, nil, fmt.Errorf(
			"taking sandboxes' traffic (are the kernel's nf_tables, nft_tproxy and nft_limit modules missing?): %w", err)
	}
	return streams, datagrams, nil
}

// Widen lets more be on its way to a guest on one of Intercept's connections. With the
// usual buffer, a download stalls each time that the node has to wait for a CPU.
func Widen(conn *net.TCPConn) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it works without
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, wideBuffer/2)
		})
	}
}

type socketOption struct{ level, name, value int }

// setOptions makes a socket transparent, and sets some further options.
func setOptions(options ...socketOption) func(string, string, syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_TRANSPARENT, 1)
			for _, o := range options {
				// Forcing a buffer's size is refused inside a user namespace.
				if setErr := unix.SetsockoptInt(int(fd), o.level, o.name, o.value); !errors.Is(setErr, unix.EPERM) {
					err = errors.Join(err, setErr)
				}
			}
		})
		return errors.Join(controlErr, err)
	}
}

func routeLocally() error {
	rule := netlink.NewRule()
	rule.Mark = localMark
	rule.Table = localTable
	rule.Priority = localTable
	if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return netlink.RouteReplace(&netlink.Route{
		Table: localTable, Type: unix.RTN_LOCAL, Scope: netlink.SCOPE_HOST, LinkIndex: loopbackIndex,
		Dst: &net.IPNet{IP: net.IPv4zero, Mask: net.CIDRMask(0, 32)},
	})
}

// divert replaces the hub's rules, in one step, with these:
//
//	chain prerouting { policy drop
//		the rule of addFence
//		tcp flags & (syn|ack) == syn update @tcp { iif limit rate over … } drop
//		udp                          update @udp { iif limit rate over … } drop
//		tcp tproxy to :tcpPort mark set localMark accept
//		udp tproxy to :udpPort mark set localMark accept
//		tcp accept    # the node's own connections, whose sockets are not transparent
//	}
func divert(hub *netns.Namespace) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := replaceTable(conn, newTable())
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "prerouting", Type: nftables.ChainTypeFilter,
		Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityMangle, Policy: new(nftables.ChainPolicyDrop),
	})
	err = addFence(conn, chain)
	add := func(protocol byte, verdict expr.VerdictKind, steps ...expr.Any) {
		exprs := []expr.Any{
			&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
			&expr.Cmp{Register: 1, Data: []byte{protocol}},
		}
		exprs = append(exprs, steps...)
		exprs = append(exprs, &expr.Verdict{Kind: verdict})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: exprs})
	}
	overRate := func(name string) []expr.Any {
		set := &nftables.Set{
			Table: table, Name: name, KeyType: nftables.TypeIFIndex, Dynamic: true, HasTimeout: true, Timeout: 5 * time.Second,
		}
		err = errors.Join(err, conn.AddSet(set, nil))
		limit := &expr.Limit{
			Type: expr.LimitTypePkts, Rate: packetRate, Unit: expr.LimitTimeSecond, Burst: packetBurst, Over: true,
		}
		return []expr.Any{
			&expr.Meta{Key: expr.MetaKeyIIF, Register: 1},
			&expr.Dynset{
				SrcRegKey: 1, SetID: set.ID, SetName: name, Operation: unix.NFT_DYNSET_OP_UPDATE, Exprs: []expr.Any{limit},
			},
		}
	}
	tproxy := func(port uint16) []expr.Any {
		return []expr.Any{
			&expr.Immediate{Register: 1, Data: binaryutil.BigEndian.PutUint16(port)},
			&expr.TProxy{Family: unix.NFPROTO_IPV4, RegPort: 1},
			&expr.Immediate{Register: 1, Data: binaryutil.NativeEndian.PutUint32(localMark)},
			&expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1},
		}
	}
	const flagsOffset, syn, ack = 13, 0x02, 0x10
	add(unix.IPPROTO_TCP, expr.VerdictDrop, append([]expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn | ack}, Xor: []byte{0}},
		&expr.Cmp{Register: 1, Data: []byte{syn}},
	}, overRate("tcp")...)...)
	add(unix.IPPROTO_UDP, expr.VerdictDrop, overRate("udp")...)
	add(unix.IPPROTO_TCP, expr.VerdictAccept, tproxy(tcpPort)...)
	add(unix.IPPROTO_UDP, expr.VerdictAccept, tproxy(udpPort)...)
	add(unix.IPPROTO_TCP, expr.VerdictAccept)
	return errors.Join(err, flush(conn, hub))
}
