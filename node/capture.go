package node

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"skerry.dev/skerry/node/cache"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// forkKept is how long a fork's capture is held if no Drop comes.
const forkKept = 2 * jobTimeout

var markKinds = map[nodepb.Capture_Purpose]guestpb.MarkRequest_Kind{
	nodepb.Capture_PURPOSE_SNAPSHOT: guestpb.MarkRequest_KIND_SNAPSHOT,
	nodepb.Capture_PURPOSE_PAUSE:    guestpb.MarkRequest_KIND_PAUSE,
	nodepb.Capture_PURPOSE_FORK:     guestpb.MarkRequest_KIND_FORK,
	// Only the latest is ever restored, as with pauses.
	nodepb.Capture_PURPOSE_CHECKPOINT: guestpb.MarkRequest_KIND_PAUSE,
}

// A capture is one snapshot of a user's sandbox, on its way.
type capture struct {
	*agent
	sandbox *sandbox
	req     *nodepb.Capture
	ref     *nodepb.StoredRef
	opts    instance.SaveOptions
}

func (a *agent) capture(ctx context.Context, id string, req *nodepb.Capture) (*nodepb.Reply, error) {
	ref := &nodepb.StoredRef{Tenant: req.Tenant, Id: id}
	isCheckpoint := req.Purpose == nodepb.Capture_PURPOSE_CHECKPOINT
	s := a.use(copyID{req.SandboxId, req.Epoch}, !isCheckpoint)
	if s == nil || s.await(ctx) != nil {
		return a.captureOfMissing(ctx, ref, req)
	}
	if s.awaitLeaseToSave(ctx, id) != nil {
		return nil, lease.ErrLapsed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()

	c := &capture{agent: a, sandbox: s, req: req, ref: ref, opts: instance.SaveOptions{
		SnapshotOptions: machine.SnapshotOptions{DiskOnly: req.DiskOnly, Freeze: req.Purpose == nodepb.Capture_PURPOSE_PAUSE},
		Mark:            &guestpb.MarkRequest{Name: id, Kind: markKinds[req.Purpose]},
		RequireHealthy:  req.RequireHealthy, Env: s.place.Env, KeepLog: isCheckpoint,
	}}
	take := c.snapshot
	switch req.Purpose {
	case nodepb.Capture_PURPOSE_PAUSE:
		take = c.pause
	case nodepb.Capture_PURPOSE_FORK:
		take = c.fork
	case nodepb.Capture_PURPOSE_CHECKPOINT:
		take = c.checkpoint
	}
	saved, err := take(ctx)
	if err != nil && s.ctx.Err() == nil && s.instance.Ended(ctx) {
		a.fail(s, s.instance.Cause()) // or the reply would say that it runs on
	}
	switch {
	case err == nil:
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Saved: saved}, nil
	case a.ctx.Err() != nil:
		return nil, errShuttingDown
	case s.ctx.Err() != nil:
		return a.endedReply(idOf(s.place)), nil
	}
	a.cfg.Logger.Error("taking a snapshot", "sandbox", req.SandboxId, "error", err)
	return nil, err
}

// captureOfMissing answers for a sandbox that is not here. It may be that it was
// paused, and the scheduler has not heard.
func (a *agent) captureOfMissing(ctx context.Context, ref *nodepb.StoredRef, req *nodepb.Capture) (*nodepb.Reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if req.Purpose != nodepb.Capture_PURPOSE_PAUSE {
		return a.endedReply(copyID{req.SandboxId, req.Epoch}), nil
	}
	manifest, err := a.archive.Manifest(ctx, ref)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return a.endedReply(copyID{req.SandboxId, req.Epoch}), nil
	case err != nil: // to fail would be to say that it runs on
		return outcome(nodepb.Outcome_OUTCOME_BUSY, "%v", err), nil
	}
	saved := a.describe(ref.Id, manifest.Snapshot)
	saved.OwnBytes = manifest.OwnBytes()
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Saved: saved}, nil
}

func (a *agent) endedReply(id copyID) *nodepb.Reply {
	return outcome(nodepb.Outcome_OUTCOME_STALE, "%s", a.endOf(id).reason)
}

func (a *agent) describe(id string, s *nodepb.Snapshot) *nodepb.Saved {
	return &nodepb.Saved{
		Id: id, Needs: s.Needs(), Spec: s.GetSpec(),
		MemoryMb: s.GetMemoryMb(), DiskOnly: s.GetDiskOnly(), Node: a.cfg.Credentials.Name,
	}
}

