package node

import (
	"time"

	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
)

// maxFrozen leaves network slots for running sandboxes.
const maxFrozen = network.MaxSlots / 4

// A frozen sandbox is paused and safe in the store, and is kept in memory only so
// that it resumes at once. No scheduler need be told when it goes.
type frozen struct {
	instance *instance.Instance
	env      map[string]string
	memoryMB int64
	since    time.Time
	expiry   *time.Timer
}

// freeze takes in a sandbox that has been paused. The caller holds mu.
func (a *agent) freeze(s *sandbox, memoryMB int64) {
	id := idOf(s.place)
	a.frozen[id] = &frozen{
		instance: s.instance, env: s.place.Env, memoryMB: memoryMB, since: time.Now(),
		expiry: time.AfterFunc(a.cfg.FrozenFor, func() {
			a.mu.Lock()
			defer a.mu.Unlock()
			a.evict(id)
		}),
	}
	a.frozenMB += memoryMB
	a.trimFrozen()
}

// unfreeze takes a sandbox out of the table, or returns nil. The caller holds mu.
func (a *agent) unfreeze(id copyID) *frozen {
	f := a.frozen[id]
	if f != nil {
		delete(a.frozen, id)
		a.frozenMB -= f.memoryMB
		f.expiry.Stop()
	}
	return f
}

// evict leaves a paused sandbox to the store. The caller holds mu.
func (a *agent) evict(id copyID) {
	if f := a.unfreeze(id); f != nil {
		f.instance.Destroy()
		a.reportSoon()
	}
}

// takeFrozen returns the sandbox that place resumes, if it is still here, and gives
// place its variables. The caller holds mu.
func (a *agent) takeFrozen(place *nodepb.Place) *instance.Instance {
	id := copyID{place.SandboxId, place.PausedEpoch}
	if place.BypassPool {
		a.evict(id)
	}
	f := a.unfreeze(id)
	if f == nil {
		return nil
	}
	place.Env = f.env
	return f.instance
}

// trimFrozen evicts the oldest, until the rest fit in what running sandboxes and
// the pool leave. The caller holds mu.
func (a *agent) trimFrozen() {
	for len(a.frozen) > maxFrozen || len(a.frozen) > 0 && a.frozenMB > a.freeMB()-a.pool.MemoryMB() {
		var oldest copyID
		for id, f := range a.frozen {
			if first := a.frozen[oldest]; first == nil || f.since.Before(first.since) {
				oldest = id
			}
		}
		a.evict(oldest)
	}
}
