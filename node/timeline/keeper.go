// Package timeline keeps the steps of the sandboxes that have a timeline. It numbers them, takes a
// checkpoint after each, writes both to the store in the background, and reads them back.
// docs/timeline.md describes what users see.
//
//	timeline.go  one copy's side: numbers, parents and checkpoints
//	log.go       the queue from which a sandbox's steps go to the store, in order
//	view.go      a timeline as it is now, from the store, the record and the copy that runs
//	serve.go     the gateways' reads
//	jobs.go      the leader's questions: which checkpoint a step has, and what a timeline takes
//
// A node deletes nothing. The leader's record says which checkpoints are kept, and its collector frees the rest.
package timeline

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// logKept is how long a log stays open after its last copy, which may still add the calls that were cut.
	logKept = time.Minute
	// maxMeasured is the number of checkpoints whose sizes are remembered.
	maxMeasured = 16384
)

// Snapshots has the checkpoints. *archive.Archive is one.
type Snapshots interface {
	Upload(context.Context, *nodepb.StoredRef, *instance.Snapshot, store.PutOptions) (store.Sizes, error)
	Manifest(context.Context, *nodepb.StoredRef) (store.Manifest, error)
	Drop(id string)
	// Check returns nil if the store answers.
	Check(context.Context) error
}

// Config describes a Keeper.
type Config struct {
	// Node is this node's name.
	Node string
	// Dir has a file for each copy, which the next agent reads.
	Dir       string
	Steps     store.Timelines
	Snapshots Snapshots
	// Capture snapshots a copy into the cache.
	Capture func(ctx context.Context, c *sandboxes.Copy, id string) (*cache.Pinned, error)
	// Record has a copy's recorder started, which then follows its timeline. It does not wait.
	Record func(*sandboxes.Copy)
	// Find returns nil if the node does not have a copy.
	Find   func(sandboxes.ID) *sandboxes.Copy
	Logger *slog.Logger
}

// A Keeper has all of a node's timelines. It is safe for concurrent use.
type Keeper struct {
	cfg      Config
	ctx      context.Context
	measured *lru.Cache[string, *footprint] // by the checkpoints' IDs
	work     sync.WaitGroup                 // added to only under mu, while !closed

	mu     sync.Mutex
	closed bool
	logs   map[store.Log]*log
}

// New returns a Keeper for an agent that runs until ctx ends.
func New(ctx context.Context, cfg Config) *Keeper {
	k := &Keeper{cfg: cfg, ctx: ctx, logs: map[store.Log]*log{}}
	k.measured, _ = lru.New[string, *footprint](maxMeasured) // fails only for a size below one
	return k
}

// Open returns the timeline of a new copy, or nil if its sandbox has none. It does not wait.
func (k *Keeper) Open(c *sandboxes.Copy) sandboxes.Timeline {
	own := c.Place.Timeline.Own()
	if own == nil {
		return nil
	}
	t := newTimeline(k, c, k.hold(store.Log{Tenant: c.Place.Tenant, Key: own.Key}))
	context.AfterFunc(c.Context(), func() {
		if k.ctx.Err() == nil {
			t.forgetProgress()
			time.AfterFunc(logKept, func() { k.release(t.log) })
		}
	})
	return t
}

// hold keeps a log open. The copies before and after a rewind share one, and so their numbers.
func (k *Keeper) hold(name store.Log) *log {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.logs[name] == nil {
		k.logs[name] = newLog(k, name)
	}
	k.logs[name].holders++
	return k.logs[name]
}

// release undoes hold, once the store has the log's steps or has been waited for in vain.
func (k *Keeper) release(l *log) {
	ctx, cancel := context.WithTimeout(k.ctx, abandonAfter)
	defer cancel()
	for ctx.Err() == nil && l.flush(ctx, abandonAfter) != nil {
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	l.holders--
	if l.holders == 0 {
		delete(k.logs, l.name)
		l.abandon()
	}
}

// findLog returns nil unless the log is open.
func (k *Keeper) findLog(name store.Log) *log {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.logs[name]
}

// start runs work in the background, and reports false if the agent is past that.
func (k *Keeper) start(work func()) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.closed {
		k.work.Go(work)
	}
	return !k.closed
}

// RemoveStale removes what an earlier agent has kept of the copies that are gone.
func (k *Keeper) RemoveStale(copies []*sandboxes.Copy) error {
	if err := os.MkdirAll(k.cfg.Dir, 0o700); err != nil {
		return err
	}
	files, err := os.ReadDir(k.cfg.Dir)
	for _, file := range files {
		if !slices.ContainsFunc(copies, func(c *sandboxes.Copy) bool { return progressName(c.ID()) == file.Name() }) {
			err = errors.Join(err, os.Remove(filepath.Join(k.cfg.Dir, file.Name())))
		}
	}
	return err
}

// Conclude makes steps of all that some copies have under way. It waits for so long at most.
func (k *Keeper) Conclude(copies []*sandboxes.Copy, wait time.Duration) {
	ctx, cancel := context.WithTimeout(k.ctx, wait)
	defer cancel()
	var all sync.WaitGroup
	for _, c := range copies {
		if t := Of(c); t != nil && t.hasBegun.Load() { // any other has had no call
			all.Go(func() { _ = t.Conclude(ctx) }) // a step that is cut short says so
		}
	}
	all.Wait()
}

// Flush waits until the store has all steps so far, or for so long at most.
func (k *Keeper) Flush(wait time.Duration) {
	k.mu.Lock()
	logs := slices.Collect(maps.Values(k.logs))
	k.mu.Unlock()
	ctx, cancel := context.WithTimeout(k.ctx, wait)
	defer cancel()
	for _, l := range logs {
		if err := l.flush(ctx, wait); err != nil {
			k.cfg.Logger.Warn("some steps of a timeline are not in the store", "log", l.name.Key, "error", err)
		}
	}
}

// Close is called once the Keeper's context has ended. It lets go of the checkpoints in the cache.
func (k *Keeper) Close() {
	k.mu.Lock()
	k.closed = true
	k.mu.Unlock()
	k.work.Wait()
}
