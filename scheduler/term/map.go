package term

import (
	"maps"
	"sync"
)

// A Map has what a leader notes about each sandbox, node or image. It is safe for concurrent
// use, and its zero value is empty.
type Map[T any] struct {
	mu  sync.Mutex
	all map[string]T
}

// Get returns the zero value if there is no such key.
func (m *Map[T]) Get(key string) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.all[key]
}

// Set replaces a key's value.
func (m *Map[T]) Set(key string, value T) { m.Edit(key, func(old *T) { *old = value }) }

// Edit changes a key's value, which starts as the zero value. edit must not call the Map.
func (m *Map[T]) Edit(key string, edit func(*T)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.all == nil {
		m.all = map[string]T{}
	}
	value := m.all[key]
	edit(&value)
	m.all[key] = value
}

// Delete removes a key, and returns the value that it had.
func (m *Map[T]) Delete(key string) (value T, ok bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok = m.all[key]
	delete(m.all, key)
	return value, ok
}

// All returns a copy of the whole.
func (m *Map[T]) All() map[string]T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.all)
}

// Retain removes the keys that are not wanted. wanted is called without the Map's lock.
func (m *Map[T]) Retain(wanted func(key string) bool) {
	for key := range m.All() {
		if !wanted(key) {
			m.Delete(key)
		}
	}
}
