package node

import (
	"context"
	"maps"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	captureTimeout = 5 * time.Minute
	// maxSnapshots bounds the reply to a Sync.
	maxSnapshots = 8192
	// failureKept lets a scheduler that asks again hear why a capture failed.
	failureKept = 5 * time.Second
)

// A capture is a snapshot that is being taken.
type capture struct {
	done chan struct{} // closed once err is set
	err  error
}

// capture returns the work on a snapshot, new or from an earlier delivery, or
// else the answer.
func (a *agent) capture(req *nodepb.Capture) (*capture, *nodepb.Reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	id, s := req.SnapshotId, a.sandboxes[req.SandboxId]
	switch {
	case a.snapshots[id] != nil:
		return nil, a.captured(id)
	case a.captures[id] != nil:
		return a.captures[id], nil
	case a.closed || ids.CheckName("snapshot", id) != nil:
		return nil, outcome(nodepb.Outcome_OUTCOME_FAILED, "it is shutting down, or the ID is bad")
	case s == nil || s.instance == nil || s.place.Epoch != req.Epoch:
		return nil, stale()
	case len(a.snapshots)+len(a.captures) >= maxSnapshots:
		return nil, outcome(nodepb.Outcome_OUTCOME_FULL, "it holds its limit of %d snapshots", maxSnapshots)
	}
	c := &capture{done: make(chan struct{})}
	a.captures[id], s.used = c, true
	a.work.Go(func() {
		ctx, cancel := context.WithTimeout(s.ctx, captureTimeout)
		defer cancel()
		snapshot, err := s.instance.Save(ctx, id, s.place.Env)
		a.mu.Lock()
		if c.err = err; err == nil {
			a.addSnapshot(id, snapshot)
		}
		a.mu.Unlock()
		close(c.done)
		if err != nil {
			a.cfg.Logger.Error("taking a snapshot", "sandbox", req.SandboxId, "error", err)
			a.sleep(failureKept)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.captures, id)
	})
	return c, nil
}

func (a *agent) awaitCapture(id string, c *capture) *nodepb.Reply {
	select {
	case <-time.After(nodepb.PlaceWait):
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_STARTING}
	case <-c.done:
	}
	if c.err != nil {
		return outcome(nodepb.Outcome_OUTCOME_FAILED, "%v", c.err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.captured(id)
}

// captured answers for a snapshot that has been taken. The caller holds mu.
func (a *agent) captured(id string) *nodepb.Reply {
	snapshot := a.snapshots[id]
	if snapshot == nil {
		return outcome(nodepb.Outcome_OUTCOME_FAILED, "the snapshot was removed meanwhile")
	}
	return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, CostMb: a.pool.CostMB(snapshot)}
}

// addSnapshot puts a snapshot in the table. The caller holds mu, or is alone.
func (a *agent) addSnapshot(id string, snapshot *instance.Snapshot) {
	a.snapshots[id] = snapshot
	a.fingerprint += nodepb.Fingerprint(id, 0)
}

func (a *agent) drop(id string) *nodepb.Reply {
	a.mu.Lock()
	defer a.mu.Unlock()
	snapshot := a.snapshots[id]
	if snapshot == nil || a.closed {
		return done()
	}
	// Moved aside at once, since a repeated Capture may use the same ID.
	remove, err := snapshot.Retire()
	if err != nil {
		return outcome(nodepb.Outcome_OUTCOME_FAILED, "%v", err)
	}
	delete(a.snapshots, id)
	a.fingerprint -= nodepb.Fingerprint(id, 0)
	a.work.Go(func() {
		if err := remove(); err != nil {
			a.cfg.Logger.Error("removing a snapshot; the next start tries again", "snapshot", id, "error", err)
		}
	})
	return done()
}

func overlay(base, over map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, over)
	return all
}
