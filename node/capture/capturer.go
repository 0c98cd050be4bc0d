// Package capture takes snapshots of users' sandboxes: for a pause, a fork, a checkpoint, or
// because the user asks for one. A capture goes to the node's cache, and from there to the store.
package capture

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"skerry.dev/skerry/node/archive"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// A Planner is told of pauses, which free memory. *pressure.Planner is one.
type Planner interface {
	// BeginPause reports whether the node itself has asked for the pause, for lack of memory.
	BeginPause(sandboxes.ID) (chosen bool)
	FailPause(id sandboxes.ID, now time.Time)
}

// A pauseExpecter is an instance whose snapshots may wait for its code, unless a pause is behind them.
// *isolate.Instance is one.
type pauseExpecter interface {
	ExpectPause() (done func())
}

// Config describes a Capturer.
type Config struct {
	// Node is this node's name.
	Node    string
	Table   *sandboxes.Table
	Archive *archive.Archive
	Forks   *Forks
	Planner Planner
	Logger  *slog.Logger
}

// A Capturer is safe for concurrent use.
type Capturer struct {
	cfg     Config
	ctx     context.Context
	uploads chan struct{} // a token for each snapshot on its way to the store

	mu     sync.Mutex
	states map[*sandboxes.Copy]*copyState
}

// A copyState lasts from a copy's first capture until its end.
type copyState struct {
	// turn has a token during a capture. The leader asks for one at a time, but a shutdown
	// does not ask the leader.
	turn chan struct{}
	// idle is used only with the turn.
	idle idleTracker
	// saving is held while the machine is being saved, also for a step's checkpoint, which takes no turn.
	saving sync.Mutex
}

// New returns a Capturer for an agent that runs until ctx ends.
func New(ctx context.Context, cfg Config) *Capturer {
	return &Capturer{
		cfg:     cfg,
		ctx:     ctx,
		uploads: make(chan struct{}, 2*runtime.NumCPU()+2),
		states:  map[*sandboxes.Copy]*copyState{},
	}
}

func (cr *Capturer) stateOf(c *sandboxes.Copy) *copyState {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	if state := cr.states[c]; state != nil {
		return state
	}
	state := &copyState{turn: make(chan struct{}, 1)}
	cr.states[c] = state
	context.AfterFunc(c.Context(), func() {
		cr.mu.Lock()
		defer cr.mu.Unlock()
		delete(cr.states, c)
	})
	return state
}

// Capture takes the snapshot with an ID, once earlier ones of the same copy are done. After
// an error the sandbox runs on. If it has ended, the answer is stale.
func (cr *Capturer) Capture(ctx context.Context, id string, req *nodepb.Capture) (*nodepb.Reply, error) {
	ref := &nodepb.StoredRef{Tenant: req.Tenant, Id: id}
	c := cr.cfg.Table.FindOnRecord(sandboxes.IDOf(req))
	if c == nil {
		return cr.answerForMissing(ctx, ref, req)
	}
	if req.Purpose == nodepb.Capture_PURPOSE_PAUSE && c.HasStarted() {
		if in, ok := c.Instance().(pauseExpecter); ok {
			defer in.ExpectPause()()
		}
	}
	state := cr.stateOf(c)
	select {
	case state.turn <- struct{}{}:
		defer func() { <-state.turn }()
	case <-ctx.Done():
		return nil, errors.New("an earlier snapshot of it has not finished")
	}
	if req.Purpose != nodepb.Capture_PURPOSE_CHECKPOINT { // which is the only kind that no client asks for
		cr.cfg.Table.Use(c.ID())
	}
	if c.Await(ctx) != nil {
		return cr.answerForMissing(ctx, ref, req)
	}
	if c.AwaitLeaseToSave(ctx, id) != nil {
		return nil, lease.ErrLapsed
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.Context(), cancel)()
	one := &capture{
		cfg: &cr.cfg, uploads: cr.uploads, idle: &state.idle, saving: &state.saving, copy: c, req: req, ref: ref,
	}
	saved, err := one.run(ctx)
	if err != nil {
		return cr.answerForFailure(ctx, c, err)
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Saved: saved}, nil
}

func (cr *Capturer) answerForFailure(ctx context.Context, c *sandboxes.Copy, err error) (*nodepb.Reply, error) {
	if m, ok := c.Machine(); ok && c.Context().Err() == nil && m.Ended(ctx) {
		cr.cfg.Table.Fail(c, m.Cause()) // or the answer would say that it runs on
	}
	switch {
	case cr.ctx.Err() != nil:
		return reply.ShuttingDown(), nil
	case c.Context().Err() != nil:
		return cr.answerForEnded(c.ID()), nil
	}
	cr.cfg.Logger.Error("taking a snapshot", "sandbox", c.Place.SandboxId, "error", err)
	return nil, err
}

// answerForMissing is for a copy that is not here. It may be that it was paused, and the
// scheduler has not heard.
func (cr *Capturer) answerForMissing(
	ctx context.Context, ref *nodepb.StoredRef, req *nodepb.Capture,
) (*nodepb.Reply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if req.Purpose != nodepb.Capture_PURPOSE_PAUSE {
		return cr.answerForEnded(sandboxes.IDOf(req)), nil
	}
	manifest, err := cr.cfg.Archive.Manifest(ctx, ref)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return cr.answerForEnded(sandboxes.IDOf(req)), nil
	case err != nil: // to fail would be to say that it runs on
		return reply.With(nodepb.Outcome_OUTCOME_BUSY, "%v", err), nil
	}
	saved := reply.Saved(cr.cfg.Node, ref.Id, manifest.Snapshot)
	saved.OwnBytes = manifest.OwnBytes()
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Saved: saved}, nil
}

func (cr *Capturer) answerForEnded(id sandboxes.ID) *nodepb.Reply {
	return reply.With(nodepb.Outcome_OUTCOME_STALE, "%s", cr.cfg.Table.Tombstone(id).Reason)
}
