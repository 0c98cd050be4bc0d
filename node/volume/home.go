// Package volume keeps the volumes whose home is this node, answers the requests of guests
// and of the content API, and copies changes to the region's store. docs/volumes.md describes
// the format.
//
// Names, owners, modes and links are records in a database, and the host has only a
// numbered file for each file's data. So nothing that a user says is ever a host's path.
package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/region/membership/lease"
)

// Beside a directory for each volume, named by its ID, a home has these.
const (
	// leftoverInfix is followed by an epoch, in the name of a volume that has gone elsewhere.
	leftoverInfix = ".epoch-"
	// scratchInfix is in the name of what is being fetched or erased. The next agent removes it.
	scratchInfix = ".scratch-"
)

const (
	// maxCopyBytes bounds the memory of all the batches that are on their way to the store.
	maxCopyBytes = 256 << 20
	// flushTimeout is how long a node that stops waits for its volumes' last copies.
	flushTimeout = 20 * time.Second
	maxErased    = 4096
)

const (
	// errGone is for a volume that has been deleted.
	errGone = syscall.ENODEV
	// errAway is for one that this node does not serve now.
	errAway = syscall.EAGAIN
)

// timing is shortened by tests.
type timing struct {
	// copyAfter lets one copy take a burst of changes.
	copyAfter time.Duration
	// settleAfter is how long a volume has to be left alone before its copy says so.
	settleAfter time.Duration
	retry       time.Duration
	// keepDraft is how long a copy that fails is gone on with, and not begun anew.
	keepDraft time.Duration
	// lease is a home's. Every node of a region has to agree on it.
	lease     time.Duration
	lockLease time.Duration
}

var defaultTiming = timing{
	copyAfter: 2 * time.Second, settleAfter: 15 * time.Second, retry: time.Second, keepDraft: 2 * time.Minute,
	lease: 10 * time.Second, lockLease: volumepb.LockLease,
}

// A Home is safe for concurrent use.
type Home struct {
	dir    string
	logger *slog.Logger
	timing timing
	bootID string
	ctx    context.Context
	cancel context.CancelFunc
	target *copyTarget
	erased *lru.Cache[string, bool]

	// dirMu is held while directories are made or renamed, and guards the ticket.
	dirMu    sync.Mutex
	ticket   uint64
	ticketAt lease.Time

	mu         sync.Mutex
	closed     bool
	volumes    map[string]*volume
	unreadable map[string]error // by ID
	arrivals   map[string]*arrival
	leftovers  map[string]*volumepb.Leftover // by directory
	routes     map[string]*volumepb.Mount
}

// OpenHome starts to copy the volumes in dir. It does not make dir until it has one.
func OpenHome(dir string, copies *store.Store, logger *slog.Logger) (*Home, error) {
	return openHome(dir, copies, logger, defaultTiming)
}

func openHome(dir string, copies *store.Store, logger *slog.Logger, timing timing) (*Home, error) {
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	h := &Home{
		dir: dir, logger: logger, timing: timing, bootID: strings.TrimSpace(string(bootID)),
		target:  &copyTarget{store: copies, memory: semaphore.NewWeighted(maxCopyBytes / copyBlock)},
		volumes: map[string]*volume{}, unreadable: map[string]error{},
		arrivals: map[string]*arrival{}, leftovers: map[string]*volumepb.Leftover{},
	}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.erased, _ = lru.New[string, bool](maxErased) // fails only for a size below one
	for _, entry := range entries {
		var err error
		switch name := entry.Name(); {
		case ids.IsSandbox(name):
			err = h.load(name)
		case strings.Contains(name, leftoverInfix):
			err = h.loadLeftover(h.path(name))
		case strings.Contains(name, scratchInfix):
			go h.removeAll(h.path(name))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			logger.Error("reading a volume", "error", err)
		}
	}
	return h, nil
}

func (h *Home) path(name string) string { return filepath.Join(h.dir, name) }

func (h *Home) rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return errors.Join(stored.Sync(h.dir), stored.Sync(filepath.Dir(h.dir)))
}

func (h *Home) removeAll(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		h.logger.Error("removing a volume's files", "error", err)
	}
}

// load starts to serve and copy the volume in a directory.
func (h *Home) load(id string) error {
	v, err := h.newVolume(id)
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return err
	case err != nil:
		h.unreadable[id] = err
		return err
	case h.closed:
		return errAway
	}
	var ctx context.Context
	ctx, v.cancel = context.WithCancel(h.ctx)
	h.volumes[id] = v
	go h.runCopier(ctx, id, v)
	return nil
}

