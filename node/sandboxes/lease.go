package sandboxes

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// A durable copy acts only under a lease. Each of these would fence it alone for most
// of what it can do, and together they also cover a stall of this process:
//
//   - the kernel drops its packets
//   - its egress proxy, and package proxy for its answers, read the clock before they pass anything on
//   - it is frozen

// leaseWait is how long a call or a snapshot waits for a lease that is on its way.
const leaseWait = 500 * time.Millisecond

// ExtendLeases returns once those of the copies that are here can act until that time.
func (t *Table) ExtendLeases(copies []*nodepb.Copy, until lease.Time) {
	if len(copies) == 0 {
		return
	}
	for _, named := range copies {
		if c := t.Find(IDOf(named)); c != nil && c.lease != nil {
			c.lease.Extend(until)
		}
	}
	t.fence()
}

// fence tells the kernel of every durable copy's lease.
func (t *Table) fence() {
	t.fencing.Lock()
	defer t.fencing.Unlock()
	remaining := map[netip.Addr]time.Duration{}
	t.mu.Lock()
	for _, c := range t.copies {
		if c.lease != nil && c.instance != nil && !c.isIsolate {
			remaining[c.instance.Egress().Address()] = c.lease.Until().Sub(t.cfg.Clock())
		}
	}
	t.mu.Unlock()
	if err := t.cfg.Fence(remaining); err != nil {
		t.cfg.Logger.Error("telling the kernel of leases", "error", err)
	}
}

// enforceLease returns when a durable copy has left the table, or the agent stops.
func (t *Table) enforceLease(c *Copy) {
	if c.isIsolate { // which sends no packets of its own
		c.freezeWhileUnleased(t.cfg.HostShutdown, t.cfg.Logger)
		return
	}
	t.fence()
	c.freezeWhileUnleased(t.cfg.HostShutdown, t.cfg.Logger)
	<-c.ctx.Done()
	if t.ctx.Err() == nil {
		t.fence() // or a later guest with its address would be bound
	}
}

// freezeWhileUnleased returns when the copy ends or its host shuts down. For that it is thawed,
// since it cannot be saved otherwise. The other two fences stay.
func (c *Copy) freezeWhileUnleased(hostShutdown context.Context, logger *slog.Logger) {
	// A copy that has just started or been adopted has a term in which to get its first.
	first, cancel := context.WithTimeout(c.ctx, lease.Term)
	_ = c.lease.Await(first)
	cancel()

	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	defer context.AfterFunc(hostShutdown, cancel)()
	for ctx.Err() == nil && c.lease.AwaitLapse(ctx) == nil {
		logger.Warn("a durable sandbox has no lease, and is frozen", "sandbox", c.Place.SandboxId)
		err := c.instance.FreezeWhile(c.ctx, func() error {
			_ = c.lease.Await(ctx)
			return c.ctx.Err()
		})
		if err != nil && c.ctx.Err() == nil {
			logger.Error("freezing or thawing a sandbox", "sandbox", c.Place.SandboxId, "error", err)
		}
		_ = c.lease.Await(ctx)
	}
}

// Lease returns nil for an ordinary sandbox. A nil lease is always valid.
func (c *Copy) Lease() *lease.Lease { return c.lease }

// AwaitLease waits a moment for a lease that has lapsed.
func (c *Copy) AwaitLease(ctx context.Context) error {
	if c.lease.Valid() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, leaseWait)
	defer cancel()
	return c.lease.Await(ctx)
}

// AwaitLeaseToSave is AwaitLease for a snapshot, which nobody repeats. So it waits a whole term
// for the first lease, which after a restart comes only with the leader's next renewal.
//
// A shutdown's save needs no lease, since it counts only if the record still names the copy.
func (c *Copy) AwaitLeaseToSave(ctx context.Context, snapshotID string) error {
	if snapshotID == nodepb.ShutdownID(c.Place.SandboxId, c.Place.Epoch) {
		return nil
	}
	if c.lease != nil && c.lease.Until() == 0 {
		first, cancel := context.WithTimeout(ctx, lease.Term)
		defer cancel()
		if err := c.lease.Await(first); err != nil {
			return err
		}
	}
	return c.AwaitLease(ctx)
}
