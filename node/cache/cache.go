// Package cache keeps users' snapshots on a node's disk, ready to restore. The
// store has the ones that count, so nothing here is synced, and a restart empties it.
package cache

import (
	"container/list"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/node/arrival"
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

// sweepEvery is how long a layer may outlast the last machine that had it.
const sweepEvery = 2 * time.Second

// A Config describes a Cache.
type Config struct {
	Dir string
	// LayersDir is on the same filesystem, and outlasts a restart. Without it, layers are
	// files like any other.
	LayersDir string
	// LimitBytes is passed only by snapshots that are in use, and by layers that machines have.
	LimitBytes int64
	// Disk is the node's ledger. The cache gives way to its claims.
	Disk   *diskspace.Ledger
	Logger *slog.Logger
}

// A Cache is safe for concurrent use.
type Cache struct {
	Layers *Layers

	cfg      Config
	closed   chan struct{}
	sweeping sync.WaitGroup
	removals sync.WaitGroup
	ownDisk  *diskspace.Ledger // in case Dir is a filesystem of its own

	mu      sync.Mutex
	entries map[string]*entry
	idle    list.List // of the entries that nobody has pinned, least lately used first
	bytes   int64     // but for those of Layers
}

type entry struct {
	id       string
	snapshot instance.Snapshot
	filled   chan struct{} // closed once files or err is set
	files    map[string]stamp
	err      error

	// Guarded by Cache.mu.
	pins   int
	layers map[string]*layer // the files that Layers counts
	bytes  int64
	place  *list.Element // in idle, or nil
}

// A stamp changes when a file is written to.
type stamp struct{ size, modified int64 }

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// Open returns an empty Cache.
func Open(cfg Config) (*Cache, error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	old, err := os.ReadDir(cfg.Dir)
	if err != nil {
		return nil, err
	}
	layers, err := openLayers(cfg.LayersDir)
	if err != nil {
		return nil, err
	}
	c := &Cache{Layers: layers, cfg: cfg, closed: make(chan struct{}), entries: map[string]*entry{}}
	c.ownDisk = diskspace.NewLedger(cfg.Dir)
	c.ownDisk.AddCache(c.evict)
	c.disk().AddCache(c.evict)
	for _, file := range old {
		c.removals.Go(func() { c.remove(filepath.Join(cfg.Dir, file.Name())) })
	}
	c.sweeping.Go(c.keepSweeping)
	return c, nil
}

func (c *Cache) keepSweeping() {
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-c.closed:
			return
		case <-ticker.C:
			c.Layers.sweep()
		}
	}
}

// Close empties the cache. Nothing may be pinned, or used afterwards.
func (c *Cache) Close() {
	close(c.closed)
	c.sweeping.Wait()
	for c.forgetOldest() != "" {
	}
	c.removals.Wait()
	c.remove(c.cfg.Dir)
	c.Layers.sweep()
}

func (c *Cache) remove(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		c.cfg.Logger.Error("removing a cached snapshot; the next start tries again", "error", err)
	}
}

// A Pinned snapshot stays on the disk until it is released.
type Pinned struct {
	*instance.Snapshot
	// Release may be called again.
	Release func()
}

// A Fill writes a snapshot's files into an empty directory, and describes them.
type Fill func(dir string) (*nodepb.Snapshot, error)

// Get returns a snapshot. If it is not here, one caller fills it while the others wait.
func (c *Cache) Get(ctx context.Context, id string, fill Fill) (*Pinned, error) {
	if err := ids.CheckName("snapshot", id); err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		e, isNew := c.pin(id)
		pinned := &Pinned{&e.snapshot, sync.OnceFunc(func() { c.release(e) })}
		if isNew {
			c.fill(e, fill)
		}
		select {
		case <-e.filled:
			if e.err == nil && (isNew || e.untouched()) {
				return pinned, nil
			}
			c.drop(e)
		case <-ctx.Done():
		}
		pinned.Release()
		// Whoever filled it may have given up for reasons of their own.
		if ctx.Err() == nil && e.err != nil && (isNew || !errors.Is(e.err, context.Canceled)) {
			return nil, e.err
		}
	}
	return nil, ctx.Err()
}

func (c *Cache) pin(id string) (e *entry, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e = c.entries[id]
	if e == nil {
		isNew = true
		e = &entry{id: id, filled: make(chan struct{})}
		e.snapshot.Dir = filepath.Join(c.cfg.Dir, id+"-"+ids.Random())
		c.entries[id] = e
	}
	c.unlist(e)
	e.pins++
	return e, isNew
}

