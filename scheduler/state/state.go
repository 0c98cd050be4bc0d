// Package state is a region's record of its sandboxes: the state machine that Raft replicates.
// It reads no clock and has no side effects. Phase has a diagram of a sandbox's life, and
// Transition is its code.
package state

import (
	"maps"
	"slices"
	"sync"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/scheduler/eventlog"
)

// Format is the version of the log entries and snapshots that this build writes.
const Format = 1

// A Sandbox is never modified once it is in a Store, nor may callers modify one.
type Sandbox = schedulerpb.Sandbox

// A Snapshot, of a sandbox, is never modified either.
type Snapshot = schedulerpb.Snapshot

// A Store has the record. It is safe for concurrent use.
type Store struct {
	// Events has the sandboxes' lifecycle events. It has a lock of its own.
	Events *eventlog.Log

	mu sync.RWMutex
	tables
	changed broadcast
}

// New returns an empty Store.
func New() *Store {
	t := newTables()
	return &Store{Events: t.events, tables: t}
}

// Changed returns a channel that is closed by the next entry.
func (s *Store) Changed() <-chan struct{} { return s.changed.next() }

// Get returns nil if there is no such sandbox.
func (s *Store) Get(id string) *Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byID[id]
}

// All returns every sandbox.
func (s *Store) All() []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.byID))
}

// Counts says how many things of each kind a record has.
type Counts struct {
	Sandboxes, Snapshots, Replicas, Volumes int
}

// Counts returns the record's.
func (s *Store) Counts() Counts {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.counts()
}

func (t *tables) counts() Counts {
	return Counts{len(t.byID), len(t.snapshots), len(t.replicas), len(t.volumeNames)}
}

// IsEmpty reports whether there is no sandbox, snapshot or replica. Volumes do not count.
func (c Counts) IsEmpty() bool { return c.Sandboxes+c.Snapshots+c.Replicas == 0 }

// ByKey returns the tenant's sandbox with an idempotency key, or nil.
func (s *Store) ByKey(tenant, key string) *Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byKey[tenantKey{tenant, key}]
}

// Unconfirmed returns the sandboxes that no client is known to have been given.
func (s *Store) Unconfirmed() []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.unconfirmed))
}

// Pausing returns the sandboxes whose pause has begun and not ended.
func (s *Store) Pausing() []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Collect(maps.Values(s.pausing))
}

// OnNode returns the sandboxes that have a copy on a node.
func (s *Store) OnNode(node string) []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if assigned := s.byNode[node]; assigned != nil {
		return slices.Collect(maps.Values(assigned.sandboxes))
	}
	return nil
}

// An Assignment sums up the copies that the record has on one node.
type Assignment struct {
	// Fingerprint is what the node's report should say.
	Fingerprint uint64
	// ChangedUnixMs is the watermark when one of its sandboxes last changed.
	ChangedUnixMs int64
}

// Assignments returns that of each node which has any copy.
func (s *Store) Assignments() map[string]Assignment {
	s.mu.RLock()
	defer s.mu.RUnlock()
	all := make(map[string]Assignment, len(s.byNode))
	for node, assigned := range s.byNode {
		all[node] = assigned.Assignment
	}
	return all
}
