package capture

import (
	"context"
	"errors"
	"sync"
	"time"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/timelinepb"
)

var markKinds = map[nodepb.Capture_Purpose]guestpb.MarkRequest_Kind{
	nodepb.Capture_PURPOSE_SNAPSHOT: guestpb.MarkRequest_KIND_SNAPSHOT,
	nodepb.Capture_PURPOSE_PAUSE:    guestpb.MarkRequest_KIND_PAUSE,
	nodepb.Capture_PURPOSE_FORK:     guestpb.MarkRequest_KIND_FORK,
	// Only the latest is ever restored, as with pauses.
	nodepb.Capture_PURPOSE_CHECKPOINT: guestpb.MarkRequest_KIND_PAUSE,
}

// A capture is one snapshot of a running copy, on its way.
type capture struct {
	cfg     *Config
	uploads chan struct{}
	idle    *idleTracker
	saving  *sync.Mutex
	copy    *sandboxes.Copy
	req     *nodepb.Capture
	ref     *nodepb.StoredRef
}

func (c *capture) isPause() bool { return c.req.Purpose == nodepb.Capture_PURPOSE_PAUSE }

func (c *capture) isCheckpoint() bool { return c.req.Purpose == nodepb.Capture_PURPOSE_CHECKPOINT }

// run returns the snapshot, which is nil for a checkpoint that has nothing new to save.
func (c *capture) run(ctx context.Context) (*nodepb.Saved, error) {
	switch c.req.Purpose {
	case nodepb.Capture_PURPOSE_PAUSE:
		return c.pause(ctx)
	case nodepb.Capture_PURPOSE_FORK:
		return c.fork(ctx)
	case nodepb.Capture_PURPOSE_CHECKPOINT:
		return c.checkpoint(ctx)
	default:
		return c.store(ctx, nil, nil)
	}
}

