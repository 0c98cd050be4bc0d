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

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/scheduler/eventlog"
)

// Snapshot implements raft.FSM. The tree is cloned lazily, so applies do not
// wait however many sandboxes there are.
func (s *Store) Snapshot() (raft.FSMSnapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := &raftSnapshot{
		header: &statepb.SnapshotHeader{
			Format:        Format,
			Sandboxes:     uint64(s.byStart.Len()),
			Losses:        uint64(len(s.losses.ordered)),
			Snapshots:     uint64(len(s.snapshots)),
			Meters:        uint64(len(s.accounts)),
			Replicas:      uint64(len(s.replicas)),
			Tombstones:    uint64(len(s.tombstones)),
			Volumes:       uint64(len(s.volumes)),
			Ended:         uint64(len(s.timelines.ended)),
			StoreId:       s.storeID,
			Parts:         s.parts,
			OperatorState: s.operator,
			History:       s.history.encode(),
			Incidents:     slices.Clone(s.incidents),
		},
		sandboxes:  s.byStart.Clone(),
		losses:     slices.Clone(s.losses.ordered),
		saved:      maps.Clone(s.snapshots),
		replicas:   maps.Clone(s.replicas),
		tombstones: maps.Clone(s.tombstones),
		volumes:    maps.Clone(s.volumes),
		ended:      maps.Clone(s.timelines.ended),
		events:     s.events.Snapshot(),
	}
	taken.header.Events = taken.events.Header
	for _, tenant := range slices.Sorted(maps.Keys(s.accounts)) {
		taken.meters = append(taken.meters, s.accounts[tenant].meter(tenant, 0))
	}
	return taken, nil
}

// A raftSnapshot is the whole record at one entry.
type raftSnapshot struct {
	header     *statepb.SnapshotHeader
	sandboxes  *btree.BTreeG[*Sandbox]
	losses     []*statepb.Loss
	saved      map[string]*Snapshot
	meters     []*schedulerpb.Meter
	replicas   map[string]*Replica
	tombstones map[string]*statepb.Tombstone
	volumes    map[string]*Volume
	ended      map[string]*Sandbox
	events     eventlog.Snapshot
}

func (s *raftSnapshot) Persist(sink raft.SnapshotSink) error { return s.write(sink) }

func (s *raftSnapshot) write(sink io.Writer) (err error) {
	w := bufio.NewWriter(sink)
	options := protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}
	write := func(m proto.Message) bool {
		if err == nil {
			_, err = options.MarshalTo(w, m)
		}
		return err == nil
	}
	write(s.header)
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
	for _, id := range slices.Sorted(maps.Keys(s.tombstones)) {
		write(s.tombstones[id])
	}
	for _, id := range slices.Sorted(maps.Keys(s.volumes)) {
		write(s.volumes[id])
	}
	for _, id := range slices.Sorted(maps.Keys(s.ended)) {
		write(s.ended[id])
	}
	for events := range s.events.Sandboxes() {
		write(events)
	}
	if err != nil {
		return err
	}
	return w.Flush() // Raft closes or cancels the sink
}

func (*raftSnapshot) Release() {}

// Restore implements raft.FSM. After an error the record is unchanged.
func (s *Store) Restore(source io.ReadCloser) error {
	restored, err := readSnapshot(bufio.NewReader(source))
	if err != nil {
		return fmt.Errorf("reading the region's snapshot: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Events.Replace(restored.events)
	restored.events = s.Events
	s.tables = restored
	s.changed.send()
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
	t.storeID = header.StoreId
	t.operator = cmp.Or(header.OperatorState, t.operator)
	t.history = decodeHistory(header.History)
	t.incidents = header.Incidents
	t.parts = header.Parts
	t.events = eventlog.Open(header.Events)
	err := cmp.Or(
		readEach(r, header.Sandboxes, t.add),
		readEach(r, header.Losses, t.losses.add),
		readEach(r, header.Snapshots, t.addSnapshot),
		readEach(r, header.Meters, func(m *schedulerpb.Meter) { t.account(m.Tenant).setMeter(m) }),
		readEach(r, header.Replicas, func(replica *Replica) {
			if replica.Sandbox != nil && replica.Checkpoint != nil { // else an earlier read has failed
				t.addReplica(replica)
			}
		}),
		readEach(r, header.Tombstones, func(tombstone *statepb.Tombstone) { t.tombstones[tombstone.Id] = tombstone }),
		// The volumes' names differed when they were written, so this cannot fail.
		readEach(r, header.Volumes, func(v *Volume) { _ = t.putVolume(v) }),
		readEach(r, header.Ended, t.timelines.putEnded),
		readEach(r, header.Events.GetSandboxes(), t.events.Load),
	)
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
