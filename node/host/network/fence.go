package network

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"skerry.dev/skerry/proto/guestpb"
)

// A durable guest's address is in the set "durable" for as long as it runs, and in
// "leased" until its lease ends. The kernel removes it from that by itself.

func newTable() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyIPv4, Name: "skerry"}
}

func fenceSets(table *nftables.Table) (durable, leased *nftables.Set) {
	return &nftables.Set{Table: table, Name: "durable", KeyType: nftables.TypeIPAddr},
		&nftables.Set{Table: table, Name: "leased", KeyType: nftables.TypeIPAddr, HasTimeout: true}
}

// addFence adds this rule. It spares the node's own connections to the guest's daemon.
//
//	ip saddr @durable ip saddr != @leased ip daddr != GUESTS drop
func addFence(conn *nftables.Conn, chain *nftables.Chain) error {
	durable, leased := fenceSets(chain.Table)
	err := errors.Join(conn.AddSet(durable, nil), conn.AddSet(leased, nil))
	guests := guestpb.Addresses.Addr().AsSlice()[:guestpb.Addresses.Bits()/8]
	conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: 4},
		&expr.Lookup{SourceRegister: 1, SetID: durable.ID, SetName: durable.Name},
		&expr.Lookup{SourceRegister: 1, SetID: leased.ID, SetName: leased.Name, Invert: true},
		&expr.Payload{
			DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destinationOffset, Len: uint32(len(guests)),
		},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: guests},
		&expr.Verdict{Kind: expr.VerdictDrop},
	}})
	return err
}

// Fence lets each of these guests send for so much longer, and no other is bound any
// more. It is called after Intercept.
func (h *Hub) Fence(remaining map[netip.Addr]time.Duration) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	durable, leased := fenceSets(newTable())
	conn.FlushSet(durable)
	conn.FlushSet(leased)
	var bound, allowed []nftables.SetElement
	for addr, d := range remaining {
		bound = append(bound, nftables.SetElement{Key: addr.AsSlice()})
		if d >= time.Millisecond { // zero would mean for ever
			allowed = append(allowed, nftables.SetElement{Key: addr.AsSlice(), Timeout: d})
		}
	}
	// A message's elements have to fit in 64 KiB.
	const perMessage = 1024
	for set, elements := range map[*nftables.Set][]nftables.SetElement{durable: bound, leased: allowed} {
		for part := range slices.Chunk(elements, perMessage) {
			err = errors.Join(err, conn.SetAddElements(set, part))
		}
	}
	return errors.Join(err, flush(conn, h.ns))
}
