package sim

import (
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// leaseWait is how long a call or a capture waits for a lease that is on its way.
const leaseWait = 500 * time.Millisecond

// capture saves a copy under the job's ID. It takes one capture of a copy at a time.
func (a *agent) capture(id string, req *nodepb.Capture) *nodepb.Reply {
	target := copyID{req.SandboxId, req.Epoch}
	m := a.awaitRunning(target, req.Purpose != nodepb.Capture_PURPOSE_CHECKPOINT)
	if m == nil || !a.lock() {
		return a.captureOfMissing(id, req)
	}
	turn, own := m.capturing, m.lease
	a.unlock()
	turn <- struct{}{}
	defer func() { <-turn }()
	select {
	case <-m.gone:
		return a.captureOfMissing(id, req)
	default:
	}
	// A shutdown's save needs no lease, since it counts only if the record still names the copy.
	if id != nodepb.ShutdownID(m.sandbox, m.epoch) && a.awaitLeaseToSave(own) != nil {
		return failed(lease.ErrLapsed)
	}
	return a.save(id, req, m)
}

func (a *agent) awaitLeaseToSave(own *lease.Lease) error {
	wait := leaseWait
	if own != nil && own.Until() == 0 { // the first comes only with the leader's next renewal
		wait += lease.Term
	}
	ctx, cancel := context.WithTimeout(a.life.ctx, wait)
	defer cancel()
	return own.Await(ctx)
}

func (a *agent) save(id string, req *nodepb.Capture, m *machine) *nodepb.Reply {
	if !a.lock() {
		return failed(errAgentEnded)
	}
	if req.UnlessSameAs != "" && req.UnlessSameAs == m.sameAs {
		a.unlock()
		return done()
	}
	saved, taken := m.image, time.Now()
	switch req.Purpose {
	case nodepb.Capture_PURPOSE_PAUSE:
		m.thawed = make(chan struct{})
	case nodepb.Capture_PURPOSE_CHECKPOINT:
		m.sameAs = id
	}
	a.unlock()

	var err error
	if req.Purpose == nodepb.Capture_PURPOSE_FORK {
		a.work()
	} else {
		err = a.upload(id, saved)
	}
	return a.locked(func() *nodepb.Reply {
		if err == nil && id != nodepb.ShutdownID(m.sandbox, m.epoch) {
			a.world.truth.noteCapture(m.sandbox, taken, saved.writes)
		}
		return a.finishSave(id, req.Purpose, m, saved, err)
	})
}

// finishSave is called with the lock. A pause that has failed lets the copy run on.
func (a *agent) finishSave(
	id string, purpose nodepb.Capture_Purpose, m *machine, saved image, err error,
) *nodepb.Reply {
	if purpose == nodepb.Capture_PURPOSE_PAUSE {
		close(m.thawed)
		m.thawed = nil
	}
	switch {
	case m.isGone():
		return outcome(nodepb.Outcome_OUTCOME_STALE, a.ended[m.copyID].reason)
	case err != nil:
		a.world.checkOneCopyActs(m.sandbox)
		return failed(err)
	case purpose == nodepb.Capture_PURPOSE_PAUSE:
		a.end(m, ending{paused: true})
	case purpose == nodepb.Capture_PURPOSE_FORK:
		a.forks[id] = saved
	}
	reply := done()
	reply.Saved = a.node.describe(id)
	return reply
}

// captureOfMissing answers for a copy that is not here. It may have been paused, unknown to the scheduler.
func (a *agent) captureOfMissing(id string, req *nodepb.Capture) *nodepb.Reply {
	err := errNotStored
	if req.Purpose == nodepb.Capture_PURPOSE_PAUSE {
		_, err = a.fetch(id)
	}
	return a.locked(func() *nodepb.Reply {
		switch {
		case errors.Is(err, errNotStored):
			return outcome(nodepb.Outcome_OUTCOME_STALE, a.ended[copyID{req.SandboxId, req.Epoch}].reason)
		case err != nil: // to fail would be to say that it runs on
			return outcome(nodepb.Outcome_OUTCOME_BUSY, err.Error())
		}
		reply := done()
		reply.Saved = a.node.describe(id)
		return reply
	})
}
