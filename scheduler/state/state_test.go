package state

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
)

var tenants, nodes = []string{"a", "b"}, []string{"n1", "n2", "n3"}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

func spareNone(*Sandbox) bool { return false }

// randomEntry draws from few IDs, keys and times, so that entries collide.
func randomEntry(dice *rand.Rand) *statepb.Entry {
	id := func() string { return fmt.Sprint("s", dice.IntN(24)) }
	entry := &statepb.Entry{Format: Format}
	switch roll := dice.IntN(10); {
	case roll < 4:
		s := &Sandbox{
			Id: id(), Tenant: pick(dice, tenants), Node: pick(dice, nodes), Epoch: 1,
			StartedUnixMs: dice.Int64N(5), EndUnixMs: 1 + dice.Int64N(10),
			Metadata: map[string]string{"k": pick(dice, tenants), "l": ""},
		}
		if dice.IntN(2) == 0 {
			s.Idempotency = &schedulerpb.Idempotency{Key: fmt.Sprint(dice.IntN(4))}
		}
		entry.Kind = &statepb.Entry_Create{Create: &statepb.Create{Sandbox: s, MaxSandboxes: dice.Uint32N(8)}}
	case roll < 5:
		entry.Kind = &statepb.Entry_Reassign{Reassign: &statepb.Reassign{Id: id(), Epoch: dice.Uint64N(4),
			Node: pick(dice, nodes)}}
	case roll < 7:
		entry.Kind = &statepb.Entry_Confirm{Confirm: &statepb.Confirm{Ids: []string{id(), id(), id()}}}
	case roll < 8:
		entry.Kind = &statepb.Entry_SetEnd{SetEnd: &statepb.SetEnd{Id: id(), EndUnixMs: 1 + dice.Int64N(10),
			OnlyExtend: dice.IntN(2) == 0}}
	default:
		remove := &statepb.Remove{Ids: []string{id(), id()}, OnlyEndedByUnixMs: dice.Int64N(8),
			Reason: pick(dice, []string{"", "lost"})}
		entry.Kind = &statepb.Entry_Remove{Remove: remove}
	}
	return entry
}

// A model is the record without indexes.
type model map[string]*Sandbox

func (m model) where(keep func(*Sandbox) bool) []*Sandbox {
	all := slices.SortedFunc(maps.Values(m), schedulerpb.CompareStart)
	return slices.DeleteFunc(all, func(s *Sandbox) bool { return !keep(s) })
}

func (m model) apply(entry *statepb.Entry) error {
	if c := entry.GetCreate(); c != nil {
		own := m.where(func(s *Sandbox) bool { return s.Tenant == c.Sandbox.Tenant })
		sameKey := func(s *Sandbox) bool {
			return s.Idempotency != nil && proto.Equal(s.Idempotency, c.Sandbox.Idempotency)
		}
		if m[c.Sandbox.Id] != nil || slices.ContainsFunc(own, sameKey) {
			return ErrConflict
		}
		if c.MaxSandboxes != 0 && len(own) >= int(c.MaxSandboxes) {
			return ErrQuota
		}
		m[c.Sandbox.Id] = proto.CloneOf(c.Sandbox)
	}
	if r := entry.GetReassign(); r != nil {
		s := m[r.Id]
		if s == nil || s.Confirmed || s.Epoch >= r.Epoch {
			return ErrConflict
		}
		s.Epoch, s.Node = r.Epoch, r.Node
	}
	if e := entry.GetSetEnd(); e != nil {
		if m[e.Id] == nil {
			return ErrNotFound
		}
		if !e.OnlyExtend || e.EndUnixMs > m[e.Id].EndUnixMs {
			m[e.Id].EndUnixMs = e.EndUnixMs
		}
	}
	for _, id := range entry.GetConfirm().GetIds() {
		if m[id] != nil {
			m[id].Confirmed = true
		}
	}
	for _, id := range entry.GetRemove().GetIds() {
		if by := entry.GetRemove().OnlyEndedByUnixMs; by == 0 || m[id].GetEndUnixMs() <= by {
			delete(m, id)
		}
	}
	return nil
}

