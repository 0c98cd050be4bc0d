package term

import (
	"math"

	"golang.org/x/sync/errgroup"
)

const (
	// MaxCommands bounds the commands to nodes that one task has in flight.
	MaxCommands = 64
	// Unlimited is for Workers whose tasks must never wait for each other.
	Unlimited = math.MaxInt32
)

// Workers run a loop's tasks in the background, a bounded number at a time.
type Workers struct {
	term    *Term
	slots   chan struct{}
	running KeyedLock // for Try
}

// NewWorkers returns Workers that run up to limit tasks at a time.
func (t *Term) NewWorkers(limit int) *Workers {
	return &Workers{term: t, slots: make(chan struct{}, limit)}
}

// Try starts a task, unless one with the same key is running or no worker is free.
func (w *Workers) Try(key string, task func()) bool { return w.TryLocked(&w.running, key, task) }

// TryLocked starts a task that holds a lock, unless the lock is held or no worker is free.
func (w *Workers) TryLocked(lock *KeyedLock, key string, task func()) bool {
	select {
	case w.slots <- struct{}{}:
		return w.start(lock, key, task)
	default:
		return false
	}
}

// QueueLocked is TryLocked, but waits for a free worker.
func (w *Workers) QueueLocked(lock *KeyedLock, key string, task func()) {
	w.slots <- struct{}{}
	w.start(lock, key, task)
}

// start is called with a slot taken.
func (w *Workers) start(lock *KeyedLock, key string, task func()) bool {
	unlock, ok := lock.TryLock(key)
	if !ok {
		<-w.slots
		return false
	}
	w.term.Go(func() {
		defer func() { <-w.slots }()
		defer unlock()
		task()
	})
	return true
}

// ForEach calls fn for all items, MaxCommands at a time, and returns when all are done.
func ForEach[T any](items []T, fn func(i int, item T)) {
	var group errgroup.Group
	group.SetLimit(MaxCommands)
	for i, item := range items {
		group.Go(func() error {
			fn(i, item)
			return nil
		})
	}
	_ = group.Wait()
}

// A Signal wakes a loop. Sends that come while it works count as one.
type Signal chan struct{}

// NewSignal returns one that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never waits.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
