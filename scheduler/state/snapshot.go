package state

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/google/btree"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored"
)

// Snapshot implements raft.FSM. The tree is cloned lazily, so applies do not
// wait however many sandboxes there are.
func (s *Store) Snapshot() (raft.FSMSnapshot, error) { return s.takeSnapshot(), nil }

func (s *Store) takeSnapshot() *snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := &snapshot{
		sandboxes: s.byStart.Clone(), losses: slices.Clone(s.losses), saved: maps.Clone(s.snapshots), storeID: s.storeID,
		replicas: maps.Clone(s.replicas), traces: maps.Clone(s.traces), orders: s.orders, volumes: maps.Clone(s.volumes),
		history: proto.CloneOf(s.history), incidents: slices.Clone(s.incidents),
		parts: s.parts,
	}
	for _, tenant := range slices.Sorted(maps.Keys(s.accounts)) {
		taken.meters = append(taken.meters, s.accounts[tenant].meter(tenant, 0))
	}
	return taken
}

type snapshot struct {
	sandboxes *btree.BTreeG[*Sandbox]
	losses    []*statepb.Loss
	saved     map[string]*Snapshot
	meters    []*schedulerpb.Meter
	replicas  map[string]*Replica
	traces    map[string]*statepb.Tombstone
	volumes   map[string]*Volume
	orders    *schedulerpb.OperatorState
	storeID   string
	history   *statepb.History
	incidents []*Incident
	parts     []*nodepb.Part
}

func (s *snapshot) Persist(sink raft.SnapshotSink) error { return s.write(sink) }

func (s *snapshot) write(sink io.Writer) (err error) {
	w := bufio.NewWriter(sink)
	options := protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}
	write := func(m proto.Message) bool {
		if err == nil {
			_, err = options.MarshalTo(w, m)
		}
		return err == nil
	}
	write(&statepb.SnapshotHeader{
		Format: Format, StoreId: s.storeID, Parts: s.parts, Meters: uint64(len(s.meters)),
		Sandboxes: uint64(s.sandboxes.Len()), Losses: uint64(len(s.losses)), Snapshots: uint64(len(s.saved)),
		Replicas: uint64(len(s.replicas)), Tombstones: uint64(len(s.traces)), OperatorState: s.orders, Volumes: uint64(len(s.volumes)),
		History: s.history, Incidents: s.incidents,
	})
	s.sandboxes.Ascend(func(sandbox *Sandbox) bool { return write(sandbox) })
	for _, loss := range s.losses {
		write(loss)
	}
	for _, id := range slices.Sorted(maps.Keys(s.saved)) {
		write(s.saved[id])
	}
	for _, meter := range s.meters {
		write(meter)
	}
	for _, id := range slices.Sorted(maps.Keys(s.replicas)) {
		write(s.replicas[id])
	}
	for _, id := range slices.Sorted(maps.Keys(s.traces)) {
		write(s.traces[id])
	}
	for _, id := range slices.Sorted(maps.Keys(s.volumes)) {
		write(s.volumes[id])
	}
	if err != nil {
		return err
	}
	return w.Flush() // Raft closes or cancels the sink
}

func (*snapshot) Release() {}

// Restore implements raft.FSM. After an error the record is unchanged.
func (s *Store) Restore(source io.ReadCloser) error {
	restored, err := readSnapshot(bufio.NewReader(source))
	if err != nil {
		return fmt.Errorf("reading the region's snapshot: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tables = restored
	return nil
}

func readSnapshot(r *bufio.Reader) (tables, error) {
	t := newTables()
	header := &statepb.SnapshotHeader{}
	if err := protodelim.UnmarshalFrom(r, header); err != nil {
		return t, err
	}
	if err := cmp.Or(stored.CheckFormat(header.Format, Format), stored.CheckKnown(header)); err != nil {
		return t, err
	}
	t.storeID, t.orders = header.StoreId, cmp.Or(header.OperatorState, t.orders)
	t.history, t.incidents = historyOf(header.History), header.Incidents
	t.parts = header.Parts
	err := cmp.Or(
		readEach(r, header.Sandboxes, t.add),
		readEach(r, header.Losses, t.addLoss),
		readEach(r, header.Snapshots, t.addSnapshot),
		readEach(r, header.Meters, func(m *schedulerpb.Meter) { t.account(m.Tenant).setMeter(m) }),
		readEach(r, header.Replicas, func(replica *Replica) {
			if replica.Sandbox != nil && replica.Checkpoint != nil { // else an earlier read has failed
				t.addReplica(replica)
			}
		}),
		readEach(r, header.Tombstones, func(trace *statepb.Tombstone) { t.traces[trace.Id] = trace }),
		readEach(r, header.Volumes, func(v *Volume) { _ = t.putVolume(v) })) // their names differed when they were written
	return t, err
}

func readEach[M any, P interface {
	*M
	proto.Message
}](r *bufio.Reader, count uint64, add func(P)) error {
	for range count {
		m := P(new(M))
		if err := protodelim.UnmarshalFrom(r, m); err != nil {
			return err
		}
		if err := stored.CheckKnown(m); err != nil {
			return err
		}
		add(m)
	}
	return nil
}
