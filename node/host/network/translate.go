package network

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/proto/guestpb"
)

// Every guest has the address guestpb.Address, so that its sockets outlast a restore. The hub
// knows it by its slot's address instead, and rewrites each packet. It reads that address from the
// group of the slot's link, so that a new slot needs no change of the rules, and there is no table
// of connections for a guest to fill.
//
// A link in group 0 is left alone. Its machine has run since an earlier release, with its slot's address,
// or is behind a relay.

// Offsets in the headers of IPv4 and of ARP.
const (
	checksumOffset, sourceOffset, destinationOffset = 10, 12, 16
	senderOffset, targetOffset                      = 14, 24
)

// The hooks of the family arp.
const arpIn, arpOut = 0, 1

// beforeReassembly is early enough that two guests' fragments are never taken for one packet's.
const beforeReassembly = -450

// groupFor returns the group whose bytes, as a rule reads them, are an address.
func groupFor(addr netip.Addr) uint32 { return binary.NativeEndian.Uint32(addr.AsSlice()) }

// translate replaces the hub's rules of translation, in one step, with these:
//
//	ip prerouting   iifgroup != 0 ip saddr != GUEST drop
//	                iifgroup != 0 ip saddr set iifgroup
//	ip postrouting  oifgroup != 0 ip daddr set GUEST
//	arp input       iifgroup != 0 arp saddr ip set 0.0.0.0
//	arp output      oifgroup != 0 arp daddr ip set GUEST
//
// The kernel answers an ARP request from 0.0.0.0 without asking for a route to its sender, and
// without an entry in the table of neighbours, which the whole host shares.
func translate(hub *netns.Namespace) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	ip := replaceTable(conn, &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "addresses"})
	arp := replaceTable(conn, &nftables.Table{Family: nftables.TableFamilyARP, Name: "addresses"})
	// Each rule begins with the group in register 1.
	addChain := func(
		table *nftables.Table, name string, hook nftables.ChainHook, group expr.MetaKey, rules ...[]expr.Any,
	) {
		chain := conn.AddChain(&nftables.Chain{
			Table: table, Name: name, Type: nftables.ChainTypeFilter,
			Hooknum: &hook, Priority: nftables.ChainPriorityRef(beforeReassembly),
		})
		for _, steps := range rules {
			hasGroup := []expr.Any{
				&expr.Meta{Key: group, Register: 1},
				&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
			}
			conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: append(hasGroup, steps...)})
		}
	}
	guest := &expr.Immediate{Register: 1, Data: guestpb.Address.Addr().AsSlice()}
	nobody := &expr.Immediate{Register: 1, Data: netip.IPv4Unspecified().AsSlice()}
	dropForged := []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: 4},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: guest.Data},
		&expr.Verdict{Kind: expr.VerdictDrop},
	}
	addChain(ip, "in", unix.NF_INET_PRE_ROUTING, expr.MetaKeyIIFGROUP, dropForged, []expr.Any{setInIP(sourceOffset)})
	addChain(ip, "out", unix.NF_INET_POST_ROUTING, expr.MetaKeyOIFGROUP, []expr.Any{guest, setInIP(destinationOffset)})
	addChain(arp, "in", arpIn, expr.MetaKeyIIFGROUP, []expr.Any{nobody, setAddress(senderOffset)})
	addChain(arp, "out", arpOut, expr.MetaKeyOIFGROUP, []expr.Any{guest, setAddress(targetOffset)})
	return flush(conn, hub)
}

// flush applies changes to a namespace. Left to enter that itself, the library would then return to
// the host's, which a user namespace's root may not.
func flush(conn *nftables.Conn, ns *netns.Namespace) error { return ns.Do(conn.Flush) }

// replaceTable empties a table, or adds it.
func replaceTable(conn *nftables.Conn, table *nftables.Table) *nftables.Table {
	conn.AddTable(table)
	conn.DelTable(table) // which fails unless there is one
	return conn.AddTable(table)
}

// setAddress writes register 1 into a header.
func setAddress(offset uint32) *expr.Payload {
	return &expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: 4,
	}
}

// setInIP is setAddress, and mends the checksums of IP, TCP and UDP.
func setInIP(offset uint32) *expr.Payload {
	write := setAddress(offset)
	write.CsumType = expr.CsumTypeInet
	write.CsumOffset = checksumOffset
	write.CsumFlags = unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR
	return write
}
