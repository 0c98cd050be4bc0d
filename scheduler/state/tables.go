package state

import (
	"github.com/google/btree"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/eventlog"
)

// tables are the record's contents, without its lock.
type tables struct {
	// These are the sandboxes and their indexes. Only add, drop and replace change them.
	byID            map[string]*Sandbox
	byStart         *btree.BTreeG[*Sandbox] // by tenant first
	byEnd           *btree.BTreeG[*Sandbox] // by due, if they ever are
	byKey           map[tenantKey]*Sandbox
	byNode          map[string]*nodeIndex // not the paused
	pausing         map[string]*Sandbox
	unconfirmed     map[string]*Sandbox
	durableOrMoving map[string]*Sandbox
	perAPIKey       map[string]int
	accounts        map[string]*account

	snapshots map[string]*Snapshot
	byName    map[tenantKey]*Snapshot
	// uses counts what refers to each snapshot in the store.
	uses    map[string]int
	storeID string
	parts   []*nodepb.Part // replaced, and never changed in place

	timelines timelineTable

	replicas   map[string]*Replica
	tombstones map[string]*statepb.Tombstone
	operator   *schedulerpb.OperatorState

	volumes     map[string]*Volume
	volumeNames map[tenantKey]*Volume // of the live

	losses    lossLog
	incidents []*Incident // oldest first
	history   History
	events    *eventlog.Log

	// These are for the entry that is being applied.
	nowUnixMs int64
	announce  announcer
}

type tenantKey struct{ tenant, key string }

func keyOf(s *Sandbox) tenantKey { return tenantKey{s.Tenant, s.Idempotency.GetKey()} }

type nodeIndex struct {
	Assignment
	sandboxes map[string]*Sandbox
}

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
		byKey:           map[tenantKey]*Sandbox{},
		byNode:          map[string]*nodeIndex{},
		pausing:         map[string]*Sandbox{},
		unconfirmed:     map[string]*Sandbox{},
		durableOrMoving: map[string]*Sandbox{},
		perAPIKey:       map[string]int{},
		accounts:        map[string]*account{},
		snapshots:       map[string]*Snapshot{},
		byName:          map[tenantKey]*Snapshot{},
		uses:            map[string]int{},
		timelines:       newTimelineTable(),
		replicas:        map[string]*Replica{},
		tombstones:      map[string]*statepb.Tombstone{},
		operator:        &schedulerpb.OperatorState{},
		volumes:         map[string]*Volume{},
		volumeNames:     map[tenantKey]*Volume{},
		losses:          lossLog{byID: map[string]*statepb.Loss{}},
		events:          eventlog.New(),
	}
}

func (t *tables) add(s *Sandbox) {
	t.byID[s.Id] = s
	t.byStart.ReplaceOrInsert(s)
	if due(s) != never {
		t.byEnd.ReplaceOrInsert(s)
	}
	if s.Idempotency.GetKey() != "" {
		t.byKey[keyOf(s)] = s
	}
	if !s.Confirmed {
		t.unconfirmed[s.Id] = s
	}
	if s.Pausing != nil {
		t.pausing[s.Id] = s
	}
	if s.Durable() || s.InTransit || s.Ownership.GetLeaving() {
		t.durableOrMoving[s.Id] = s
	}
	t.use(1, savedBy(s)...)
	t.timelines.dropEnded(s.Id) // it may have been taken for lost
	t.timelines.add(s, false)
	t.perAPIKey[s.KeyId]++
	t.book(s, 1)
	if s.Paused() {
		return
	}
	node := t.byNode[s.Node]
	if node == nil {
		node = &nodeIndex{sandboxes: map[string]*Sandbox{}}
		t.byNode[s.Node] = node
	}
	node.sandboxes[s.Id] = s
	node.Fingerprint += nodepb.Fingerprint(s.Id, s.Epoch)
	node.ChangedUnixMs = t.history.Watermark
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
	delete(t.byKey, keyOf(s))
	delete(t.unconfirmed, s.Id)
	delete(t.pausing, s.Id)
	delete(t.durableOrMoving, s.Id)
	t.use(-1, savedBy(s)...)
	t.timelines.drop(s, false)
	t.perAPIKey[s.KeyId]--
	if t.perAPIKey[s.KeyId] == 0 {
		delete(t.perAPIKey, s.KeyId)
	}
	t.book(s, -1)
	if s.Paused() {
		return
	}
	node := t.byNode[s.Node]
	node.Fingerprint -= nodepb.Fingerprint(s.Id, s.Epoch)
	delete(node.sandboxes, s.Id)
	if len(node.sandboxes) == 0 {
		delete(t.byNode, s.Node)
	}
}
