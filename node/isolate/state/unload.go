package state

import (
	"errors"
	"strings"
)

// minUnloadedKeys is the size of the smallest index that is worth reading again.
const minUnloadedKeys = 64

var errUnloaded = errors.New("a key was used while it was unloaded")

// Unload drops from memory the keys that start with one of the prefixes, and reports whether it has. It
// leaves a small index as it is. Until Load, those keys cannot be listed, read or changed, but they stay in
// snapshots, and in StoredBytes for their whole prefix.
func (s *State) Unload(prefixes ...string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unloaded == nil && s.index.tree.Len() >= minUnloadedKeys {
		s.unloaded = map[string]int64{}
		for _, prefix := range prefixes {
			s.unloaded[prefix] = s.index.storedBytes(prefix)
		}
		s.dropUnloaded()
	}
	return s.unloaded != nil
}

// Load undoes Unload.
func (s *State) Load() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if err := s.readUnloaded(); err != nil {
		return err
	}
	s.unloaded = nil
	return nil
}

// The caller of the methods below holds mu.

func (s *State) isUnloaded(key string) bool {
	for prefix := range s.unloaded {
		if strings.HasPrefix(key, prefix) {
			return true
		}
	}
	return false
}

// readUnloaded makes the index whole, until dropUnloaded.
func (s *State) readUnloaded() error {
	if s.unloaded == nil {
		return nil
	}
	whole, err := load(s.dir, s.layers)
	if err != nil {
		return withoutPath(err)
	}
	s.index = whole.index
	return nil
}

func (s *State) dropUnloaded() {
	if s.unloaded == nil {
		return
	}
	rest := newIndex()
	rest.cost = s.index.cost
	s.index.ascend("", func(e entry) {
		if !s.isUnloaded(e.key) {
			rest.tree.ReplaceOrInsert(e)
		}
	})
	s.index = rest
}