// unlist takes an entry off the idle list. The caller holds mu.
func (c *Cache) unlist(e *entry) {
	if e.place != nil {
		c.idle.Remove(e.place)
		e.place = nil
	}
}

func (c *Cache) fill(e *entry, fill Fill) {
	defer close(e.filled)
	e.err = os.Mkdir(e.snapshot.Dir, 0o700)
	if e.err == nil {
		e.snapshot.Snapshot, e.err = fill(e.snapshot.Dir)
	}
	if e.err != nil {
		c.drop(e)
		return
	}
	e.files, _ = e.measure()
	layers := map[string]*layer{}
	for name := range e.files {
		if !store.IsLayer(name) {
			continue
		}
		if l := c.Layers.pin(filepath.Join(e.snapshot.Dir, name)); l != nil {
			layers[name] = l
		}
	}
	for _, name := range arrival.Changing(slices.Collect(maps.Keys(e.files))) {
		delete(e.files, name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.layers = layers
}

// measure returns what each file is like, and takes of the disk.
func (e *entry) measure() (files map[string]stamp, bytes map[string]int64) {
	files, bytes = map[string]stamp{}, map[string]int64{}
	entries, _ := os.ReadDir(e.snapshot.Dir) // a file that is missed makes it look touched
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files[entry.Name()] = stampOf(info)
			bytes[entry.Name()] = diskspace.Allocated(info)
		}
	}
	return files, bytes
}

// untouched reports whether nothing has written to or removed the files. A
// restore may add some of its own.
func (e *entry) untouched() bool {
	now, _ := e.measure()
	maps.DeleteFunc(now, func(name string, _ stamp) bool { return e.files[name] == stamp{} })
	return maps.Equal(now, e.files)
}

func (c *Cache) release(e *entry) {
	_, sizes := e.measure()
	c.mu.Lock()
	defer c.mu.Unlock()
	var bytes int64
	for name, size := range sizes {
		if e.layers[name] == nil {
			bytes += size
		}
	}
	c.bytes += bytes - e.bytes
	e.bytes = bytes
	e.pins--
	if e.pins == 0 && c.entries[e.id] == e {
		e.place = c.idle.PushBack(e)
	} else if e.pins == 0 {
		c.forget(e)
	}
	for c.bytes+c.Layers.size() > c.cfg.LimitBytes && c.idle.Len() > 0 {
		c.forget(c.idle.Front().Value.(*entry))
	}
}

// forget lets nobody else have an entry, and frees it once nobody does. The caller holds mu.
func (c *Cache) forget(e *entry) {
	if c.entries[e.id] == e {
		delete(c.entries, e.id)
	}
	c.unlist(e)
	if e.pins == 0 {
		c.bytes -= e.bytes
		e.bytes = 0
		c.Layers.release(e.snapshot.Dir, e.layers)
		e.layers = nil
		c.removals.Go(func() { c.remove(e.snapshot.Dir) })
	}
}

func (c *Cache) drop(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forget(e)
}

// Drop removes a snapshot, as soon as nobody has it pinned.
func (c *Cache) Drop(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[id]; e != nil {
		c.forget(e)
	}
}

func (c *Cache) disk() *diskspace.Ledger {
	if c.cfg.Disk.Covers(c.cfg.Dir) {
		return c.cfg.Disk
	}
	return c.ownDisk
}

// MakeRoom removes snapshots until the disk can take that many bytes more.
func (c *Cache) MakeRoom(bytes int64) error { return c.disk().MakeRoom(bytes) }

// Claim books the room for a Fill of dir. urgent is as in diskspace.Claim.
func (c *Cache) Claim(dir string, bytes int64, urgent bool) (release func(), err error) {
	filled := diskspace.Filling(dir)
	linked := filled() // layers that took no room
	written := func() int64 { return filled() - linked }
	return c.disk().Claim(diskspace.Claim{Bytes: bytes, Urgent: urgent, Written: written})
}

// evict reports whether it has removed a snapshot, or layers that nothing had.
func (c *Cache) evict() bool {
	if c.Layers.sweep() {
		return true
	}
	dir := c.forgetOldest()
	if dir != "" {
		c.remove(dir) // and so wait for it
	}
	return dir != ""
}

func (c *Cache) forgetOldest() (dir string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idle.Len() == 0 {
		return ""
	}
	e := c.idle.Front().Value.(*entry)
	c.forget(e)
	return e.snapshot.Dir
}
