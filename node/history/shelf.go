package history

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxShelved is how many histories outlast their sandboxes' time on a node.
const maxShelved = 1024

// A Shelf holds a node's histories by sandbox ID, so that one goes on after a resume or a
// rollback there. The zero value is empty.
type PoolKey struct {
	mu     sync.Mutex
	open   map[string]*loan
	closed *simplelru.LRU[string, *History]
}

type loan struct {
	history *History
	copies  int
}

// Open returns the history for a new copy of a sandbox, and keeps it at least until Close.
func (s *PoolKey) Open(id string) *History {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[string]*loan{}
		s.closed, _ = simplelru.NewLRU[string, *History](maxShelved, nil) // fails only for a size below one
	}
	if s.open[id] == nil {
		h, ok := s.closed.Peek(id)
		s.closed.Remove(id)
		if !ok {
			h = new(History)
		}
		s.open[id] = &loan{history: h}
	}
	s.open[id].copies++
	return s.open[id].history
}

// Close undoes one Open, and reports whether that was the sandbox's last copy here.
func (s *PoolKey) Close(id string) (last bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.open[id]
	l.copies--
	if l.copies > 0 {
		return false
	}
	delete(s.open, id)
	s.closed.Add(id, l.history)

	l.history.mu.Lock()
	defer l.history.mu.Unlock()
	l.history.measure = nil // which holds on to the machine
	return true
}

// Find returns nil if there is none.
func (s *PoolKey) Find(id string) *History {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.open[id]; l != nil {
		return l.history
	}
	if s.closed == nil {
		return nil
	}
	h, _ := s.closed.Get(id)
	return h
}
