package term

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/eventpb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/state"
)

// An Observer is told of each entry that the term has committed, and of the sandboxes that the
// entry touched. It runs before the commit returns, so it must be quick.
type Observer func(entry *statepb.Entry, touched []*state.Sandbox)

// Observe adds an Observer. It must be called before the term's first commit.
func (t *Term) Observe(observer Observer) { t.observers = append(t.observers, observer) }

// Commit appends an entry, and returns the sandboxes that it touched. Its error is one of
// package state's, or else raftlog.ErrNotLeader, after which the entry may yet be committed.
func (t *Term) Commit(entry *statepb.Entry) ([]*state.Sandbox, error) {
	if t.IsOver() {
		return nil, raftlog.ErrNotLeader
	}
	entry.Format = state.Format
	entry.NowUnixMs = time.Now().UnixMilli()
	if entry.Hint != nil && !t.Record.Events.IsOn() {
		entry.Hint = nil // a voter may be too old to read it
	}
	result, err := t.Log.Apply(entry)
	if err != nil {
		return nil, err
	}
	touched, _ := result.([]*state.Sandbox)
	for _, observer := range t.observers {
		observer(entry, touched)
	}
	return touched, nil
}

// Update commits an entry about one sandbox, and returns that as it now is.
func (t *Term) Update(entry *statepb.Entry) (*state.Sandbox, error) {
	touched, err := t.Commit(entry)
	if err != nil {
		return nil, err
	}
	return touched[0], nil
}

// Remove takes sandboxes off the record, and returns those that were on it. It stops no copy.
func (t *Term) Remove(remove *statepb.Remove) ([]*state.Sandbox, error) {
	return t.Commit(&statepb.Entry{Kind: &statepb.Entry_Remove{Remove: remove}})
}

// RemoveUnused is Remove, for a sandbox that no client was given. It has no lifecycle events.
func (t *Term) RemoveUnused(id string) error {
	remove := &statepb.Entry_Remove{Remove: &statepb.Remove{Ids: []string{id}}}
	_, err := t.Commit(&statepb.Entry{Kind: remove, Hint: &eventpb.Hint{Quiet: true}})
	return err
}

// ChangeOperatorState commits an edit of what operators have told the region.
func (t *Term) ChangeOperatorState(ctx context.Context, edit func(*schedulerpb.OperatorState)) error {
	unlock, err := t.Locks.OperatorState.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	edited := proto.CloneOf(t.Record.OperatorState())
	edit(edited)
	_, err = t.Commit(&statepb.Entry{Kind: &statepb.Entry_SetOperatorState{SetOperatorState: edited}})
	return err
}

// Find returns a tenant's sandbox. Only a miss is verified with the other schedulers, since a
// caller that goes on to commit proves by that that the record was up to date.
func (t *Term) Find(ref *schedulerpb.Ref) (*state.Sandbox, error) {
	if s := t.Record.Get(ref.GetId()); s != nil && s.Tenant == ref.GetTenant() {
		return s, nil
	}
	return nil, t.NotFound(ref.GetId(), ref.GetTenant())
}

// NotFound returns the error for a sandbox that is not on record. That has a message only if it
// is known why the sandbox ended. Another tenant's sandbox looks like one that never was.
func (t *Term) NotFound(id, tenant string) error {
	if err := t.Log.Verify(); err != nil {
		return err
	}
	if loss := t.Record.Loss(id); loss.GetReason() != "" && loss.Tenant == tenant {
		return failure.New(failure.NotFound, errors.New(loss.Reason))
	}
	return state.ErrNotFound
}