func (h *Home) newVolume(id string) (*volume, error) {
	dir := h.path(id)
	last, err := readHeader(dir)
	if err != nil {
		return nil, err
	}
	v := &volume{
		logger: h.logger.With("volume", id), timing: h.timing, header: &header{dir: dir},
		calls: make(chan struct{}, maxCalls), done: make(chan struct{}),
	}
	v.header.current.Store(last)
	v.fence = &fence{ctx: h.ctx, store: h.target.store, header: v.header, term: h.timing.lease, onSuperseded: v.supersede}
	v.backlog = newBacklog(v.header, h.bootID)
	v.files = &files{
		dir: dir, limit: last.LimitBytes, backlog: v.backlog, onOrphan: v.sweepSoon, uploads: map[uint64]bool{},
	}
	if last.ChangedInBoot == "" {
		return v, nil
	}
	// The last agent has left changes that the store may lack.
	v.backlog.pending.rescan(scanStart(last))
	v.backlog.noteBehind()
	if last.ChangedInBoot == h.bootID {
		return v, nil
	}
	// The host has crashed, and writes that were not synced may be gone. Mounts have to learn that.
	if err := os.RemoveAll(filepath.Join(dir, locksDir)); err != nil {
		return nil, err
	}
	return v, v.header.edit(func(next *volumepb.Header) {
		next.ChangedInBoot = h.bootID
		next.HistoryId = newHistoryID()
	})
}

// runCopier copies a volume until it is closed, and sets it aside if it has gone elsewhere.
func (h *Home) runCopier(ctx context.Context, id string, v *volume) {
	defer close(v.done)
	defer v.cancel()
	newCopier(v, h.target).run(ctx)
	v.close(errAway)
	v.mu.Lock()
	v.closeFiles()
	v.mu.Unlock()
	if !v.superseded.Load() {
		return
	}

	h.dirMu.Lock()
	defer h.dirMu.Unlock()
	aside := h.leftoverPath(id, v.header.identity().GetEpoch())
	err := h.rename(h.path(id), aside)
	if err == nil {
		err = h.loadLeftover(aside)
	}
	if err != nil {
		v.logger.Error("setting a volume aside", "error", err)
	} else {
		v.logger.Info("a volume has another home now")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.volumes, id)
}

func (h *Home) leftoverPath(id string, epoch uint64) string {
	return h.path(fmt.Sprint(id, leftoverInfix, epoch))
}

func (h *Home) loadLeftover(dir string) error {
	header, err := readHeader(dir)
	if err != nil {
		return err
	}
	id, _, _ := strings.Cut(filepath.Base(dir), leftoverInfix)
	left := &volumepb.Leftover{VolumeId: id, Epoch: header.Volume.GetEpoch()}
	if header.ChangedInBoot == "" {
		left.CopyUnixNs = header.CopyUnixNs
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leftovers[dir] = left
	return nil
}

// Close fails later requests, and returns once the store has every change, or has taken too long.
func (h *Home) Close() {
	h.mu.Lock()
	h.closed = true
	volumes := slices.Collect(maps.Values(h.volumes))
	arrivals := slices.Collect(maps.Values(h.arrivals))
	h.mu.Unlock()
	defer h.cancel()
	ctx, cancel := context.WithTimeout(h.ctx, flushTimeout)
	defer cancel()
	for _, a := range arrivals {
		a.cancel()
	}
	for _, v := range volumes {
		v.close(errAway)
	}
	for _, v := range volumes {
		err := awaitDone(ctx, v.done)
		isBehind := v.backlog.behindSince.Load() != 0 && !v.superseded.Load()
		if err != nil || isBehind {
			v.logger.Warn("a volume has changes that are only on this node's disk until it starts again")
		}
	}
	for _, a := range arrivals {
		_ = awaitDone(ctx, a.done) // the next agent removes what it leaves
	}
}

func awaitDone(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// volume returns nil unless the node has it.
func (h *Home) volume(id string) *volume {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.volumes[id]
}

// use fails unless the node has the volume.
func (h *Home) use(id string, work func(*volume) error) error {
	h.mu.Lock()
	v := h.volumes[id]
	unreadable := h.unreadable[id]
	h.mu.Unlock()
	switch {
	case !ids.IsSandbox(id), h.erased.Contains(id):
		return errGone
	case unreadable != nil:
		return unreadable
	case v == nil:
		return errAway
	}
	return work(v)
}

// Locate returns the home of a mount's volume, as far as this node has been told.
func (h *Home) Locate(mount *volumepb.Mount) *volumepb.Mount {
	h.mu.Lock()
	defer h.mu.Unlock()
	if route := h.routes[mount.VolumeId]; route != nil && (route.Node == "" || route.Epoch >= mount.Epoch) {
		return route
	}
	return mount
}
