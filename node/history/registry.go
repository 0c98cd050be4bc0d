package history

import (
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxClosed is how many histories outlast their sandboxes' time on a node.
const maxClosed = 1024

// A Registry has a node's histories by sandbox ID, so that one goes on after a resume or a
// rollback there. The zero value is empty.
type Registry struct {
	mu      sync.Mutex
	open    map[string]*openHistory
	closed  *simplelru.LRU[string, *History]
	counted map[*countedCopy]struct{}
}

type openHistory struct {
	history *History
	copies  int
}

// Open returns the history for a new copy of a sandbox, and keeps it at least until Close.
func (r *Registry) Open(id string) *History {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.open == nil {
		r.open = map[string]*openHistory{}
		r.closed, _ = simplelru.NewLRU[string, *History](maxClosed, nil) // fails only for a size below one
	}
	if r.open[id] == nil {
		h, ok := r.closed.Peek(id)
		r.closed.Remove(id)
		if !ok {
			h = new(History)
		}
		r.open[id] = &openHistory{history: h}
	}
	r.open[id].copies++
	return r.open[id].history
}

// Close undoes one Open, and reports whether that was the sandbox's last copy here.
func (r *Registry) Close(id string) (last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	open := r.open[id]
	open.copies--
	if open.copies > 0 {
		return false
	}
	delete(r.open, id)
	r.closed.Add(id, open.history)

	open.history.mu.Lock()
	defer open.history.mu.Unlock()
	open.history.measure = nil // which refers to the machine
	return true
}

// Find returns nil if there is none.
func (r *Registry) Find(id string) *History {
	r.mu.Lock()
	defer r.mu.Unlock()
	if open := r.open[id]; open != nil {
		return open.history
	}
	if r.closed == nil {
		return nil
	}
	h, _ := r.closed.Get(id)
	return h
}
