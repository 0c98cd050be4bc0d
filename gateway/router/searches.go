package router

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// lookupPause is the least from the start of a lookup that finds no owner to that of the next.
const lookupPause = 50 * time.Millisecond

// searches lets the calls that wait for the same sandbox share their lookups, so that a
// failover costs the regions the same however many calls wait for it.
//
// A search belongs to none of its calls. It runs in a goroutine and a context of its own, is
// given only the sandbox's ID, and ends when its last call leaves.
type searches struct {
	lookUp  func(ctx context.Context, id string) lookup
	workers *workers

	mu   sync.Mutex // also guards each search's waiters, and what they have seen
	byID map[string]*search
}

// A search is the series of lookups for one sandbox.
type search struct {
	id      string
	waiters map[*waiter]bool
	ctx     context.Context // ends once it has no waiters
	cancel  context.CancelFunc
}

// A waiter is one call's place in a search.
type waiter struct {
	isEnough func(lookup) bool
	last     lookup
	done     chan struct{} // closed once last is enough
}

func newSearches(lookUp func(context.Context, string) lookup, workers *workers) *searches {
	return &searches{lookUp: lookUp, workers: workers, byID: map[string]*search{}}
}

// await shows lookups of a sandbox to isEnough, one at a time, and returns the first that it
// accepts. If ctx ends or the Router is closed first, it returns the last one, which may be
// empty, and an error. isEnough must not block.
//
// It shows only lookups that begin after it was called. An earlier one may have asked a region
// just before the sandbox got there, and its "not found" would be wrong for this call.
func (s *searches) await(ctx context.Context, id string, isEnough func(lookup) bool) (lookup, error) {
	if err := ctx.Err(); err != nil {
		return lookup{}, err
	}
	w := &waiter{isEnough: isEnough, done: make(chan struct{})}
	joined := s.join(id, w)
	var err error
	select {
	case <-w.done:
	case <-ctx.Done():
		err = ctx.Err()
	case <-s.workers.ctx.Done():
		err = errClosed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leave(joined, w)
	return w.last, err
}

// join adds a waiter to a sandbox's search, which it starts if there is none.
func (s *searches) join(id string, w *waiter) *search {
	s.mu.Lock()
	defer s.mu.Unlock()
	current := s.byID[id]
	if current == nil {
		ctx, cancel := context.WithCancel(s.workers.ctx)
		current = &search{id: id, waiters: map[*waiter]bool{}, ctx: ctx, cancel: cancel}
		s.byID[id] = current
		s.workers.start(func(context.Context) { s.run(current) })
	}
	current.waiters[w] = true
	return current
}

// leave takes a waiter out of a search, if it is still there. The caller holds mu.
func (s *searches) leave(from *search, w *waiter) {
	if !from.waiters[w] {
		return
	}
	delete(from.waiters, w)
	if len(from.waiters) == 0 {
		delete(s.byID, from.id)
		from.cancel()
	}
}

func (s *searches) run(current *search) {
	for current.ctx.Err() == nil {
		s.mu.Lock()
		present := slices.Collect(maps.Keys(current.waiters))
		s.mu.Unlock()

		next := time.Now().Add(lookupPause)
		found := s.lookUp(current.ctx, current.id)
		s.show(current, present, found)
		if found.owner != nil {
			continue // whoever is left came too late for this lookup, and needs just one more
		}
		select {
		case <-time.After(time.Until(next)):
		case <-current.ctx.Done():
		}
	}
}

// show gives a lookup to those of the waiters that are still there.
func (s *searches) show(current *search, waiters []*waiter, found lookup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if current.ctx.Err() != nil {
		return // the lookup was cut short
	}
	for _, w := range waiters {
		if !current.waiters[w] {
			continue
		}
		w.last = found
		if w.isEnough(found) {
			s.leave(current, w)
			close(w.done)
		}
	}
}
