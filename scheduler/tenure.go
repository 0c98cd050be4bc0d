package scheduler

import (
	"context"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// renewRetry is how long a renewal is waited for before another is sent beside it.
	renewRetry = 400 * time.Millisecond
	// leaseOutage is how long a region is without a lease before that is more than an election.
	leaseOutage = 2 * lease.Term

	noLease = "it has no lease from the federation, so its durable sandboxes are frozen; " +
		"if other regions are lost for good, an operator can run `skerry region failover --force`"
)

// A tenure is the region's lease, as one leader holds it.
type tenure struct {
	began lease.Time // of the leader's term

	mu sync.Mutex
	holding
}

type holding struct {
	until      lease.Time
	generation uint64
	// since is when it was last without a lease for long enough to have been failed over by force.
	since time.Time
	// alone says that it grants itself the lease, on an operator's word.
	alone bool
}

func (t *tenure) get() holding {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holding
}

func (t *tenure) edit(edit func(*holding)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	edit(&t.holding)
}

// lapsedFor is negative while there is a lease. An earlier leader may have had one.
func (t *tenure) lapsedFor(now lease.Time) time.Duration {
	return now.Sub(max(t.get().until, t.began.Add(lease.Term)))
}

// holdLease renews the region's lease.
func (l *leader) holdLease() {
	var renewals sync.WaitGroup
	defer renewals.Wait()
	for more := true; more; {
		wait := l.tenure.get().until.Sub(l.clock()) - (lease.Term - lease.RenewEvery)
		if wait <= 0 {
			wait = renewRetry
			if !l.fault.IsCut() {
				renewals.Go(l.renew)
			}
		}
		more = l.sleep(wait)
	}
}

func (l *leader) renew() {
	asked := l.clock()
	generation, err := l.directory.Renew(l.ctx)
	if err != nil {
		return
	}
	l.tenure.edit(func(h *holding) {
		if generation < h.generation || generation == h.generation && asked.Add(lease.Term) < h.until {
			return // it has been overtaken
		}
		if h.until == 0 || asked.Sub(h.until) > lease.Term/2 {
			h.since = time.Now()
		}
		h.until, h.generation = asked.Add(lease.Term), generation
	})
	l.nudgeTending()
}

// regionLease returns when the region's lease ends.
func (l *leader) regionLease() lease.Time {
	h := l.tenure.get()
	if h.alone {
		return l.clock().Add(lease.Term)
	}
	return h.until
}

// awaitTenure waits through an election of the federation's, and no longer.
func (l *leader) awaitTenure(ctx context.Context) error {
	for l.clock() >= l.regionLease() {
		if l.tenure.lapsedFor(l.clock()) > lease.Term/2 || ctx.Err() != nil || !l.sleep(20*time.Millisecond) {
			return unavailable("it has no lease from the federation, which a durable sandbox needs")
		}
	}
	return nil
}

// isLeased reports whether the region's lease is valid, and covers a sandbox. That is
// always so of an ordinary one. It does not call the record.
func (l *leader) isLeased(s *state.Sandbox) bool {
	if !s.Durable() {
		return true
	}
	h := l.tenure.get()
	if h.alone {
		return s.Ownership == nil || s.Ownership.Generation >= l.standing(l.cfg.Region.Name).GetGeneration()
	}
	// After a lapse, each title has to be claimed anew, ahead of its standby.
	return l.clock() < h.until && s.Ownership != nil && s.Ownership.Generation == h.generation && l.hasLeftUsAlone(s.Ownership.Standby, h.since)
}

// hasLeftUsAlone reports whether a standby is known not to have taken our sandboxes by
// force, of which the federation may not have heard yet.
func (l *leader) hasLeftUsAlone(standby string, since time.Time) bool {
	peer := l.peers.Get(standby)
	if standby == "" || l.standing(standby).GetDown() {
		return true
	}
	if peer == nil {
		return false
	}
	status, asked := peer.Status()
	return asked.After(since) && !slices.Contains(status.OperatorState.GetForced(), l.cfg.Region.Name)
}

// checkHeld returns nil if no other region can be answering for a sandbox.
func (l *leader) checkHeld(s *state.Sandbox) error {
	switch {
	case s.Ownership.GetLeaving():
		return rpcError(state.ErrMoving)
	case !l.isLeased(s):
		return elsewhere("%s", noLease)
	}
	return nil
}

// checkSettled is checkHeld, for a call that needs the sandbox running or paused.
func (l *leader) checkSettled(s *state.Sandbox) error {
	if s.InTransit {
		return rpcError(state.ErrMoving)
	}
	return l.checkHeld(s)
}
