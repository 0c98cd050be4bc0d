package dev

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
)

// A Cut says which of a region's packets are dropped.
type Cut string

// The cuts.
const (
	CutAll Cut = "all"
	// CutInbound and CutOutbound are one-way.
	CutInbound  Cut = "inbound"
	CutOutbound Cut = "outbound"
	// CutRegions leaves the region in reach of the gateway, and CutGateway of the other regions.
	CutRegions Cut = "regions"
	CutGateway Cut = "gateway"
)

const healTimeout = time.Minute

// timeLimited wraps a fault so that it heals after the request's limit, even if its caller has died by then.
func (w *world) timeLimited(inject func(url.Values) error) func(context.Context, url.Values) error {
	return func(_ context.Context, q url.Values) error {
		limit, err := time.ParseDuration(q.Get("limit"))
		if err != nil {
			return err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.undo != nil {
			w.undo.Stop()
		}
		w.undo = time.AfterFunc(limit, func() {
			ctx, cancel := context.WithTimeout(context.Background(), healTimeout)
			defer cancel()
			if err := w.heal(ctx); err != nil {
				fmt.Fprintln(w.cfg.Out, "Undoing a drill's fault:", err)
			}
		})
		return inject(q)
	}
}

// kill returns once the named processes have ended. The caller holds mu.
func (w *world) kill(names []string) error {
	chosen, err := w.named(names)
	for _, p := range chosen {
		_ = p.cmd.Process.Kill() // it may have ended
		w.killed = append(w.killed, p.Name)
	}
	for _, p := range chosen {
		<-p.done
	}
	return err
}

// forgetFaults returns what has been killed. The caller holds mu.
func (w *world) forgetFaults() (killed []string) {
	if w.undo != nil {
		w.undo.Stop()
	}
	w.undo = nil
	killed = w.killed
	w.killed = nil
	return killed
}

func (w *world) heal(ctx context.Context) (err error) {
	w.mu.Lock()
	killed := w.forgetFaults()
	for at := range w.network {
		err = errors.Join(err, w.network.edit(at, (*nftables.Conn).DelTable))
	}
	w.mu.Unlock()
	if len(killed) == 0 {
		return err
	}
	return errors.Join(err, w.restart(ctx, killed))
}

// edit changes the table of drops in a namespace, and makes it first if need be.
func (n network) edit(at string, edit func(*nftables.Conn, *nftables.Table)) error {
	conn, err := nftables.New(nftables.WithNetNSFd(n[at].FD()))
	if err != nil {
		return err
	}
	edit(conn, conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "partition"}))
	return conn.Flush()
}

// cut drops packets on their way in. What the region sends is dropped where it would
// arrive, since a sender is told of a drop on its own host.
func (n network) cut(region string, cut Cut) error {
	if len(n) == 0 {
		return errors.New("an ordinary user's regions share the host's loopback; to cut one off, run `skerry dev` as root")
	}
	var own netip.Addr
	others := map[string]netip.Addr{}
	if cut != CutRegions {
		others[""] = gatewayAddr
	}
	for i, p := range places[:len(n)-1] {
		if p.name == region {
			own = regionAddr(i)
		} else if cut != CutGateway {
			others[p.name] = regionAddr(i)
		}
	}
	if !own.IsValid() || !slices.Contains([]Cut{CutAll, CutInbound, CutOutbound, CutRegions, CutGateway}, cut) {
		return fmt.Errorf("there is no region %.80q, or no cut %.80q", region, cut)
	}
	var errs []error
	for other, addr := range others {
		if cut != CutOutbound {
			errs = append(errs, n.drop(region, addr))
		}
		if cut != CutInbound {
			errs = append(errs, n.drop(other, own))
		}
	}
	return errors.Join(errs...)
}

// drop makes a namespace drop every packet from an address.
func (n network) drop(at string, from netip.Addr) error {
	const sourceOffset = 12 // in an IPv4 header
	return n.edit(at, func(conn *nftables.Conn, table *nftables.Table) {
		chain := conn.AddChain(&nftables.Chain{
			Table:    table,
			Name:     "input",
			Type:     nftables.ChainTypeFilter,
			Hooknum:  nftables.ChainHookInput,
			Priority: nftables.ChainPriorityFilter,
		})
		conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: sourceOffset, Len: 4},
			&expr.Cmp{Register: 1, Data: from.AsSlice()},
			&expr.Verdict{Kind: expr.VerdictDrop},
		}})
	})
}
