// Package state is a region's record of its sandboxes: the state machine that
// Raft replicates. It reads no clock and has no side effects.
package state

import (
	"maps"
	"slices"
	"sync"

	"github.com/google/btree"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

// Format is the version of the log entries and snapshots that this build writes.
const Format = 1

// maxLosses is how many lost sandboxes are remembered, to say why they are gone.
const maxLosses = 4096

// A Sandbox is never modified once it is in a Store, nor may callers modify one.
type Sandbox = schedulerpb.Sandbox

// A Snapshot, of a sandbox, is never modified either.
type Snapshot = schedulerpb.Snapshot

// A Store holds the record. It is safe for concurrent use.
type Store struct {
	mu sync.RWMutex
	tables
}

// tables are the sandboxes and their indexes. Only add, drop and replace change them.
type tables struct {
	byID        map[string]*Sandbox
	byStart     *btree.BTreeG[*Sandbox] // by tenant first
	byEnd       *btree.BTreeG[*Sandbox] // by due, if they ever are
	byKey       map[tenantKey]*Sandbox
	byNode      map[string]*holdings // not the paused
	pausing     map[string]*Sandbox
	unconfirmed map[string]*Sandbox
	tended      map[string]*Sandbox // the durable, and those in transit or leaving
	perKey      map[string]int      // by API key
	accounts    map[string]*account
	nowUnixMs   int64 // of the entry that is being applied

	snapshots map[string]*Snapshot
	byName    map[tenantKey]*Snapshot
	// uses counts what refers to each snapshot in the store.
	uses    map[string]int
	storeID string
	parts   []*nodepb.Part // replaced, and never changed in place

	replicas map[string]*Replica
	traces   map[string]*statepb.Tombstone
	orders   *schedulerpb.OperatorState

	volumes     map[string]*Volume
	volumeNames map[tenantKey]*Volume // of the live

	losses   []*statepb.Loss // oldest first
	lossByID map[string]*statepb.Loss

	incidents []*Incident // oldest first
	history   *statepb.History
}

type tenantKey struct{ tenant, key string }

type holdings struct {
	sandboxes   map[string]*Sandbox
	fingerprint uint64
	// changedUnixMs is the watermark when one of them last changed.
	changedUnixMs int64
}

// New returns an empty Store.
func New() *Store { return &Store{tables: newTables()} }

func newTables() tables {
	const degree = 32
	return tables{
		byID: map[string]*Sandbox{},
		byStart: btree.NewG(degree, func(a, b *Sandbox) bool {
			if a.Tenant != b.Tenant {
				return a.Tenant < b.Tenant
			}
			return schedulerpb.CompareStart(a, b) < 0
		}),
		byEnd: btree.NewG(degree, func(a, b *Sandbox) bool {
			if x, y := due(a), due(b); x != y {
				return x < y
			}
			return a.Id < b.Id
		}),
		byKey:       map[tenantKey]*Sandbox{},
		byNode:      map[string]*holdings{},
		unconfirmed: map[string]*Sandbox{},
		tended:      map[string]*Sandbox{},
		replicas:    map[string]*Replica{},
		traces:      map[string]*statepb.Tombstone{},
		orders:      &schedulerpb.OperatorState{},
		perKey:      map[string]int{},
		accounts:    map[string]*account{},
		snapshots:   map[string]*Snapshot{},
		pausing:     map[string]*Sandbox{},
		byName:      map[tenantKey]*Snapshot{},
		uses:        map[string]int{},
		volumes:     map[string]*Volume{},
		volumeNames: map[tenantKey]*Volume{},
		lossByID:    map[string]*statepb.Loss{},
		history:     &statepb.History{},
	}
}

func (t *tables) add(s *Sandbox) {
	t.byID[s.Id] = s
	t.byStart.ReplaceOrInsert(s)
	if due(s) != never {
		t.byEnd.ReplaceOrInsert(s)
	}
	if key := s.Idempotency.GetKey(); key != "" {
		t.byKey[tenantKey{s.Tenant, key}] = s
	}
	if !s.Confirmed {
		t.unconfirmed[s.Id] = s
	}
	if s.Pausing != nil {
		t.pausing[s.Id] = s
	}
	if s.Durable() || s.InTransit || s.Ownership.GetLeaving() {
		t.tended[s.Id] = s
	}
	t.use(1, savedBy(s)...)
	t.perKey[s.KeyId]++
	t.book(s, 1)
	if s.Paused() {
		return
	}
	node := t.byNode[s.Node]
	if node == nil {
		node = &holdings{sandboxes: map[string]*Sandbox{}}
		t.byNode[s.Node] = node
	}
	node.sandboxes[s.Id] = s
	node.fingerprint += nodepb.Fingerprint(s.Id, s.Epoch)
	node.changedUnixMs = t.history.LatestUnixMs
}

func (t *tables) drop(s *Sandbox) {
	t.byStart.Delete(s)
	t.byEnd.Delete(s)
	t.dropFromMaps(s)
}

// replace is drop and add, for two states of one sandbox. It spares the trees where add overwrites.
func (t *tables) replace(old, s *Sandbox) {
	if old.StartedUnixMs != s.StartedUnixMs {
		t.byStart.Delete(old)
	}
	if due(old) != due(s) {
		t.byEnd.Delete(old)
	}
	t.dropFromMaps(old)
	t.add(s)
}

func (t *tables) dropFromMaps(s *Sandbox) {
	delete(t.byID, s.Id)
	delete(t.byKey, tenantKey{s.Tenant, s.Idempotency.GetKey()})
	delete(t.unconfirmed, s.Id)
	delete(t.pausing, s.Id)
	delete(t.tended, s.Id)
	t.use(-1, savedBy(s)...)
	t.perKey[s.KeyId]--
	if t.perKey[s.KeyId] == 0 {
		delete(t.perKey, s.KeyId)
	}
	t.book(s, -1)
	if s.Paused() {
		return
	}
	node := t.byNode[s.Node]
	node.fingerprint -= nodepb.Fingerprint(s.Id, s.Epoch)
	delete(node.sandboxes, s.Id)
	if len(node.sandboxes) == 0 {
		delete(t.byNode, s.Node)
	}
}

func (t *tables) addLoss(loss *statepb.Loss) {
	t.losses = append(t.losses, loss)
	t.lossByID[loss.Id] = loss
	if oldest := t.losses[0]; len(t.losses) > maxLosses {
		if t.lossByID[oldest.Id] == oldest {
			delete(t.lossByID, oldest.Id)
		}
		t.losses = t.losses[1:]
	}
}

// Get returns nil if there is no such sandbox.
func (s *Store) Get(id string) *Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byID[id]
}

// Len returns how many sandboxes there are.
func (s *Store) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.byID)
}

// ByKey returns the tenant's sandbox with an idempotency key, or nil.
func (s *Store) ByKey(tenant, key string) *Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byKey[tenantKey{tenant, key}]
}

// Loss returns why a sandbox ended unasked, or nil if that is not known.
func (s *Store) Loss(id string) *statepb.Loss {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.lossByID[id]
}

// IDs returns those of all sandboxes, or false if there are more than limit.
func (s *Store) IDs(limit int) ([]string, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if len(s.byID) > limit {
		return nil, false
	}
	return slices.Collect(maps.Keys(s.byID)), true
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

// OnNode returns the sandboxes placed on a node.
func (s *Store) OnNode(node string) []*Sandbox {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if held := s.byNode[node]; held != nil {
		return slices.Collect(maps.Values(held.sandboxes))
	}
	return nil
}

// Fingerprints returns, for each node that holds anything, what its report should say.
func (s *Store) Fingerprints() map[string]uint64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	sums := make(map[string]uint64, len(s.byNode))
	for node, held := range s.byNode {
		sums[node] = held.fingerprint
	}
	return sums
}
