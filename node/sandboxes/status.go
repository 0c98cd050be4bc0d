package sandboxes

import (
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/telemetry"
)

// A Capacity is what the host could give to sandboxes when it was last measured.
type Capacity struct {
	UsableMB int64
	// ForSuspendedMB is what a suspended sandbox may have on top of that, once idle ones have made room.
	ForSuspendedMB int64
	// Pressure says why the node takes no new sandboxes, or is empty.
	Pressure string
}

// Running returns the copies that have started, the memory that is booked for the other copies,
// and the memory that the pool and the frozen use.
func (t *Table) Running() (running []*Copy, startingMB, cachedMB int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	running = make([]*Copy, 0, len(t.copies))
	for _, c := range t.copies {
		if c.instance != nil {
			running = append(running, c)
		} else {
			startingMB += c.countedMB
		}
	}
	return running, startingMB, t.frozen.memoryMB + t.cfg.Pool.MemoryMB()
}

// SetCapacity takes a new measurement, with what the running copies really used in it.
func (t *Table) SetCapacity(capacity Capacity, usedMB map[*Copy]int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.capacity = capacity
	var growthMB int64
	for c, realMB := range usedMB {
		if t.hasLocked(c) {
			countedMB := max(realMB, c.reserveMB)
			growthMB += countedMB - c.countedMB
			c.countedMB = countedMB
		}
	}
	t.bookLocked(growthMB)
}

// bookLocked books memory, and leaves what remains to the pool and then to the frozen.
func (t *Table) bookLocked(mb int64) {
	t.usedMB += mb
	t.cfg.Pool.SetBudget(t.freeMBLocked())
	t.trimFrozenLocked()
}

// freeMBLocked is what new sandboxes may take.
func (t *Table) freeMBLocked() int64 { return max(0, t.capacity.UsableMB-t.usedMB) }

func (t *Table) freeForSuspendedMBLocked() int64 {
	return max(0, t.capacity.UsableMB+t.capacity.ForSuspendedMB-t.usedMB)
}

// A Status is the table at one moment.
type Status struct {
	// Copies includes those that are Starting, but not the Frozen, which are paused.
	Copies, Starting, Frozen uint32
	// Isolates are among the Copies.
	Isolates uint32
	// Fingerprint is the sum of the copies' nodepb.Fingerprint.
	Fingerprint uint64
	// FreeMB is what new sandboxes may take. A suspended one may have IdleMB more.
	FreeMB, IdleMB int64
	Pressure       string
	// Stock is the pool's. A warm instance is either in it or among the copies.
	Stock map[string]*nodepb.Stock
	// GPUs is nil if the node has not been given any.
	GPUs *nodepb.GPUs
}

// Status takes no longer for more copies.
func (t *Table) Status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Status{
		Copies:      uint32(len(t.copies)),
		Isolates:    uint32(t.present.isolates),
		Starting:    uint32(t.starting.machines + t.starting.isolates),
		Frozen:      uint32(len(t.frozen.byID)),
		Fingerprint: t.fingerprint,
		FreeMB:      t.freeMBLocked(),
		IdleMB:      t.freeForSuspendedMBLocked() - t.freeMBLocked(),
		Pressure:    t.capacity.Pressure,
		Stock:       t.cfg.Pool.Stock(),
		GPUs:        lessBooked(t.cfg.GPUs(), t.bookedGPUs),
	}
}

// Inventory lists the copies, and the latest that have crashed.
func (t *Table) Inventory() *nodepb.Reply {
	t.mu.Lock()
	defer t.mu.Unlock()
	inventory := reply.Done()
	for id, c := range t.copies {
		entry := &nodepb.Copy{SandboxId: id.Sandbox, Epoch: id.Epoch, EgressDigest: c.egress.digest.Load()}
		inventory.Copies = append(inventory.Copies, entry)
	}
	inventory.Crashes = t.tombstones.crashes()
	return inventory
}

// Measure gives the table's metrics.
func (t *Table) Measure(s telemetry.Scrape) {
	t.mu.Lock()
	states := map[string]int{"running": 0, "starting": 0, "fenced": 0, "frozen": len(t.frozen.byID)}
	for _, c := range t.copies {
		switch {
		case c.instance == nil:
			states["starting"]++
		case c.lease.Valid():
			states["running"]++
		default:
			states["fenced"]++
		}
	}
	isolates := t.present.isolates
	t.mu.Unlock()
	s.Gauge("skerry_node_isolates", "How many of the node's sandboxes are isolates.", float64(isolates))
	for state, count := range states {
		s.Gauge("skerry_node_sandboxes", "Sandboxes that the node holds, apart from its pool.",
			float64(count), "state", state)
	}
}
