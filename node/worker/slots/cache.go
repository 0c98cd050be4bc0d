// Package slots loads contexts from their pages, finds the pages that a turn has changed, and keeps
// the contexts that ran last loaded.
package slots

import (
	"slices"
	"sync"

	"skerry.dev/skerry/node/worker/engine"
)

const (
	// maxSlots and maxBytes bound the slots of one engine that no turn is using. The latest stays
	// whatever its size, or each cell of a large context would have to load it.
	maxSlots = 32
	maxBytes = 256 << 20
	// maxReusedBytes is the most that a slot may have held, and be given to another context.
	maxReusedBytes = 8 << 20
)

// A Cache has the idle slots of one engine. It is safe for concurrent use.
type Cache struct {
	engine engine.Engine

	mu     sync.Mutex
	loaded []loaded // the latest is last
	free   []*Slot  // whose contexts no turn will want
}

// A loaded slot has a saved state in it.
type loaded struct {
	state uint64
	slot  *Slot
}

// NewCache returns an empty cache.
func NewCache(e engine.Engine) *Cache { return &Cache{engine: e} }

// Version is the engine's.
func (c *Cache) Version() string { return c.engine.Version() }

// Find takes out the slot that has a state loaded, or returns nil.
func (c *Cache) Find(state uint64) *Slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	i := slices.IndexFunc(c.loaded, func(l loaded) bool { return l.state == state })
	if i < 0 {
		return nil
	}
	return c.take(i)
}

func (c *Cache) take(i int) *Slot {
	slot := c.loaded[i].slot
	c.loaded = slices.Delete(c.loaded, i, i+1)
	return slot
}

// Spare takes out a slot to load a context into.
func (c *Cache) Spare() (*Slot, error) {
	if slot := c.takeFree(); slot != nil {
		return slot, nil
	}
	inner, err := c.engine.NewSlot()
	if err != nil {
		return nil, err
	}
	return &Slot{inner: inner, fresh: c.engine.Fresh()}, nil
}

func (c *Cache) takeFree() *Slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.free) == 0 {
		return nil
	}
	slot := c.free[len(c.free)-1]
	c.free = slices.Delete(c.free, len(c.free)-1, len(c.free))
	return slot
}

// Keep takes back a slot whose context has been saved as state.
func (c *Cache) Keep(state uint64, slot *Slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loaded = append(c.loaded, loaded{state, slot})
	total := 0
	for _, l := range c.loaded {
		total += l.slot.bytes()
	}
	for len(c.loaded) > maxSlots || (total > maxBytes && len(c.loaded) > 1) {
		oldest := c.take(0)
		total -= oldest.bytes()
		c.release(oldest)
	}
}

// Forget frees the slot that has a state loaded, if there is one.
func (c *Cache) Forget(state uint64) {
	if slot := c.Find(state); slot != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.release(slot)
	}
}

func (c *Cache) release(slot *Slot) {
	if slot.bytes() > maxReusedBytes || len(c.free) == maxSlots {
		go slot.Close() // which may wait for a process
		return
	}
	c.free = append(c.free, slot)
}

// Close frees all idle slots.
func (c *Cache) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.loaded {
		l.slot.Close()
	}
	for _, slot := range c.free {
		slot.Close()
	}
	c.loaded = nil
	c.free = nil
}
