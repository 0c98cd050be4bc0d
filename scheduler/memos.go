package scheduler

import (
	"maps"
	"sync"
)

// memos are what a leader notes about each of something. The zero value has none.
type memos[T any] struct {
	mu  sync.Mutex
	all map[string]T
}

// get returns the zero value if there is no such memo.
func (m *memos[T]) get(key string) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.all[key]
}

func (m *memos[T]) edit(key string, edit func(*T)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all == nil {
		m.all = map[string]T{}
	}
	memo := m.all[key]
	edit(&memo)
	m.all[key] = memo
}

func (m *memos[T]) take(key string) (memo T, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	memo, ok = m.all[key]
	delete(m.all, key)
	return memo, ok
}

// keep forgets the others, and returns what is left.
func (m *memos[T]) keep(wanted func(key string) bool) map[string]T {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.all, func(key string, _ T) bool { return !wanted(key) })
	return maps.Clone(m.all)
}
