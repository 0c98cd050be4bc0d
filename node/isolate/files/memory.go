package files

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"skerry.dev/skerry/node/isolate/booking"
)

// This file bounds what all isolates' files take of the agent's memory.

const (
	maxTreesBytes = 256 << 20
	// maxLoads is how many large trees are read at once. They are counted only once they have been.
	maxLoads = 4

	// maxCallsBytes has room for a listing of the largest tree.
	maxCallsBytes = 128 << 20
	// entryOverhead is what an entry takes in an answer beside its names, as a message and encoded.
	entryOverhead = 512
)

// ErrNoMemory is in the error of a call that the agent has no room for.
var ErrNoMemory = errors.New("too much is held in memory")

// callsBudget is for listings, diffs and watchers' events until their client has read them, and for drafts.
var callsBudget = booking.Budget{
	MaxIsolateBytes: maxCallsBytes,
	ErrIsolateFull: fmt.Errorf("%w for this sandbox's file calls, which may take %d MiB together; wait for them",
		ErrNoMemory, maxCallsBytes>>20),
	ErrAgentFull: fmt.Errorf("%w for file calls on the sandbox's node; try again, or ask for fewer files", ErrNoMemory),
}

type bookingKey struct{}

// withBooking gives each request a booking, which lasts until its answer has been read.
func withBooking(next http.Handler, find func(context.Context) *FS) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		memory := callsBudget.Book(&find(r.Context()).calls)
		defer memory.Release()
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), bookingKey{}, memory)))
	}
}

func bookingIn(ctx context.Context) *booking.Booking {
	return ctx.Value(bookingKey{}).(*booking.Booking)
}

var (
	trees = &treeCache{maxBytes: maxTreesBytes}
	loads = make(chan struct{}, maxLoads)
)

// A treeCache unloads the trees that have been idle longest, once all take too much.
type treeCache struct {
	maxBytes int64

	mu    sync.Mutex
	bytes int64
	order list.List // of *FS, the idlest first
}

// A cacheEntry is guarded by the cache's mu.
type cacheEntry struct {
	element *list.Element
	bytes   int64
}

// use counts a tree at its present size. The caller holds f.mu.
func (c *treeCache) use(f *FS) {
	c.mu.Lock()
	if f.cached.element == nil {
		f.cached.element = c.order.PushBack(f)
	}
	c.order.MoveToBack(f.cached.element)
	c.bytes += f.MemoryBytes() - f.cached.bytes
	f.cached.bytes = f.MemoryBytes()
	c.mu.Unlock()
	for idle := c.lockExcess(); idle != nil; idle = c.lockExcess() {
		idle.unload()
		idle.mu.Unlock()
	}
}

// lockExcess returns the next files to unload, with their mu held, or nil. It skips those that are in use.
func (c *treeCache) lockExcess() *FS {
	c.mu.Lock()
	defer c.mu.Unlock()
	for e := c.order.Front(); e != nil && c.bytes > c.maxBytes; e = e.Next() {
		if f := e.Value.(*FS); f.mu.TryLock() {
			return f
		}
	}
	return nil
}

func (c *treeCache) remove(f *FS) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.cached.element != nil {
		c.order.Remove(f.cached.element)
		c.bytes -= f.cached.bytes
		f.cached = cacheEntry{}
	}
}

// Unload frees what the files take of memory, here and in their state, until they are next used.
func (f *FS) Unload() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unload()
}

// unload needs mu.
func (f *FS) unload() {
	trees.remove(f)
	if f.tree != nil {
		if !f.tree.isStored {
			return // it has only the first directories, and their times
		}
		f.lastID = f.tree.lastID
		f.tree = nil
	}
	f.isStateUnloaded = f.state.Unload(versionPrefix, contentsPrefix, keptPrefix)
}

// Close gives back all that the files hold. Call it once their state is closed.
func (f *FS) Close() {
	f.watchers.Close()
	f.Unload()
}
