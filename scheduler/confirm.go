package scheduler

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/scheduler/state"
)

// A gateway that gives up on a region cannot tell it so. Instead it confirms
// each sandbox that it does hand to a client, and the leader removes the rest.

const (
	// confirmDelay gathers confirmations into one entry, and keeps that commit
	// out of the way of the client's first call.
	confirmDelay = 25 * time.Millisecond
	// abandonedAfter is how long a running sandbox waits to be confirmed.
	abandonedAfter = 5 * time.Second
	// maxBatch bounds the IDs in one log entry.
	maxBatch = 1024
	// maxCommands bounds the commands that one background task has in flight.
	maxCommands = 64
)

// confirms are the confirmations that are not in the log yet.
type confirms struct {
	wake chan struct{}

	mu         sync.Mutex
	open       *confirmBatch
	committing *confirmBatch
	// waited is how long each unconfirmed sandbox has been seen waiting. It
	// adds up ticks, so that a stalled leader does not count its own absence.
	waited map[string]time.Duration
}

type confirmBatch struct {
	ids  map[string]bool
	done chan struct{} // closed once err is set
	err  error
}

func newConfirms() *confirms {
	return &confirms{wake: make(chan struct{}, 1), open: newConfirmBatch(), committing: newConfirmBatch(), waited: map[string]time.Duration{}}
}

func newConfirmBatch() *confirmBatch {
	return &confirmBatch{ids: map[string]bool{}, done: make(chan struct{})}
}

// add counts the sandboxes as confirmed from now on, and returns the batch that
// will make it last.
func (c *confirms) add(ids []string) *confirmBatch {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		c.open.ids[id] = true
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
	return c.open
}

func (c *confirms) has(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open.ids[id] || c.committing.ids[id]
}

// renew restarts a sandbox's wait.
func (c *confirms) renew(id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waited, id)
}

// age adds a tick to the wait of these sandboxes, and forgets all others.
func (c *confirms) age(unconfirmed []*state.Sandbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waited := make(map[string]time.Duration, len(unconfirmed))
	for _, sandbox := range unconfirmed {
		waited[sandbox.Id] = c.waited[sandbox.Id] + tick
	}
	c.waited = waited
}

func (c *confirms) overdue(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waited[id] > abandonedAfter && !c.open.ids[id] && !c.committing.ids[id]
}

func (l *leader) commitConfirms() {
	c := l.confirms
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-c.wake:
		}
		l.sleep(confirmDelay)
		c.mu.Lock()
		batch := c.open
		c.open, c.committing = newConfirmBatch(), batch
		c.mu.Unlock()
		batch.err = l.commitBatch(batch)
		close(batch.done)
	}
}

func (l *leader) commitBatch(batch *confirmBatch) error {
	var ids []string
	for id := range batch.ids {
		if sandbox := l.record.Get(id); sandbox != nil && !sandbox.Confirmed {
			ids = append(ids, id)
		}
	}
	if len(ids) == 0 {
		return l.log.Verify() // a deposed leader may just not know them
	}
	for chunk := range slices.Chunk(ids, maxBatch) {
		if _, err := l.commit(&statepb.Entry{Kind: &statepb.Entry_Confirm{Confirm: &statepb.Confirm{Ids: chunk}}}); err != nil {
			return err
		}
	}
	return nil
}

// reapAbandoned removes the sandboxes that no client was given.
func (l *leader) reapAbandoned() {
	for l.sleep(tick) {
		unconfirmed := l.record.Unconfirmed()
		l.confirms.age(unconfirmed)
		var group errgroup.Group
		group.SetLimit(maxCommands)
		for _, sandbox := range unconfirmed {
			if l.confirms.overdue(sandbox.Id) {
				group.Go(func() error {
					l.busy.ifFree(sandbox.Id, func() { l.reap(sandbox.Id) })
					return nil
				})
			}
		}
		_ = group.Wait()
	}
}

func (l *leader) reap(id string) {
	// Asked in this order, a confirmation that is being committed shows in one of the two.
	overdue, sandbox := l.confirms.overdue(id), l.record.Get(id)
	if !overdue || sandbox == nil || sandbox.Confirmed {
		return
	}
	stop := stopOf(sandbox)
	stop.OnlyIfUnused = true
	switch l.stop(sandbox.Node, stop) {
	case nodepb.Outcome_OUTCOME_IN_USE:
		// A client has it, so it was only the confirmation that got lost.
		l.confirms.add([]string{id})
	case nodepb.Outcome_OUTCOME_UNSPECIFIED:
		// Only the node can say. If it stays away, all its sandboxes are lost anyway.
	default:
		if _, err := l.remove(&statepb.Remove{Ids: []string{id}}); err == nil {
			l.cfg.Logger.Info("removed an abandoned sandbox", "sandbox", id)
		}
	}
}
