package state

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"skerry.dev/skerry/node/sparse"
)

// Open returns the state that an earlier process has left in dir, at its last whole commit.
func Open(dir string) (*State, error) {
	layers, err := listLayers(dir)
	if err != nil {
		return nil, err
	}
	s, err := load(dir, layers)
	if !errors.Is(err, errUnfinished) {
		return s, err
	}
	// The process ended as it started a layer, and so before it removed any.
	last := len(layers) - 1
	if s, err = load(dir, layers[:last]); err != nil {
		return nil, err
	}
	return s, os.Remove(layers[last].path(dir))
}

// Restore returns a copy of a snapshot, in dir, which exists. The snapshot may be removed afterwards.
// Its layers must have arrived whole.
func Restore(snapshot, dir string) (*State, error) {
	layers, err := listLayers(snapshot)
	if err != nil {
		return nil, err
	}
	s, err := load(snapshot, layers)
	if err != nil {
		return nil, err
	}
	s.dir = dir
	return s, linkLayers(layers, snapshot, dir)
}

// load reads the newest layer.
func load(dir string, layers []layer) (*State, error) {
	s := New(dir)
	s.layers = layers
	if len(layers) == 0 {
		return s, nil
	}
	if err := s.replay(); err != nil {
		return nil, fmt.Errorf("reading %s: %w", s.newest().path(dir), err)
	}
	return s, nil
}

func (s *State) replay() error {
	l := s.newest()
	file, err := os.Open(l.path(s.dir))
	if err != nil {
		return err
	}
	defer file.Close()
	for at := int64(0); ; {
		record, dataAt, err := readRecord(file, at, l.size)
		if errors.Is(err, errUnfinished) && at > 0 {
			return s.checkExtents()
		}
		if err != nil {
			return err
		}
		s.index.apply(record, l.number, dataAt)
		at = dataAt + int64(record.DataBytes)
	}
}

func (s *State) checkExtents() (err error) {
	s.index.ascend("", func(e entry) {
		for _, x := range e.extents {
			if l, _ := findLayer(s.layers, x.layer); !within(uint64(x.position), uint64(x.length), uint64(l.size)) {
				err = fmt.Errorf("it needs layer %d, which is missing or too short", x.layer)
			}
		}
	})
	return err
}

// Save puts all that has been committed in a snapshot's folder. It copies nothing, unless that is
// on another filesystem. A state with no commits adds no file.
func (s *State) Save(snapshot string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	s.appends = 0
	return linkLayers(s.layers, s.dir, snapshot)
}

// SaveOnly is Save for the keys that start with prefix. It copies their values, so that the snapshot
// has no trace of the others.
func (s *State) SaveOnly(snapshot, prefix string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if err := s.readUnloaded(); err != nil {
		return err
	}
	defer s.dropUnloaded()
	_, file, err := createLayer(snapshot, 1)
	if err != nil {
		return err
	}
	record, moved := s.indexRecord(prefix, nil)
	_, err = writeRecord(file, record, s.copyOf(moved))
	return errors.Join(err, file.Close())
}

func linkLayers(layers []layer, from, to string) error {
	for _, l := range layers {
		err := os.Link(l.path(from), l.path(to))
		// A layer that tens of thousands of copies share has no links left.
		if errors.Is(err, syscall.EXDEV) || errors.Is(err, syscall.EMLINK) {
			err = sparse.MergeToFile(l.path(to), []string{l.path(from)})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