// compare asks the store every question, and checks the answers against the model.
func (m model) compare(store *Store) (err error) {
	same := func(what string, got, want []*Sandbox) {
		if !slices.EqualFunc(got, want, func(a, b *Sandbox) bool { return proto.Equal(a, b) }) {
			err = fmt.Errorf("%s: got %v, want %v", what, got, want)
		}
	}
	sorted := func(list []*Sandbox) []*Sandbox {
		return slices.SortedFunc(slices.Values(list), schedulerpb.CompareStart)
	}
	same("unconfirmed", sorted(store.Unconfirmed()), m.where(func(s *Sandbox) bool { return !s.Confirmed }))
	same("expired", sorted(store.Expired(5, 100, spareNone)), m.where(func(s *Sandbox) bool { return s.EndUnixMs <= 5 }))
	for _, node := range nodes {
		same(node, sorted(store.OnNode(node)), m.where(func(s *Sandbox) bool { return s.Node == node }))
	}
	assignments := map[string]Assignment{}
	for id, s := range m {
		assignments[s.Node] = Assignment{Fingerprint: assignments[s.Node].Fingerprint + nodepb.Fingerprint(id, s.Epoch)}
		same(id, []*Sandbox{store.Get(id)}, []*Sandbox{s})
		if s.Idempotency != nil {
			same("by key", []*Sandbox{store.ByKey(s.Tenant, s.Idempotency.Key)}, []*Sandbox{s})
		}
	}
	if !maps.EqualFunc(store.Assignments(), assignments,
		func(a, b Assignment) bool { return a.Fingerprint == b.Fingerprint }) {
		return errors.New("the fingerprints differ")
	}
	for _, tenant := range tenants {
		if want := len(m.where(func(s *Sandbox) bool { return s.Tenant == tenant })); int(running(store, tenant)) != want {
			return fmt.Errorf("tenant %s has %d, want %d", tenant, running(store, tenant), want)
		}
		want := m.where(func(s *Sandbox) bool { return s.Tenant == tenant && s.Confirmed && s.Metadata["k"] == "a" })
		same("oldest first", listInPages(store, tenant, true), want)
		slices.Reverse(want)
		same("newest first", listInPages(store, tenant, false), want)
	}
	return err
}

func listInPages(store *Store, tenant string, ascending bool) (all []*Sandbox) {
	req := &schedulerpb.ListRequest{Tenant: tenant, Ascending: ascending, Limit: 2, Metadata: map[string]string{"k": "a"}}
	for range 100 {
		page := store.List(req, func(s *Sandbox) bool { return s.Confirmed })
		all = append(all, page...)
		if len(page) < 2 {
			break
		}
		req.After = &schedulerpb.Position{StartedUnixMs: page[1].StartedUnixMs, Id: page[1].Id}
	}
	return all
}

type sink struct {
	raft.SnapshotSink
	data bytes.Buffer
}

func (s *sink) Write(p []byte) (int, error) { return s.data.Write(p) }

func persist(t *testing.T, snapshot raft.FSMSnapshot) []byte {
	var s sink
	if err := snapshot.Persist(&s); err != nil {
		t.Fatal(err)
	}
	return s.data.Bytes()
}

func save(t *testing.T, store *Store) []byte {
	snapshot, _ := store.Snapshot()
	return persist(t, snapshot)
}

func restore(store *Store, data []byte) error {
	return store.Restore(io.NopCloser(bytes.NewReader(data)))
}

// The store agrees with the model after every entry, and a voter that starts
// from a snapshot, persisted while entries went on, ends in the same state.
func TestProperties(t *testing.T) {
	for seed := range uint64(40) {
		dice, store, m := rand.New(rand.NewPCG(seed, 0)), New(), model{}
		var snapshot raft.FSMSnapshot
		var tail []*raft.Log
		for step, snapshotAt := 0, dice.IntN(200); step < 200; step++ {
			if step == snapshotAt {
				snapshot, _ = store.Snapshot()
				tail = nil
			}
			entry := randomEntry(dice)
			data, _ := proto.Marshal(entry)
			tail = append(tail, &raft.Log{Data: data})
			got, _ := store.Apply(&raft.Log{Data: data}).(error)
			if want := m.apply(entry); !errors.Is(got, want) {
				t.Fatalf("seed %d, step %d: %v gave %v, want %v", seed, step, entry, got, want)
			}
			if err := m.compare(store); err != nil {
				t.Fatalf("seed %d, step %d: after %v: %v", seed, step, entry, err)
			}
		}

		follower := New()
		follower.add(&Sandbox{Id: "stale", Tenant: "a", Node: "n1"})
		if err := restore(follower, persist(t, snapshot)); err != nil {
			t.Fatal(err)
		}
		for _, entry := range tail {
			follower.Apply(entry)
		}
		if err := m.compare(follower); err != nil || !bytes.Equal(save(t, follower), save(t, store)) {
			t.Fatalf("seed %d: the follower differs: %v", seed, err)
		}
	}
}

func TestABadSnapshotChangesNothing(t *testing.T) {
	store := New()
	store.add(&Sandbox{Id: "kept"})
	whole := save(t, store)
	var later bytes.Buffer
	_, _ = protodelim.MarshalTo(&later, &statepb.SnapshotHeader{Format: Format + 1})
	if err := restore(store, later.Bytes()); err == nil || !strings.Contains(err.Error(), "later release") {
		t.Errorf("a later format gave %v", err)
	}
	for n := range len(whole) {
		if restore(store, whole[:n]) == nil || store.Get("kept") == nil {
			t.Errorf("the first %d bytes were accepted", n)
		}
	}
}

func TestOnlyRecentLossesAreKept(t *testing.T) {
	store := New()
	for i := range maxLosses + 1 {
		store.losses.add(&statepb.Loss{Id: fmt.Sprint(i)})
	}
	if store.Loss("0") != nil || store.Loss("1") == nil || len(store.losses.byID) != maxLosses {
		t.Errorf("%d losses are kept", len(store.losses.byID))
	}
}
