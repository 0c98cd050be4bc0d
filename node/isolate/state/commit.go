package state

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"skerry.dev/skerry/proto/isolatestatepb"
)

// MaxValueBytes bounds the size of a value, with its holes.
const MaxValueBytes = 4 << 30

// A Change is part of a commit.
type Change struct {
	kind isolatestatepb.Change_Kind
	key  string
	size int64
	runs []Run
	from string // the key whose stored parts take the place of runs, if it is set
}

// A Run is part of a value.
type Run struct {
	Offset int64
	Data   []byte
}

// Put gives a key a new value.
func Put(key string, value []byte) Change {
	return Change{kind: isolatestatepb.Change_KIND_PUT, key: key, size: int64(len(value)), runs: []Run{{Data: value}}}
}

// Patch cuts a value to size or extends it with a hole, and writes runs over it. Those are in
// order, and do not overlap. A key that has no value starts with an empty one.
func Patch(key string, size int64, runs ...Run) Change {
	return Change{kind: isolatestatepb.Change_KIND_PATCH, key: key, size: size, runs: runs}
}

// PatchFrom is Patch with the parts between the holes of another value, as that was before the commit.
// It copies nothing. So a change that is too large for memory can be gathered under another key first.
func PatchFrom(key string, size int64, from string) Change {
	return Change{kind: isolatestatepb.Change_KIND_PATCH, key: key, size: size, from: from}
}

// Delete removes a key, if it is there.
func Delete(key string) Change { return Change{kind: isolatestatepb.Change_KIND_DELETE, key: key} }

// Commit makes the changes in order: all of them, or after an error none. It keeps none of their bytes.
func (s *State) Commit(changes ...Change) error {
	record := recordOf(changes)
	if err := checkRecord(record); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if slices.ContainsFunc(changes, func(c Change) bool { return s.isUnloaded(c.key) }) {
		return errUnloaded
	}
	if err := s.checkRoomFor(int64(record.DataBytes)); err != nil {
		return err
	}
	file, err := s.openForAppend()
	if err == nil {
		s.addSources(record, changes) // only now, since a new layer moves extents
		err = s.append(file, record, writeRuns(changes))
	}
	if err != nil {
		return fmt.Errorf("writing the sandbox's state to its node's disk: %w", withoutPath(err))
	}
	for _, c := range changes {
		s.defragment(c.key)
	}
	if s.needsCompaction() {
		s.compact()
	}
	return nil
}

func recordOf(changes []Change) *isolatestatepb.Record {
	record := &isolatestatepb.Record{Format: Format}
	for _, c := range changes {
		change := &isolatestatepb.Change{Kind: c.kind, Key: []byte(c.key), Size: uint64(c.size)}
		for _, run := range c.runs {
			x := &isolatestatepb.Extent{Offset: uint64(run.Offset), Length: uint64(len(run.Data)), Position: record.DataBytes}
			change.Extents = append(change.Extents, x)
			record.DataBytes += x.Length
		}
		record.Changes = append(record.Changes, change)
	}
	return record
}

// The caller of the functions below holds mu.

func (s *State) newest() *layer { return &s.layers[len(s.layers)-1] }

func (s *State) openForAppend() (*os.File, error) {
	if s.appends == 0 {
		return s.startLayer()
	}
	return os.OpenFile(s.newest().path(s.dir), os.O_WRONLY|os.O_APPEND, 0)
}

func (s *State) addSources(record *isolatestatepb.Record, changes []Change) {
	for i, c := range changes {
		if c.from == "" {
			continue
		}
		source, _ := s.index.get(c.from)
		for _, x := range source.patched(c.size, nil).extents {
			record.Changes[i].Extents = append(record.Changes[i].Extents, x.message())
		}
	}
}

func writeRuns(changes []Change) func(io.Writer) error {
	return func(w io.Writer) error {
		for _, c := range changes {
			for _, run := range c.runs {
				if _, err := w.Write(run.Data); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// append closes the file.
func (s *State) append(file *os.File, record *isolatestatepb.Record, writeData func(io.Writer) error) error {
	defer file.Close() // a local disk reports its errors at the write
	headerBytes, err := writeRecord(file, record, writeData)
	l := s.newest()
	if err != nil {
		// Part of a record counts as none, as long as nothing comes after it.
		_ = file.Truncate(l.size)
		s.appends = 0
		return err
	}
	s.index.apply(record, l.number, l.size+headerBytes)
	l.size += headerBytes + int64(record.DataBytes)
	s.appends++
	return nil
}

// withoutPath keeps the node's paths out of an error that a user may see.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return pathErr.Err
	}
	return err
}
