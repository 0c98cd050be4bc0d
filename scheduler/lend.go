package scheduler

import (
	"fmt"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/state"
)

const (
	lendTick = 100 * time.Millisecond
	// lendTimeout is long, since a busy node must not be taken for a dead one.
	lendTimeout = 2 * time.Second
	// minSilence is how long a node has to fail before its sandboxes are restored elsewhere.
	// It keeps a stall of our own, after which all leases have lapsed, from counting.
	minSilence = 3 * time.Second
)

// A loan is what a node has been granted.
type loan struct {
	offered, taken lease.Time // when these leases end
	failing        time.Time  // since when, or zero
}

// lendKey is held in busy while a node's leases are renewed, or found to have lapsed.
func lendKey(node string) string { return "lending " + node }

// lendLeases passes the region's lease on to the nodes, and gives up on those that
// have let theirs lapse.
func (l *leader) lendLeases() {
	// A node that is silent must never keep another from its lease.
	loans := l.newChores(-1)
	defer loans.finish()
	for l.sleep(lendTick) {
		nodes := map[string]bool{}
		for _, sandbox := range l.record.Tended() {
			if sandbox.Durable() && !sandbox.Paused() && l.isLeased(sandbox) {
				nodes[sandbox.Node] = true
			}
		}
		for node := range nodes {
			if l.regionLease().Sub(l.loans.get(node).taken) > lease.RenewEvery*3/4 {
				loans.try(lendKey(node), func() {
					if !l.lend(node) {
						l.rescue(node)
					}
				})
			}
		}
	}
}

// lendNow is for a copy that has just been named. If it fails, lendLeases goes on trying.
func (l *leader) lendNow(node string) {
	if l.busy.lock(l.ctx, lendKey(node)) == nil {
		defer l.busy.unlock(lendKey(node))
		l.lend(node)
	}
}

// lapseOf returns when a node's leases have certainly ended, also those of earlier leaders.
func (l *leader) lapseOf(node string) lease.Time {
	return max(l.loans.get(node).offered, l.tenure.began.Add(lease.Term)).Add(lease.Wait - lease.Term)
}

// lend reports whether the node answered.
func (l *leader) lend(node string) bool {
	began, timeout := time.Now(), lendTimeout
	if remaining := l.lapseOf(node).Sub(l.clock()); remaining > 0 {
		timeout = min(timeout, max(remaining, commandTimeout))
	}
	send := func(req *nodepb.Lease) *nodepb.Reply {
		reply, _ := l.send(node, &nodepb.Command{Kind: &nodepb.Command_Lease{Lease: req}}, timeout)
		l.loans.edit(node, func(loan *loan) {
			if reply != nil {
				loan.failing = time.Time{}
			} else if loan.failing.IsZero() {
				loan.failing = began
			}
		})
		return reply
	}
	// The node read its clock before this moment, and we led the region after it.
	clock := send(&nodepb.Lease{})
	heard := l.clock()
	if clock == nil || l.log.Prove() != nil {
		return clock != nil
	}
	until := min(heard.Add(lease.Term), l.regionLease()) // read first, so it is of no later generation than the copies
	req := &nodepb.Lease{Incarnation: clock.Report.GetIncarnation(), UntilMs: lease.FromMs(clock.ClockMs).Add(until.Sub(heard)).Ms()}
	for _, sandbox := range l.record.OnNode(node) {
		if sandbox.Durable() && l.isLeased(sandbox) {
			req.Copies = append(req.Copies, &nodepb.Copy{SandboxId: sandbox.Id, Epoch: sandbox.Epoch})
		}
	}
	l.loans.edit(node, func(loan *loan) { loan.offered = max(loan.offered, until) })
	reply := send(req)
	if reply.GetOutcome() == nodepb.Outcome_OUTCOME_DONE {
		l.loans.edit(node, func(loan *loan) { loan.taken = until })
	}
	return reply != nil
}

func hasCheckpoint(s *state.Sandbox) bool { return s.Durability.GetLast() != nil }

// rescue strands the durable sandboxes of a node whose leases have lapsed. One that has
// nowhere to go is left, and loses nothing if the node returns. So are those of a node
// that is restarting.
func (l *leader) rescue(node string) {
	if l.fleet.Node(node).Restarting {
		return
	}
	if failing := l.loans.get(node).failing; l.clock() < l.lapseOf(node) || failing.IsZero() || time.Since(failing) < minSilence {
		return
	}
	for _, sandbox := range l.record.OnNode(node) {
		if !hasCheckpoint(sandbox) || !l.isLeased(sandbox) {
			continue
		}
		o := l.newOffer(&nodepb.Place{Tenant: sandbox.Tenant, From: sandbox.Durability.Last.Saved})
		o.refused[node] = true // it may still gossip
		if _, noRoom := o.probe(); noRoom != nil && !l.standbyCanRun(sandbox) {
			continue
		}
		// If the store cannot be read, its checkpoint is the best that can be had.
		if suspended, _ := l.suspendIfSaved(sandbox, ""); !suspended {
			detail := fmt.Sprintf("node %s let its lease lapse", node)
			l.strand(sandbox, &schedulerpb.Event{Kind: schedulerpb.Event_KIND_NODE_LOST, From: node, Detail: detail})
		}
	}
}
