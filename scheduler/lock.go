package scheduler

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"
)

// A keyedLock is one lock for each string. The zero value is ready to use.
type keyedLock struct {
	mu   sync.Mutex
	held map[string]chan struct{} // closed on unlock
}

// tryLock takes the lock and returns nil, or returns a channel that is closed
// when its holder lets go.
func (k *keyedLock) tryLock(key string) (released <-chan struct{}) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if released, ok := k.held[key]; ok {
		return released
	}
	if k.held == nil {
		k.held = map[string]chan struct{}{}
	}
	k.held[key] = make(chan struct{})
	return nil
}

func (k *keyedLock) lock(ctx context.Context, key string) error {
	for {
		released := k.tryLock(key)
		if released == nil {
			return nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (k *keyedLock) unlock(key string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.held[key])
	delete(k.held, key)
}

// ifFree runs fn with the lock, unless somebody else has it.
func (k *keyedLock) ifFree(key string, fn func()) {
	if k.tryLock(key) == nil {
		defer k.unlock(key)
		fn()
	}
}

func (k *keyedLock) isHeld(key string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, ok := k.held[key]
	return ok
}

// chores run in the background, a bounded number at a time, each with a key of busy.
type chores struct {
	errgroup.Group
	busy *keyedLock
}

func (l *leader) newChores(limit int) *chores {
	c := &chores{busy: &l.busy}
	c.SetLimit(limit)
	return c
}

// try does nothing, and returns false, if the key is held or too many are under way.
func (c *chores) try(key string, chore func()) bool {
	return !c.busy.isHeld(key) && c.TryGo(func() error {
		c.busy.ifFree(key, chore)
		return nil
	})
}

func (c *chores) finish() { _ = c.Wait() }
