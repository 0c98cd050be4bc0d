package node

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/calls"
	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/mounts"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// maxEndings is how many ended sandboxes are remembered.
const maxEndings = 16384

// A copyID names one placement of a sandbox. During a rollback there are two.
type copyID struct {
	sandbox string
	epoch   uint64
}

func idOf(place *nodepb.Place) copyID { return copyID{place.GetSandboxId(), place.GetEpoch()} }

// A sandbox is a placement that this node has accepted.
type sandbox struct {
	// place.Env and fromPool are final once running is closed.
	place    *nodepb.Place
	fromPool bool
	// ctx ends when the sandbox is taken out of the agent's table, or the agent stops.
	ctx    context.Context
	cancel context.CancelFunc
	// running is closed once instance is set.
	running chan struct{}
	lease   *lease.Lease // nil unless it is durable
	// mounts is final by then too, and is nil unless the place has volumes.
	mounts *mounts.Sandbox
	// named is closed by the first permit, which comes once the record names this copy.
	named     chan struct{}
	namedOnce sync.Once
	// capturing has a token during a capture.
	capturing chan struct{}

	// Guarded by agent.mu.
	instance  *instance.Instance
	term      uint64 // of the last leader to place it
	reserveMB int64
	countedMB int64 // the larger of reserveMB and its real use
	used      bool  // a client has called it

	identified atomic.Bool // the guest has answered a request that carried its identity
	calls      calls.Gate
	history    *history.History
	overhead   history.Overhead
	stillness  atomic.Pointer[stillness]

	permitMu     sync.Mutex
	permit       *networkpb.EgressConfig // the latest that it has had
	permitDigest atomic.Uint64           // zero until this agent has been given one for it
}

// An ending bars a copy's return.
type ending struct {
	reason string // empty if it was asked to end
	paused bool
	logged bool // its egress log was not empty
}

// admit adds a sandbox to the table. The caller holds mu.
func (a *agent) admit(place *nodepb.Place, term uint64, reserveMB int64) *sandbox {
	s := &sandbox{
		place: place, term: term, reserveMB: reserveMB, countedMB: reserveMB,
		running: make(chan struct{}), named: make(chan struct{}), history: a.histories.Open(place.SandboxId),
		capturing: make(chan struct{}, 1),
	}
	s.ctx, s.cancel = context.WithCancel(a.ctx)
	if place.Durable {
		s.lease = new(lease.Lease)
	}
	a.sandboxes[idOf(place)] = s
	a.starting++
	a.fingerprint += nodepb.Fingerprint(place.SandboxId, place.Epoch)
	a.addUsed(s.countedMB)
	return s
}

// holds reports whether a sandbox is in the table. The caller holds mu.
func (a *agent) holds(s *sandbox) bool { return a.sandboxes[idOf(s.place)] == s }

// dismiss takes a sandbox out of the table, after which it cannot be reached. The
// caller holds mu.
func (a *agent) dismiss(s *sandbox, why ending) {
	delete(a.sandboxes, idOf(s.place))
	a.closeHistory(s, why)
	why.logged = a.keepEndedLog(s)
	a.ended.Add(idOf(s.place), why)
	a.fingerprint -= nodepb.Fingerprint(s.place.SandboxId, s.place.Epoch)
	a.addUsed(-s.countedMB)
	s.permitMu.Lock() // a permit that is on its way must not outlast this
	defer s.permitMu.Unlock()
	s.cancel()
}

// end dismisses and destroys a sandbox. It does nothing the second time. The
// caller holds mu.
func (a *agent) end(s *sandbox, reason string) {
	if !a.holds(s) {
		return
	}
	a.dismiss(s, ending{reason: reason})
	a.unmount(s)
	if s.instance != nil {
		s.instance.Destroy()
	} else {
		a.starting--
	}
	if reason != "" {
		a.cfg.Logger.Warn("a sandbox ended by itself", "sandbox", s.place.SandboxId, "reason", reason)
		a.reportSoon()
	}
}

// start gives a new sandbox its instance, and then looks after it.
func (a *agent) start(s *sandbox, term uint64, ready *instance.Instance) {
	in, err := a.obtain(s, ready)
	if err == nil {
		in.Outlet().Bind(s.lease)
		if err = in.Claim(s.place, term); err == nil && s.place.EgressConfig != nil {
			err = s.openAsPlaced(in)
		}
		if err == nil {
			err = a.mount(s, in, s.place.PausedEpoch == 0 && s.place.ReplacesEpoch == 0)
		}
		if err != nil {
			in.Destroy()
		}
	}
	if err != nil {
		a.fail(s, "it could not be started: "+err.Error())
		return
	}
	a.logLife(s, api.LevelInfo, beginningOf(s.place))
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
	s := a.admit(claim.Place, claim.Term, min(a.cfg.ReserveMB, int64(claim.Spec.MemoryMb)))
	if survivor.Instance == nil {
		a.end(s, survivor.Cause)
		return
	}
	survivor.Instance.Outlet().Bind(s.lease)
	a.logLife(s, api.LevelWarn, "the node's agent restarted; earlier entries and metrics are lost")
	a.cfg.Logger.Info("adopted a sandbox", "sandbox", claim.Place.SandboxId)
	s.permit = survivor.EgressConfig
	if s.permit != nil {
		time.AfterFunc(adoptedWait, func() { a.openUnlessGranted(s, survivor.Instance) })
	}
	a.work.Go(func() {
		a.followLayers(s, survivor.Instance)
		if survivor.Instance.Held() { // the last agent ended during a snapshot, or without a lease
			a.release(s, survivor.Instance)
		}
		_ = a.mount(s, survivor.Instance, false) // only a new sandbox fails
		a.supervise(s, survivor.Instance)
	})
}

func (a *agent) release(s *sandbox, in *instance.Instance) {
	if err := in.Release(s.ctx); err != nil && s.ctx.Err() == nil {
		a.cfg.Logger.Error("letting a sandbox go on after a snapshot", "sandbox", s.place.SandboxId, "error", err)
	}
}

// supervise returns when the sandbox has ended or been paused, or the agent stops.
func (a *agent) supervise(s *sandbox, in *instance.Instance) {
	a.mu.Lock()
	if !a.holds(s) {
		a.mu.Unlock()
		in.Destroy() // stopped while it was starting
		return
	}
	s.instance = in
	a.starting--
	s.measure()
	if s.lease != nil && !a.closed {
		a.work.Go(func() {
			a.fence()
			a.freezeWhenUnleased(s)
		})
	}
	a.mu.Unlock()
	close(s.running)

	in.WatchMemory(s.ctx)
	select {
	case <-in.Done():
		if s.ctx.Err() == nil {
			a.fail(s, in.Cause())
		}
	case <-s.ctx.Done():
	}
}
