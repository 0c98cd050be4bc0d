package node

import (
	"context"
	"sync/atomic"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
)

// maxEndings is how many ended sandboxes are remembered.
const maxEndings = 16384

// A sandbox is a placement that this node has accepted.
type sandbox struct {
	place    *nodepb.Place
	fromPool bool
	// ctx ends when the sandbox is taken out of the agent's table, or the agent stops.
	ctx    context.Context
	cancel context.CancelFunc
	// running is closed once instance is set.
	running chan struct{}

	// Guarded by agent.mu.
	instance  *instance.Instance
	term      uint64 // of the last leader to place it
	reserveMB int64
	countedMB int64 // the larger of reserveMB and its real use
	used      bool  // a client has called it

	identified atomic.Bool // the guest has answered a request that carried its identity
	requests   atomic.Int32
}

// An ending bars a sandbox's return under the same epoch or an earlier one.
type ending struct {
	epoch  uint64
	reason string // empty if it was asked to end
}

// admit adds a sandbox to the table. The caller holds mu.
func (a *agent) admit(place *nodepb.Place, term uint64, reserveMB int64) *sandbox {
	s := &sandbox{
		place: place, term: term, reserveMB: reserveMB, countedMB: reserveMB,
		running: make(chan struct{}),
	}
	s.ctx, s.cancel = context.WithCancel(a.ctx)
	a.sandboxes[place.SandboxId] = s
	a.starting++
	a.fingerprint += nodepb.Fingerprint(place.SandboxId, place.Epoch)
	a.addUsed(s.countedMB)
	return s
}

// end takes a sandbox out of the table, after which it can neither run nor be
// reached. It does nothing the second time. The caller holds mu.
func (a *agent) end(s *sandbox, reason string) {
	id := s.place.SandboxId
	if a.sandboxes[id] != s {
		return
	}
	delete(a.sandboxes, id)
	a.ended.Add(id, ending{s.place.Epoch, reason})
	a.fingerprint -= nodepb.Fingerprint(id, s.place.Epoch)
	a.addUsed(-s.countedMB)
	s.cancel()
	if s.instance != nil {
		s.instance.Destroy()
	} else {
		a.starting--
	}
	if reason != "" {
		a.cfg.Logger.Warn("a sandbox ended by itself", "sandbox", id, "reason", reason)
		a.reportSoon()
	}
}

// start gives a new sandbox its instance, which is warm or else restored now,
// and then looks after it.
func (a *agent) start(s *sandbox, term uint64, in *instance.Instance, saved *instance.Snapshot) {
	var err error
	if saved != nil {
		in, err = a.pool.RestoreSaved(s.ctx, saved)
	} else if in == nil {
		in, err = a.pool.Restore(s.ctx, s.place.TemplateId)
	}
	if err == nil {
		if err = in.Claim(s.place, term); err != nil {
			in.Destroy()
		}
	}
	if err != nil {
		a.fail(s, "it could not be started: "+err.Error())
		return
	}
	a.supervise(s, in)
}

func (a *agent) fail(s *sandbox, reason string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.end(s, reason)
}

// adopt takes over what an earlier agent left.
func (a *agent) adopt(survivor instance.Survivor) {
	a.mu.Lock()
	defer a.mu.Unlock()
	claim := survivor.Claim
	// A machine that was still dying may have been replaced under a higher epoch.
	if other := a.sandboxes[claim.Place.SandboxId]; other != nil && other.place.Epoch > claim.Place.Epoch {
		if survivor.Instance != nil {
			survivor.Instance.Destroy()
		}
		return
	} else if other != nil {
		a.end(other, "")
	}
	s := a.admit(claim.Place, claim.Term, min(a.cfg.ReserveMB, int64(claim.Shape.MemoryMb)))
	if survivor.Instance == nil {
		a.end(s, survivor.Cause)
		return
	}
	a.cfg.Logger.Info("adopted a sandbox", "sandbox", claim.Place.SandboxId)
	a.work.Go(func() { a.supervise(s, survivor.Instance) })
}

// supervise returns when the sandbox has ended or the agent stops.
func (a *agent) supervise(s *sandbox, in *instance.Instance) {
	a.mu.Lock()
	if a.sandboxes[s.place.SandboxId] != s {
		a.mu.Unlock()
		in.Destroy() // stopped while it was starting
		return
	}
	s.instance = in
	a.starting--
	a.mu.Unlock()
	close(s.running)

	select {
	case <-in.Done():
		if s.ctx.Err() == nil {
			a.fail(s, in.Cause())
		}
	case <-s.ctx.Done():
		in.Detach()
	}
}
