// Package sandboxes is a node's table of the sandboxes that run on it. It is the judge of
// placements: it admits a copy or refuses it, starts it, fences it and ends it.
//
// Commands may arrive late, twice or out of order. Two numbers make that safe. A copy is named
// by its sandbox and its epoch, and one that has ended leaves a tombstone, so that it never
// comes back. A command carries its leader's term, and an earlier leader cannot touch a copy
// that a later one has placed.
//
// One mutex, Table.mu, makes each of these atomic:
//
//   - Admission: checking the tombstone and the free memory, taking a warm instance, and booking.
//   - A stop against a start: the stop finds the copy, or the place finds its tombstone.
//   - A pause: the copy leaves the running and joins the frozen, so a resume finds it.
//   - The Status: its count, fingerprint and free memory are of the same moment.
//
// Locks nest in this order: Table.fencing, Table.mu, and then one of a copy's egress, the pool
// and the histories.
package sandboxes

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/mounts"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// Config describes a Table.
type Config struct {
	// Node is this node's name.
	Node      string
	Pool      Pool
	Starter   Starter
	Histories *history.Registry
	// OpenTimeline returns nil for a copy that has no timeline. It is called with the table locked, and may be nil.
	OpenTimeline func(*Copy) Timeline
	// GPUs returns the host's, counting the copies' own as free, or nil. It is called with the table locked.
	GPUs func() *nodepb.GPUs
	// Volumes is needed only for placements that mount some.
	Volumes *mounts.Homes
	// Fence tells the kernel for how much longer each durable copy may send.
	Fence func(remaining map[netip.Addr]time.Duration) error
	// Clock is that of the leases.
	Clock lease.Clock

	// Accepts reports whether the agent takes on a new copy. Changed is told of changes that no
	// reply to a command carries. Both are called with the table locked.
	Accepts func(*nodepb.Place) bool
	Changed func()
	// HostShutdown ends when the host begins to shut down.
	HostShutdown context.Context

	// ReserveMB is the least that a copy counts for, up to its own limit.
	ReserveMB int64
	// FrozenFor is how long a paused sandbox stays in memory.
	FrozenFor time.Duration
	Logger    *slog.Logger
}

// A Table is safe for concurrent use.
type Table struct {
	cfg  Config
	ctx  context.Context
	work sync.WaitGroup // added to only under mu, while !closed

	fencing sync.Mutex // orders what the kernel is told of leases

	mu          sync.Mutex
	closed      bool
	copies      map[ID]*Copy
	starting    tally  // the copies that have no instance yet
	present     tally  // all the copies
	fingerprint uint64 // the sum of the copies'
	usedMB      int64  // the sum of the copies' countedMB
	bookedGPUs  uint32 // the sum of the copies'
	capacity    Capacity
	frozen      frozenSet
	tombstones  tombstones
}

// A tally counts copies by their kind.
type tally struct{ machines, isolates int }

func (n *tally) add(c *Copy, delta int) {
	if c.isIsolate {
		n.isolates += delta
	} else {
		n.machines += delta
	}
}

// New returns an empty table, which has no room until SetCapacity. Its copies' contexts end with ctx.
func New(ctx context.Context, cfg Config) *Table {
	return &Table{
		cfg:        cfg,
		ctx:        ctx,
		copies:     map[ID]*Copy{},
		frozen:     frozenSet{byID: map[ID]*frozen{}},
		tombstones: newTombstones(),
	}
}

// Find returns nil if the copy is not in the table.
func (t *Table) Find(id ID) *Copy {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.copies[id]
}

// Use is Find, for a request which shows that a client has the sandbox.
func (t *Table) Use(id ID) *Copy {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.copies[id]
	if c != nil {
		c.used = true
		t.endReplacedLocked(c)
	}
	return c
}

// FindOnRecord is Find, for a command that a leader sends only to the copy that its record names.
func (t *Table) FindOnRecord(id ID) *Copy {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.copies[id]
	if c != nil {
		t.endReplacedLocked(c)
	}
	return c
}

// endReplacedLocked is for a copy that the record names. If a rollback has placed it, this ends
// the sandbox's earlier copies before it can act, since the leader's Stop may have been lost.
func (t *Table) endReplacedLocked(c *Copy) {
	if c.Place.ReplacesEpoch == 0 || c.hasReplaced {
		return
	}
	c.hasReplaced = true
	for id, earlier := range t.copies {
		if id.Sandbox == c.Place.SandboxId && id.Epoch < c.Place.Epoch {
			t.endLocked(earlier, "")
		}
	}
}

// All returns the copies, also those that are starting.
func (t *Table) All() []*Copy {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.copies))
}

