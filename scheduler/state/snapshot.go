package state

import (
	"bufio"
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
	"skerry.dev/skerry/region/stored"
)

// Snapshot implements raft.FSM. The tree is cloned lazily, so applies do not
// wait however many sandboxes there are.
func (s *Store) Snapshot() (raft.FSMSnapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := &snapshot{sandboxes: s.byStart.Clone(), losses: slices.Clone(s.losses), saved: maps.Clone(s.snapshots), storeID: s.storeID}
	for _, tenant := range slices.Sorted(maps.Keys(s.accounts)) {
		taken.meters = append(taken.meters, s.accounts[tenant].meter(tenant, 0))
	}
	return taken, nil
}

type snapshot struct {
	sandboxes *btree.BTreeG[*Sandbox]
	losses    []*statepb.Loss
	saved     map[string]*Snapshot
	meters    []*schedulerpb.Meter
	storeID   string
}

func (s *snapshot) Persist(sink raft.SnapshotSink) (err error) {
	w := bufio.NewWriter(sink)
	options := protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}
	write := func(m proto.Message) bool {
		if err == nil {
			_, err = options.MarshalTo(w, m)
		}
		return err == nil
	}
	write(&statepb.SnapshotHeader{
		Format: Format, StoreId: s.storeID, Meters: uint64(len(s.meters)),
		Sandboxes: uint64(s.sandboxes.Len()), Losses: uint64(len(s.losses)), Snapshots: uint64(len(s.saved)),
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
	if err := stored.CheckFormat(header.Format, Format); err != nil {
		return t, err
	}
	t.storeID = header.StoreId
	for range header.Sandboxes {
		sandbox := &Sandbox{}
		if err := protodelim.UnmarshalFrom(r, sandbox); err != nil {
			return t, err
		}
		t.add(sandbox)
	}
	for range header.Losses {
		loss := &statepb.Loss{}
		if err := protodelim.UnmarshalFrom(r, loss); err != nil {
			return t, err
		}
		t.addLoss(loss)
	}
	for range header.Snapshots {
		saved := &Snapshot{}
		if err := protodelim.UnmarshalFrom(r, saved); err != nil {
			return t, err
		}
		t.addSnapshot(saved)
	}
	for range header.Meters {
		meter := &schedulerpb.Meter{}
		if err := protodelim.UnmarshalFrom(r, meter); err != nil {
			return t, err
		}
		t.account(meter.Tenant).setMeter(meter)
	}
	return t, nil
}