// whileRunning returns ctx for waiting on the guest, or one that has ended if the guest is
// stalled and cannot answer.
func (c *capture) whileRunning(ctx context.Context) context.Context {
	if !c.sandbox.instance.Stalled() {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	return ctx
}

// take is archive.Capture, with no operation on a volume under way.
func (c *capture) take(ctx context.Context, before func()) (*cache.Held, error) {
	defer c.sandbox.overhead.Begin(c.sandbox.instance)()
	release := func() {}
	defer func() { release() }()
	return c.archive.Capture(ctx, c.ref.Id, c.sandbox.instance, c.opts, func() {
		if before != nil {
			before()
		}
		release = c.sandbox.mounts.Hold(c.whileRunning(ctx))
	})
}

// fork leaves the store alone, unless a child has to go to another node.
func (c *capture) fork(ctx context.Context) (*nodepb.Saved, error) {
	held, err := c.take(ctx, nil)
	if err != nil {
		return nil, err
	}
	expiry := time.AfterFunc(forkKept, func() { c.drop(c.ref.Id) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forks[c.ref.Id] = func() {
		expiry.Stop()
		held.Release()
	}
	return c.describe(c.ref.Id, held.Snapshot.Snapshot), nil
}

func (a *agent) isFork(id string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.forks[id] != nil
}

func (a *agent) uploadFork(ctx context.Context, ref *nodepb.StoredRef) error {
	held, err := a.archive.Get(ctx, ref)
	if err != nil {
		return err
	}
	defer held.Release()
	_, err = a.archive.Upload(ctx, ref, held.Snapshot, store.PutOptions{})
	return err
}

func (a *agent) drop(snapshotIDs ...string) {
	for _, id := range snapshotIDs {
		a.mu.Lock()
		release := a.forks[id]
		delete(a.forks, id)
		a.mu.Unlock()
		a.archive.Drop(id)
		if release != nil {
			release()
		}
	}
}

func (c *capture) snapshot(ctx context.Context) (*nodepb.Saved, error) { return c.store(ctx, nil, nil) }

// store takes the snapshot and uploads it. It calls before only once nothing is
// known to stand in the way, and taken ahead of the upload. Either may be nil.
func (c *capture) store(ctx context.Context, before, taken func()) (*nodepb.Saved, error) {
	select {
	case c.storing <- struct{}{}:
		defer func() { <-c.storing }()
	case <-ctx.Done():
		return nil, errors.New("too many snapshots are ahead of it")
	}
	check := c.archive.Check
	if c.req.Purpose == nodepb.Capture_PURPOSE_CHECKPOINT {
		check = c.archive.CheckLately
	}
	if err := check(ctx); err != nil {
		return nil, err
	}
	held, err := c.take(ctx, before)
	if err != nil {
		return nil, err
	}
	defer held.Release()
	if taken != nil {
		taken()
	}
	saved := c.describe(c.ref.Id, held.Snapshot.Snapshot)
	sizes, err := c.archive.Upload(ctx, c.ref, held.Snapshot, store.PutOptions{TrustChunks: c.req.TrustChunks, Replace: c.opts.Freeze})
	saved.AddedBytes, saved.OwnBytes = sizes.Added, sizes.Own
	if err != nil {
		c.archive.Drop(c.ref.Id)
		if c.opts.Freeze {
			c.release(c.sandbox, c.sandbox.instance)
		}
	}
	return saved, err
}

// pause keeps the sandbox frozen from its snapshot on, so that it does nothing
// that the store lacks.
func (c *capture) pause(ctx context.Context) (*nodepb.Saved, error) {
	s, in := c.sandbox, c.sandbox.instance
	forPressure := c.planner.BeginPause(idOf(s.place))
	reopen := func() {}
	saved, err := c.store(ctx, func() { reopen = s.calls.Close(c.whileRunning(ctx), in.Flush, c.req.Moving) }, nil)
	if err == nil {
		if err = in.Disclaim(); err != nil {
			c.release(s, in)
		}
	}
	if err != nil {
		c.planner.FailPause(idOf(s.place), time.Now())
		reopen()
		return nil, err
	}

	memoryMB := max(in.MemoryMB(), 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.holds(s) {
		return nil, errors.New("it ended meanwhile")
	}
	c.dismiss(s, ending{paused: true})
	in.Park(s.calls.AtGuest())
	if saved.DiskOnly || forPressure {
		in.Destroy()
	} else {
		c.freeze(s, memoryMB)
	}
	return saved, nil
}
