package durable

import (
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// A checkpointer saves running sandboxes in this region's store.
type checkpointer struct {
	term     *term.Term
	lease    *leases.Region
	store    *storage.Store
	saver    *copies.Saver
	statuses *Statuses
}

// An occasion says whether a checkpoint may be skipped.
type occasion int

const (
	always occasion = iota
	// asked is always, for a user, who gets a lifecycle event of it.
	asked
	// ifChanged skips it if the sandbox has not run since the last.
	ifChanged
)

// take is called with the Sandbox lock held.
func (c *checkpointer) take(ctx context.Context, s *state.Sandbox, when occasion) error {
	began := time.Now()
	how := &nodepb.Capture{Purpose: nodepb.Capture_PURPOSE_CHECKPOINT, TrustChunks: !c.statuses.Get(s.Id).isVerifying()}
	if when == ifChanged {
		how.UnlessSameAs = s.Durability.Last.GetSaved().GetId()
	}
	if when == ifChanged && api.IsIsolate(s.Runtime) { // whose checkpoint may wait minutes for a cell
		var done func()
		ctx, done = c.saver.UntilYield(ctx, s.Id)
		defer done()
	}
	skipped, err := c.captureAndCommit(ctx, s, how, began, when)
	if err != nil && errors.Is(context.Cause(ctx), copies.ErrYielded) {
		c.statuses.noteYielded(s.Id)
		return err
	}
	c.statuses.noteCheckpoint(s.Id, began, skipped, err)
	return err
}

func (c *checkpointer) captureAndCommit(
	ctx context.Context, s *state.Sandbox, how *nodepb.Capture, began time.Time, when occasion,
) (skipped bool, _ error) {
	capture, err := c.saver.Capture(ctx, s, how)
	if err != nil {
		return false, err
	}
	defer capture.Pin.Release()
	if capture.Saved == nil {
		return true, nil
	}
	defer c.store.Pins.NoteCheckpoint(capture.Saved)
	return false, c.commit(s, capture.Saved, began, when)
}

// commit makes a snapshot the sandbox's last checkpoint, unless another region may own it by now.
func (c *checkpointer) commit(s *state.Sandbox, saved *nodepb.Saved, taken time.Time, when occasion) error {
	if err := c.lease.CheckOwned(s); err != nil {
		return err
	}
	checkpointed := &statepb.Checkpointed{
		Id:         s.Id,
		Checkpoint: &schedulerpb.Checkpoint{Id: saved.Id, TakenUnixMs: taken.UnixMilli(), Epoch: s.Epoch, Saved: saved},
	}
	entry := &statepb.Entry{Kind: &statepb.Entry_Checkpointed{Checkpointed: checkpointed}}
	if when == asked {
		entry.Hint = &eventpb.Hint{Asked: true}
	}
	if _, err := c.term.Commit(entry); err != nil {
		return err
	}
	if s.Durability.Last.GetEpoch() != s.Epoch { // its label names no checkpoint of this copy's yet
		c.store.Labels.Note(s.Tenant, s.Id)
	}
	return nil
}
