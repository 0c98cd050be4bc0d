package leases

import (
	"context"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/term"
)

const (
	grantTick = 100 * time.Millisecond
	// grantTimeout is long, since a busy node must not be taken for a dead one.
	grantTimeout = 2 * time.Second
	// minSilence is how long a node has to fail before its sandboxes are restored elsewhere.
	// It keeps a stall of our own, after which all leases have lapsed, from counting.
	minSilence = 3 * time.Second
	// proofSlack is how much shorter a lease may be, so that it needs no barrier of its own.
	proofSlack = lease.RenewEvery / 4
)

// Sender carries commands to nodes.
type Sender interface {
	Send(ctx context.Context, node string, command *nodepb.Command, timeout time.Duration) (*nodepb.Reply, error)
}

// A Granter passes the region's lease on to the nodes that have durable sandboxes. It is safe
// for concurrent use.
//
// A node's lease ends no later than the region's, and no later than lease.Term after a moment at
// which this scheduler is known to have led. So the next leader knows how long to wait for the
// leases that it has not granted. One Raft barrier proves such a moment for all nodes.
type Granter struct {
	term   *term.Term
	region *Region
	sender Sender
	nodes  term.Map[nodeLease]
	// rescan has the next tick look for the nodes that need a lease.
	rescan atomic.Bool

	proving term.Lock // guards the two below, across the barrier
	hasLed  bool
	ledAt   lease.Time
}

// A nodeLease is what one node has been granted.
type nodeLease struct {
	// offered and taken are when the last lease that was sent, and the last that was acknowledged, end.
	offered, taken lease.Time
	// failingSince is zero if the node has answered the last time.
	failingSince time.Time
}

// NewGranter returns a Granter of a region's lease.
func NewGranter(t *term.Term, region *Region, sender Sender) *Granter {
	return &Granter{term: t, region: region, sender: sender}
}

// Run grants leases until the term ends. It calls onLapse again and again for a node that has
// let its lease lapse, and grants that node none until the call returns.
func (g *Granter) Run(onLapse func(node string)) {
	workers := g.term.NewWorkers(term.Unlimited) // a silent node must not keep another from its lease
	var holders map[string]bool
	var scanned time.Time
	for g.term.Sleep(grantTick) {
		if g.rescan.Swap(false) || time.Since(scanned) >= lease.RenewEvery {
			holders = g.findHolders()
			scanned = time.Now()
		}
		until := g.region.until()
		for node := range holders {
			if until.Sub(g.nodes.Get(node).taken) <= lease.RenewEvery*3/4 {
				continue
			}
			workers.TryLocked(&g.term.Locks.NodeLease, node, func() {
				if !g.grant(node) && g.hasLapsed(node) {
					onLapse(node)
				}
			})
		}
	}
}

// findHolders returns the nodes with a copy that the region's lease covers.
func (g *Granter) findHolders() map[string]bool {
	holders := map[string]bool{}
	for _, s := range g.term.Record.DurableOrMoving() {
		switch {
		case !s.Durable() || s.Paused():
		case g.region.Covers(s):
			holders[s.Node] = true
		default: // it is frozen, or soon will be, so it must not wait long once it is covered
			g.rescan.Store(true)
		}
	}
	return holders
}

// GrantNow is for a copy that has just become a sandbox's. If it fails, Run goes on trying.
func (g *Granter) GrantNow(node string) {
	unlock, err := g.term.Locks.NodeLease.Lock(g.term.Context(), node)
	if err != nil {
		return
	}
	defer unlock()
	g.nodes.Edit(node, func(l *nodeLease) { l.taken = 0 }) // what it has taken does not name the new copy
	if !g.grant(node) {
		g.rescan.Store(true)
	}
}

// grant reports whether the node answered. The caller holds its NodeLease lock.
func (g *Granter) grant(node string) bool {
	began := time.Now()
	timeout := grantTimeout
	if remaining := g.lapsesAt(node).Sub(g.region.clock()); remaining > 0 {
		timeout = min(timeout, max(remaining, nodes.CommandTimeout))
	}
	send := func(req *nodepb.Lease) *nodepb.Reply {
		reply, _ := g.sender.Send(g.term.Context(), node, &nodepb.Command{Kind: &nodepb.Command_Lease{Lease: req}}, timeout)
		g.nodes.Edit(node, func(l *nodeLease) {
			if reply != nil {
				l.failingSince = time.Time{}
			} else if l.failingSince.IsZero() {
				l.failingSince = began
			}
		})
		return reply
	}

	// The lease ends by the node's own clock, which it has read before we hear of it.
	clock := send(&nodepb.Lease{})
	heard := g.region.clock()
	if clock == nil {
		return false
	}
	// This comes before the copies are chosen, so that it is of no later generation than they are.
	until, err := g.limitToLeadership(g.region.until())
	if err != nil {
		return true
	}
	req := &nodepb.Lease{
		Incarnation: clock.Report.GetIncarnation(),
		UntilMs:     lease.FromMs(clock.ClockMs).Add(until.Sub(heard)).Ms(),
	}
	for _, s := range g.term.Record.OnNode(node) {
		if s.Durable() && g.region.Covers(s) {
			req.Copies = append(req.Copies, &nodepb.Copy{SandboxId: s.Id, Epoch: s.Epoch})
		}
	}
	g.nodes.Edit(node, func(l *nodeLease) { l.offered = max(l.offered, until) })
	reply := send(req)
	if reply.GetOutcome() == nodepb.Outcome_OUTCOME_DONE {
		g.nodes.Edit(node, func(l *nodeLease) { l.taken = until })
	}
	return reply != nil
}

// limitToLeadership returns wanted, or the little less that the last barrier allows. It takes a
// new barrier only after the region's lease has been renewed, so all nodes share one a round.
func (g *Granter) limitToLeadership(wanted lease.Time) (lease.Time, error) {
	unlock, err := g.proving.Lock(g.term.Context())
	if err != nil {
		return 0, err
	}
	defer unlock()
	if !g.hasLed || wanted.Sub(g.ledAt.Add(lease.Term)) > proofSlack {
		before := g.region.clock()
		if err := g.term.Log.Prove(); err != nil {
			return 0, err
		}
		g.hasLed = true
		g.ledAt = before
	}
	return min(wanted, g.ledAt.Add(lease.Term)), nil
}

// lapsesAt returns when a node's leases have certainly ended, also those of earlier leaders.
func (g *Granter) lapsesAt(node string) lease.Time {
	const drift = lease.Wait - lease.Term
	return max(g.nodes.Get(node).offered, g.region.began.Add(lease.Term)).Add(drift)
}

func (g *Granter) hasLapsed(node string) bool {
	failingSince := g.nodes.Get(node).failingSince
	return g.region.clock() >= g.lapsesAt(node) && !failingSince.IsZero() && time.Since(failingSince) >= minSilence
}
