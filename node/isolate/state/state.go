// Package state keeps one isolate's state on a node's disk, as a map from keys to values. A value
// may be large and have holes, like a file. Only the index is in memory, and no file stays open.
//
// The state is a folder of layers. A layer starts with the whole index, and each commit is appended
// to it. So the newest layer alone says what the state is, and older ones only hold contents. A
// snapshot hard-links the layers, after which nothing is appended to them again.
//
// Nothing is synced. A commit outlasts a kill of the process at any byte, but not a loss of power.
package state

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"

	"skerry.dev/skerry/node/host/diskspace"
)

// ErrClosed is the error of a State that has been closed.
var ErrClosed = errors.New("the sandbox has ended")

// A State is safe for concurrent use.
type State struct {
	dir     string
	measure func(dir string) (diskspace.Disk, error)

	mu     sync.RWMutex
	index  index
	layers []layer // oldest first
	// appends counts the commits in the newest layer. It is 0 if that layer must not change.
	appends int
	closed  bool
	// unloaded has the stored bytes of each prefix whose keys the index lacks. It is nil if that is whole.
	unloaded map[string]int64
}

// New returns an empty state, without touching the disk. dir has to exist by the first commit.
// It may have other files too, if their names are not those of layers.
func New(dir string) *State { return &State{dir: dir, measure: diskspace.Measure, index: newIndex()} }

// Close waits for the calls under way, and fails later ones. The files stay.
func (s *State) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}

// Size returns the length of a value, and whether there is one.
func (s *State) Size(key string) (size int64, found bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	e, found := s.index.get(key)
	return e.size, found
}

// Keys returns those that start with prefix, in order.
func (s *State) Keys(prefix string) (keys []string) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	s.index.ascend(prefix, func(e entry) { keys = append(keys, e.key) })
	return keys
}

// StoredBytes returns the size of the values whose keys start with prefix, without their holes.
func (s *State) StoredBytes(prefix string) (bytes int64) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for unloaded, size := range s.unloaded {
		if strings.HasPrefix(unloaded, prefix) {
			bytes += size
		}
	}
	return bytes + s.index.storedBytes(prefix)
}

// DiskBytes returns the size of the layers, including those that snapshots and copies share.
func (s *State) DiskBytes() int64 {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.layerBytes()
}

func (s *State) layerBytes() (bytes int64) {
	for _, l := range s.layers {
		bytes += l.size
	}
	return bytes
}

// Get returns a whole value. Without one, the error is an fs.ErrNotExist.
func (s *State) Get(key string) ([]byte, error) {
	r, err := s.Reader(key)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	value := make([]byte, r.Size())
	return value, r.fill(value, 0)
}

// Reader returns a value as it is now, whatever is committed later. The caller closes it.
// Without such a value, the error is an fs.ErrNotExist.
func (s *State) Reader(key string) (*Reader, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return nil, ErrClosed
	}
	if s.isUnloaded(key) {
		return nil, errUnloaded
	}
	e, found := s.index.get(key)
	if !found {
		return nil, fmt.Errorf("key %.100q: %w", key, fs.ErrNotExist)
	}
	r := &Reader{entry: e, files: layerFiles{}}
	if err := r.files.open(s.dir, s.layers, e.extents); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}