// guestContext returns ctx for waiting on the guest, or one that has ended if the guest is
// stalled and cannot answer.
func (c *capture) guestContext(ctx context.Context) context.Context {
	if !c.copy.Instance().Stalled() {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

// take saves the copy as the request says. It calls before, which may be nil, once it is known that there is room.
func (c *capture) take(ctx context.Context, before func()) (*cache.Pinned, error) {
	opts := instance.SaveOptions{
		SnapshotOptions: machine.SnapshotOptions{DiskOnly: c.req.DiskOnly, Freeze: c.isPause()},
		Mark:            &guestpb.MarkRequest{Name: c.ref.Id, Kind: markKinds[c.req.Purpose]},
		RequireHealthy:  c.req.RequireHealthy,
		Env:             c.copy.Place.Env,
		KeepLog:         c.isCheckpoint(),
	}
	var position *timelinepb.Position
	pinned, err := c.save(ctx, c.ref.Id, opts, func() {
		if before != nil {
			before()
		}
		position = c.awaitSteps(ctx, lastStepsWait)
	})
	if err == nil {
		pinned.Position = position
	}
	return pinned, err
}

// save is archive.Capture, with no operation on a volume under way.
func (c *capture) save(
	ctx context.Context, id string, opts instance.SaveOptions, before func(),
) (*cache.Pinned, error) {
	in := c.copy.Instance()
	end := func() {}
	defer func() { end() }()
	return c.cfg.Archive.Capture(ctx, id, in, opts, func() {
		before()
		c.saving.Lock()
		endOverhead := func() {}
		if m, ok := c.copy.Machine(); ok {
			endOverhead = c.copy.Overhead.Begin(m)
		}
		thawMounts := c.copy.FreezeMounts(c.guestContext(ctx))
		end = func() {
			thawMounts()
			endOverhead()
			c.saving.Unlock()
		}
	})
}

// store takes the snapshot and uploads it. It calls before only once nothing is
// known to stand in the way, and taken ahead of the upload. Either may be nil.
func (c *capture) store(ctx context.Context, before, taken func()) (*nodepb.Saved, error) {
	c.awaitSteps(ctx, concludeWait)
	var pinned *cache.Pinned
	freeSlot, err := c.withSlot(ctx, func() (err error) {
		check := c.cfg.Archive.Check
		if c.isCheckpoint() {
			check = c.cfg.Archive.CheckLately
		}
		if err = check(ctx); err == nil {
			pinned, err = c.take(ctx, before)
		}
		if err == nil && taken != nil {
			taken()
		}
		return err
	})
	if pinned == nil {
		return nil, err
	}
	defer pinned.Release()
	var sizes store.Sizes
	if err == nil {
		defer freeSlot()
		opts := store.PutOptions{TrustChunks: c.req.TrustChunks, Replace: c.isPause()}
		sizes, err = c.cfg.Archive.Upload(ctx, c.ref, pinned.Snapshot, opts)
	}
	if err == nil {
		err = c.flushSteps(ctx)
	}
	if err != nil {
		c.cfg.Archive.Drop(c.ref.Id)
		if c.isPause() {
			c.copy.Unfreeze(c.cfg.Logger)
		}
		return nil, err
	}
	saved := reply.Saved(c.cfg.Node, c.ref.Id, pinned.Snapshot.Snapshot)
	saved.AddedBytes = sizes.Added
	saved.OwnBytes = sizes.Own
	return saved, nil
}

// withSlot calls take, and has one of the node's upload slots until free is called, unless it fails.
//
// An isolate's snapshot is only links, but may first wait minutes for a cell. So it is taken without a slot,
// which other tenants would wait for. Its pause interrupts the cell, and must not freeze it to no purpose.
func (c *capture) withSlot(ctx context.Context, take func() error) (free func(), _ error) {
	isTakenFirst := c.copy.Place.Spec().IsIsolate() && !c.isPause()
	if isTakenFirst {
		if err := take(); err != nil {
			return nil, err
		}
	}
	select {
	case c.uploads <- struct{}{}:
	case <-ctx.Done():
		return nil, errors.New("too many snapshots are ahead of it")
	}
	free = func() { <-c.uploads }
	if isTakenFirst {
		return free, nil
	}
	if err := take(); err != nil {
		free()
		return nil, err
	}
	return free, nil
}

// fork keeps its snapshot out of the store.
func (c *capture) fork(ctx context.Context) (*nodepb.Saved, error) {
	c.awaitSteps(ctx, concludeWait)
	pinned, err := c.take(ctx, nil)
	if err != nil {
		return nil, err
	}
	c.cfg.Forks.add(c.ref.Id, pinned)
	ctx, cancel := context.WithTimeout(ctx, forkFlushWait)
	defer cancel()
	_ = c.flushSteps(ctx)
	return reply.Saved(c.cfg.Node, c.ref.Id, pinned.Snapshot.Snapshot), nil
}

// pause keeps the sandbox frozen from its snapshot on, so that it does nothing
// that the store lacks.
func (c *capture) pause(ctx context.Context) (*nodepb.Saved, error) {
	in := c.copy.Instance()
	forPressure := c.cfg.Planner.BeginPause(c.copy.ID())
	reopen := func() {}
	stopCalls := func() { reopen = c.copy.Calls.Close(c.guestContext(ctx), c.flushCommands, c.req.Moving) }
	saved, err := c.store(ctx, stopCalls, nil)
	if err == nil {
		if err = in.Disclaim(); err != nil {
			c.copy.Unfreeze(c.cfg.Logger)
		}
	}
	if err != nil {
		c.cfg.Planner.FailPause(c.copy.ID(), time.Now())
		reopen()
		return nil, err
	}
	keepInMemory := !saved.DiskOnly && !forPressure
	if err := c.cfg.Table.FinishPause(c.copy, keepInMemory); err != nil {
		return nil, err
	}
	return saved, nil
}

func (c *capture) flushCommands(ctx context.Context) error {
	if m, ok := c.copy.Machine(); ok {
		return m.Flush(ctx)
	}
	return nil
}

func (c *capture) checkpoint(ctx context.Context) (saved *nodepb.Saved, err error) {
	sandbox := subject{life: c.copy.Context(), calls: c.copy.Calls.Passed, activity: c.copy.Instance().Activity}
	err = c.idle.saveUnlessIdle(ctx, sandbox, c.ref.Id, c.req.UnlessSameAs, func(taken func()) (err error) {
		defer c.cfg.Archive.Drop(c.ref.Id) // it is restored only once this copy is gone
		saved, err = c.store(ctx, nil, taken)
		return err
	})
	return saved, err
}
