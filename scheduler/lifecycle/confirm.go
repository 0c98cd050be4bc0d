package lifecycle

import (
	"context"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	// confirmDelay gathers confirmations into one entry, and keeps that commit out of the way
	// of the client's first call.
	confirmDelay = 25 * time.Millisecond
	// abandonedAfter is how long a running sandbox waits to be confirmed.
	abandonedAfter = 5 * time.Second
)

// A Confirmer removes the sandboxes that no client was given. A gateway that gives up on a
// region cannot tell it so. Instead it confirms each sandbox that it does hand to a client.
type Confirmer struct {
	term  *term.Term
	nodes *nodes.Client
	wake  term.Signal

	mu sync.Mutex
	// These have the confirmations that are not in the log yet.
	open, committing *batch
	// waited is how long each unconfirmed sandbox has been seen waiting. It adds up ticks, so
	// that a stalled leader does not count its own absence.
	waited map[string]time.Duration
}

type batch struct {
	ids  map[string]bool
	done chan struct{} // closed once err is set
	err  error
}

func newBatch() *batch { return &batch{ids: map[string]bool{}, done: make(chan struct{})} }

func newConfirmer(t *term.Term, client *nodes.Client) *Confirmer {
	return &Confirmer{term: t, nodes: client, wake: term.NewSignal(), open: newBatch(), committing: newBatch()}
}

// Confirm returns once it is on record that clients have been told of these sandboxes.
func (c *Confirmer) Confirm(ctx context.Context, sandboxIDs []string) error {
	return c.await(ctx, c.add(sandboxIDs))
}

func (c *Confirmer) await(ctx context.Context, b *batch) error {
	select {
	case <-b.done:
		return b.err
	case <-c.term.Context().Done():
		return raftlog.ErrNotLeader
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ConfirmSoon is Confirm, without the wait. The sandboxes count as confirmed at once.
func (c *Confirmer) ConfirmSoon(sandboxIDs ...string) {
	if len(sandboxIDs) > 0 {
		c.add(sandboxIDs)
	}
}

// NoteChange is for a call that changes a sandbox without using its copy. That shows that a client
// has the sandbox, and the node could not say so if the confirmation is lost.
func (c *Confirmer) NoteChange(ref *schedulerpb.Ref) {
	if s := c.term.Record.Get(ref.GetId()); s != nil && !s.Confirmed && s.Tenant == ref.GetTenant() {
		c.ConfirmSoon(s.Id)
	}
}

// Keep is for a call that hands a sandbox to a client, which may have found it by its name. Once it has
// returned nil, the sandbox is off the record already, or will not be removed as abandoned.
func (c *Confirmer) Keep(ctx context.Context, ref *schedulerpb.Ref) error {
	s := c.term.Record.Get(ref.GetId())
	if s.Name() == "" || s.Confirmed || s.Tenant != ref.GetTenant() {
		return nil
	}
	unlock, err := c.term.Locks.Sandbox.Lock(ctx, s.Id) // a removal may be under way
	if err != nil {
		return err
	}
	b := c.add([]string{s.Id})
	unlock()
	return c.await(ctx, b)
}

func (c *Confirmer) add(sandboxIDs []string) *batch {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range sandboxIDs {
		c.open.ids[id] = true
	}
	c.wake.Send()
	return c.open
}

// IsConfirmed also counts a confirmation that is not on record yet. It does not call the record.
func (c *Confirmer) IsConfirmed(s *state.Sandbox) bool {
	if s.Confirmed {
		return true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open.ids[s.Id] || c.committing.ids[s.Id]
}

// Commit puts confirmations on record, until the term ends.
func (c *Confirmer) Commit() {
	for {
		select {
		case <-c.term.Context().Done():
			return
		case <-c.wake:
		}
		c.term.Sleep(confirmDelay)
		c.mu.Lock()
		b := c.open
		c.committing = b
		c.open = newBatch()
		c.mu.Unlock()
		b.err = c.commit(b)
		close(b.done)
	}
}

func (c *Confirmer) commit(b *batch) error {
	var unconfirmed []string
	for id := range b.ids {
		if s := c.term.Record.Get(id); s != nil && !s.Confirmed {
			unconfirmed = append(unconfirmed, id)
		}
	}
	if len(unconfirmed) == 0 {
		return c.term.Log.Verify() // a deposed leader may just not know them
	}
	for some := range slices.Chunk(unconfirmed, term.MaxBatch) {
		confirm := &statepb.Confirm{Ids: some}
		if _, err := c.term.Commit(&statepb.Entry{Kind: &statepb.Entry_Confirm{Confirm: confirm}}); err != nil {
			return err
		}
	}
	return nil
}

// RemoveAbandoned removes the sandboxes that wait in vain to be confirmed, until the term ends.
func (c *Confirmer) RemoveAbandoned() {
	for c.term.Sleep(term.Tick) {
		unconfirmed := c.term.Record.Unconfirmed()
		c.addTick(unconfirmed)
		overdue := slices.DeleteFunc(unconfirmed, func(s *state.Sandbox) bool { return !c.isOverdue(s.Id) })
		term.ForEach(overdue, func(_ int, s *state.Sandbox) {
			c.term.Locks.Sandbox.IfFree(s.Id, func() { c.removeIfUnused(s.Id) })
		})
	}
}

// addTick adds to the wait of these sandboxes, and forgets all others.
func (c *Confirmer) addTick(unconfirmed []*state.Sandbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waited := make(map[string]time.Duration, len(unconfirmed))
	for _, s := range unconfirmed {
		waited[s.Id] = c.waited[s.Id] + term.Tick
	}
	c.waited = waited
}

// restartWait is for the end of a create, since no gateway could confirm the sandbox before.
func (c *Confirmer) restartWait(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waited, id)
}

func (c *Confirmer) isOverdue(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waited[id] > abandonedAfter && !c.open.ids[id] && !c.committing.ids[id]
}

func (c *Confirmer) removeIfUnused(id string) {
	// Asked in this order, a confirmation that is being committed shows in one of the two.
	isOverdue := c.isOverdue(id)
	s := c.term.Record.Get(id)
	if !isOverdue || s == nil || s.Confirmed {
		return
	}
	switch c.nodes.Stop(c.term.Context(), s.Node, &nodepb.Stop{SandboxId: id, Epoch: s.Epoch, OnlyIfUnused: true}) {
	case nodepb.Outcome_OUTCOME_IN_USE:
		c.ConfirmSoon(id) // a client has it, so it was only the confirmation that got lost
	case nodepb.Outcome_OUTCOME_UNSPECIFIED:
		// Only the node can say whether a client has it, so it waits for the node.
	default:
		if err := c.term.RemoveUnused(id); err == nil {
			c.term.Logger.Info("removed an abandoned sandbox", "sandbox", id)
		}
	}
}
