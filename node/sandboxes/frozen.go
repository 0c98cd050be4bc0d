package sandboxes

import (
	"errors"
	"time"

	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/proto/nodepb"
)

// maxFrozen leaves network slots for running sandboxes.
const maxFrozen = network.MaxSlots / 4

// A frozen sandbox is paused and safe in the store, and is kept in memory only so
// that it resumes at once. No scheduler need be told when it goes.
type frozen struct {
	instance Machine
	env      map[string]string
	memoryMB int64
	since    time.Time
	expiry   *time.Timer
}

// A frozenSet is guarded by Table.mu.
type frozenSet struct {
	byID     map[ID]*frozen
	memoryMB int64 // the sum of theirs
}

func (s *frozenSet) add(id ID, f *frozen) {
	s.byID[id] = f
	s.memoryMB += f.memoryMB
}

// take returns nil if the sandbox is not there.
func (s *frozenSet) take(id ID) *frozen {
	f := s.byID[id]
	if f != nil {
		delete(s.byID, id)
		s.memoryMB -= f.memoryMB
		f.expiry.Stop()
	}
	return f
}

func (s *frozenSet) oldest() (oldest ID) {
	var since time.Time
	for id, f := range s.byID {
		if since.IsZero() || f.since.Before(since) {
			oldest, since = id, f.since
		}
	}
	return oldest
}

// FinishPause ends a copy that is frozen, and whose snapshot is safe in the store. If keep is
// set, its machine stays in memory for a resume, while there is room.
func (t *Table) FinishPause(c *Copy, keep bool) error {
	in, isMachine := c.Machine()
	var memoryMB int64
	if isMachine {
		memoryMB = max(in.MemoryMB(), 1)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.hasLocked(c) {
		return errors.New("it ended meanwhile")
	}
	t.removeLocked(c, Tombstone{Paused: true})
	if !isMachine { // the cache gives it back as quickly
		c.instance.Destroy()
		return nil
	}
	in.Park(c.Calls.AtGuest())
	if !keep {
		in.Destroy()
		return nil
	}
	id := c.ID()
	t.frozen.add(id, &frozen{
		instance: in,
		env:      c.Place.Env,
		memoryMB: memoryMB,
		since:    time.Now(),
		expiry:   time.AfterFunc(t.cfg.FrozenFor, func() { t.Evict(id) }),
	})
	t.trimFrozenLocked()
	return nil
}

// Evict frees the memory of a paused sandbox, which is then only in the store.
func (t *Table) Evict(id ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.evictLocked(id)
}

func (t *Table) evictLocked(id ID) {
	if f := t.frozen.take(id); f != nil {
		f.instance.Destroy()
		t.cfg.Changed()
	}
}

// takeFrozenLocked returns the sandbox that place resumes, if it is still here, and gives
// place its variables.
func (t *Table) takeFrozenLocked(place *nodepb.Place) Machine {
	id := ID{place.SandboxId, place.PausedEpoch}
	if place.BypassPool {
		t.evictLocked(id)
	}
	f := t.frozen.take(id)
	if f == nil {
		return nil
	}
	place.Env = f.env
	return f.instance
}

// trimFrozenLocked evicts the oldest, until the rest fit in what the copies and the pool leave.
func (t *Table) trimFrozenLocked() {
	for len(t.frozen.byID) > 0 {
		roomMB := t.freeMBLocked() - t.cfg.Pool.MemoryMB()
		if len(t.frozen.byID) <= maxFrozen && t.frozen.memoryMB <= roomMB {
			return
		}
		t.evictLocked(t.frozen.oldest())
	}
}