// Tombstone says how a copy has ended. It is zero if that is not known.
func (t *Table) Tombstone(id ID) Tombstone {
	t.mu.Lock()
	defer t.mu.Unlock()
	tombstone, _ := t.tombstones.byID.Peek(id)
	return tombstone
}

// Stop ends a copy, whether it runs, is frozen or has yet to be placed.
func (t *Table) Stop(stop *nodepb.Stop, term uint64) *nodepb.Reply {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := IDOf(stop)
	if c := t.copies[id]; c != nil {
		switch {
		case term < c.term:
			return reply.Stale()
		case stop.OnlyIfUnused && c.used:
			return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_IN_USE}
		}
		t.endLocked(c, "")
	}
	t.evictLocked(id)
	// Its Place may still be on the way, through another scheduler's server.
	if !t.tombstones.byID.Contains(id) {
		t.tombstones.byID.Add(id, Tombstone{})
	}
	return reply.Done()
}

// Fail ends a copy that nobody has asked to end. Its user is told the reason.
func (t *Table) Fail(c *Copy, reason string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endLocked(c, reason)
}

// addLocked adds a copy that has no instance yet.
func (t *Table) addLocked(place *nodepb.Place, term uint64, reserveMB int64) *Copy {
	c := &Copy{
		Place:     place,
		History:   t.cfg.Histories.Open(place.SandboxId),
		isIsolate: place.Spec().IsIsolate(),
		running:   make(chan struct{}),
		term:      term,
		reserveMB: reserveMB,
		countedMB: reserveMB,
	}
	c.ctx, c.cancel = context.WithCancel(t.ctx)
	c.egress.configured = make(chan struct{})
	if place.Durable {
		c.lease = &lease.Lease{Clock: t.cfg.Clock}
	}
	if t.cfg.OpenTimeline != nil {
		c.Timeline = t.cfg.OpenTimeline(c)
	}
	t.copies[c.ID()] = c
	t.present.add(c, 1)
	t.starting.add(c, 1)
	t.bookedGPUs += place.Gpus
	t.fingerprint += nodepb.Fingerprint(place.SandboxId, place.Epoch)
	t.bookLocked(c.countedMB)
	return c
}

func (t *Table) hasLocked(c *Copy) bool { return t.copies[c.ID()] == c }

// removeLocked replaces a copy with its tombstone, after which it cannot be reached.
func (t *Table) removeLocked(c *Copy, tombstone Tombstone) {
	delete(t.copies, c.ID())
	t.present.add(c, -1)
	wasLast := t.cfg.Histories.Close(c.Place.SandboxId)
	switch {
	case tombstone.Paused:
		c.log(t.cfg.Node, api.LevelInfo, "the sandbox was paused")
	case !wasLast: // a rollback has replaced this copy, or has failed
	case tombstone.Reason != "":
		c.log(t.cfg.Node, api.LevelError, "the sandbox ended: "+tombstone.Reason)
	default:
		c.log(t.cfg.Node, api.LevelInfo, "the sandbox was killed, or reached its timeout")
	}
	t.tombstones.add(c, tombstone)
	t.fingerprint -= nodepb.Fingerprint(c.Place.SandboxId, c.Place.Epoch)
	t.bookLocked(-c.countedMB)
	t.bookedGPUs -= c.Place.Gpus

	c.egress.mu.Lock() // an egress config that is on its way must not outlast this
	defer c.egress.mu.Unlock()
	c.cancel()
}

// endLocked removes a copy and destroys its instance. It does nothing the second time.
func (t *Table) endLocked(c *Copy, reason string) {
	if !t.hasLocked(c) {
		return
	}
	t.removeLocked(c, Tombstone{Reason: reason})
	if c.instance == nil {
		t.starting.add(c, -1) // supervise destroys the instance that is on its way
	} else {
		if c.Place.Volumes != nil && !t.closed {
			t.work.Go(func() { c.newMounts(t.cfg.Volumes).Release(t.ctx) })
		}
		c.instance.Destroy()
	}
	if reason != "" {
		t.cfg.Logger.Warn("a sandbox ended by itself", "sandbox", c.Place.SandboxId, "reason", reason)
		t.cfg.Changed()
	}
}

// Close is called once the table's context has ended. It leaves the copies running, without a
// network, for the next agent to adopt, and destroys the frozen.
func (t *Table) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	t.work.Wait()

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.copies {
		if c.instance != nil {
			c.instance.Egress().Shut()
			c.StoreEgressLog(t.cfg.Logger)
			c.instance.Detach()
		}
	}
	for id := range t.frozen.byID {
		t.evictLocked(id)
	}
}
