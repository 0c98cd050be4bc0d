package sim

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/raft"
)

// A disk has one voter's log, votes and latest snapshot. It implements Raft's three stores.
type disk struct {
	// beforeWrite waits for as long as the disk is stalled.
	beforeWrite func()
	// stored is told of each entry.
	stored func(*raft.Log)

	mu       sync.Mutex
	entries  []*raft.Log // by index
	votes    map[string][]byte
	numbers  map[string]uint64
	snapshot *diskSnapshot
}

// remount returns a disk with what this one has now, for the next life. The last may still write to this one.
func (d *disk) remount(beforeWrite func()) *disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	next := &disk{
		beforeWrite: beforeWrite, stored: d.stored, entries: slices.Clone(d.entries), snapshot: d.snapshot,
		votes: map[string][]byte{}, numbers: map[string]uint64{},
	}
	maps.Copy(next.votes, d.votes)
	maps.Copy(next.numbers, d.numbers)
	return next
}

func (d *disk) write(change func()) error {
	d.beforeWrite()
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
	return nil
}

func (d *disk) FirstIndex() (uint64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.entries) == 0 {
		return 0, nil
	}
	return d.entries[0].Index, nil
}

func (d *disk) LastIndex() (uint64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.entries) == 0 {
		return 0, nil
	}
	return d.entries[len(d.entries)-1].Index, nil
}

// position returns where an entry is, or belongs. The caller holds mu.
func (d *disk) position(index uint64) (int, bool) {
	return slices.BinarySearchFunc(d.entries, index, func(e *raft.Log, index uint64) int {
		return int(int64(e.Index) - int64(index))
	})
}

func (d *disk) GetLog(index uint64, entry *raft.Log) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	i, found := d.position(index)
	if !found {
		return raft.ErrLogNotFound
	}
	*entry = *d.entries[i]
	return nil
}

func (d *disk) StoreLog(entry *raft.Log) error { return d.StoreLogs([]*raft.Log{entry}) }

func (d *disk) StoreLogs(entries []*raft.Log) error {
	return d.write(func() {
		for _, entry := range entries {
			if i, found := d.position(entry.Index); found {
				d.entries[i] = new(*entry)
			} else {
				d.entries = slices.Insert(d.entries, i, new(*entry))
			}
			d.stored(entry)
		}
	})
}

func (d *disk) DeleteRange(from, to uint64) error {
	return d.write(func() {
		d.entries = slices.DeleteFunc(d.entries, func(e *raft.Log) bool { return from <= e.Index && e.Index <= to })
	})
}

func (d *disk) Set(key, value []byte) error {
	return d.write(func() { d.votes[string(key)] = value })
}

func (d *disk) Get(key []byte) ([]byte, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.votes[string(key)], nil
}

func (d *disk) SetUint64(key []byte, value uint64) error {
	return d.write(func() { d.numbers[string(key)] = value })
}

func (d *disk) GetUint64(key []byte) (uint64, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.numbers[string(key)], nil
}

// A diskSnapshot is on its disk once it has been closed.
type diskSnapshot struct {
	bytes.Buffer
	disk      *disk
	meta      raft.SnapshotMeta
	cancelled bool
}

func (d *disk) Create(
	version raft.SnapshotVersion, index, term uint64, group raft.Configuration, groupIndex uint64, _ raft.Transport,
) (raft.SnapshotSink, error) {
	return &diskSnapshot{disk: d, meta: raft.SnapshotMeta{
		Version: version, ID: fmt.Sprint(term, "-", index), Index: index, Term: term,
		Configuration: group, ConfigurationIndex: groupIndex,
	}}, nil
}

func (s *diskSnapshot) ID() string { return s.meta.ID }

func (s *diskSnapshot) Cancel() error {
	s.cancelled = true
	return nil
}

func (s *diskSnapshot) Close() error {
	return s.disk.write(func() {
		if latest := s.disk.snapshot; !s.cancelled && (latest == nil || latest.meta.Index <= s.meta.Index) {
			s.meta.Size = int64(s.Len())
			s.disk.snapshot = s
		}
	})
}

func (d *disk) List() ([]*raft.SnapshotMeta, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var all []*raft.SnapshotMeta
	if d.snapshot != nil {
		all = append(all, new(d.snapshot.meta))
	}
	return all, nil
}

func (d *disk) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.snapshot == nil || d.snapshot.meta.ID != id {
		return nil, nil, errors.New("the snapshot has been replaced")
	}
	return new(d.snapshot.meta), io.NopCloser(bytes.NewReader(d.snapshot.Bytes())), nil
}
