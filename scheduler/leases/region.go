// Package leases is a leader's link in the chain that keeps two copies of a durable sandbox from
// acting at once. The federation grants the region a lease (Region), and the leader grants what
// is left of that to each node (Granter). A copy whose node has no lease is frozen.
package leases

import (
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// renewRetry is how long a renewal is waited for before another is sent beside it.
const renewRetry = 400 * time.Millisecond

// ErrNoLease is the answer for a durable sandbox that the region's lease does not cover.
var ErrNoLease = failure.Errorf(failure.Elsewhere,
	"it has no lease from the federation, so its durable sandboxes are frozen; "+
		"if other regions are lost for good, an operator can run `skerry region failover --force`")

// Federation grants the region its lease.
type Federation interface {
	// Renew grants a lease that counts from before the call, and returns its generation.
	Renew(ctx context.Context) (generation uint64, _ error)
}

// Standbys is what is known of the regions that could take this one's sandboxes.
type Standbys interface {
	// MayHaveTakenOver is false if a standby is known not to have done so by force since some time.
	MayHaveTakenOver(standby string, since time.Time) bool
}

// A Region is the region's lease, as one leader has it. It is safe for concurrent use.
type Region struct {
	term       *term.Term
	federation Federation
	standbys   Standbys
	clock      lease.Clock
	began      lease.Time // of the term

	mu      sync.Mutex
	current grant
	changed chan struct{} // closed and replaced whenever current changes
}

// A grant is the latest that the federation has said.
type grant struct {
	until      lease.Time
	generation uint64
	// since is when the region was last without a lease for long enough to be failed over by force.
	since time.Time
	// selfGranted says that an operator has forced a failover, and the federation has yet to hear.
	selfGranted bool
}

// NewRegion returns a lease that has lapsed, until Run renews it.
func NewRegion(t *term.Term, federation Federation, standbys Standbys, clock lease.Clock) *Region {
	return &Region{
		term: t, federation: federation, standbys: standbys, clock: clock,
		began: clock(), changed: make(chan struct{}),
	}
}

// Run renews the lease until the term ends.
func (r *Region) Run() {
	for {
		wait := r.get().until.Sub(r.clock()) - (lease.Term - lease.RenewEvery)
		if wait <= 0 {
			r.term.Go(r.renew)
			wait = renewRetry
		}
		if !r.term.Sleep(wait) {
			return
		}
	}
}

func (r *Region) renew() {
	asked := r.clock()
	generation, err := r.federation.Renew(r.term.Context())
	if err != nil {
		return
	}
	until := asked.Add(lease.Term)
	r.edit(func(g *grant) {
		if generation < g.generation || generation == g.generation && until < g.until {
			return // a later renewal has overtaken this one
		}
		if g.until == 0 || asked.Sub(g.until) > lease.Term/2 {
			g.since = time.Now()
		}
		g.until = until
		g.generation = generation
	})
}

func (r *Region) get() grant {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.current
}

func (r *Region) edit(edit func(*grant)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.current)
	close(r.changed)
	r.changed = make(chan struct{})
}

// Changed returns a channel that is closed by the next renewal.
func (r *Region) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changed
}

// SetSelfGranted begins or ends the time in which the region needs no lease from the federation.
func (r *Region) SetSelfGranted(on bool) { r.edit(func(g *grant) { g.selfGranted = on }) }

// IsSelfGranted reports what SetSelfGranted has set.
func (r *Region) IsSelfGranted() bool { return r.get().selfGranted }

// Generation returns that of the federation's lease, and false if that has lapsed.
func (r *Region) Generation() (generation uint64, ok bool) {
	g := r.get()
	return g.generation, r.clock() < g.until
}

// until returns when the region's right to act ends.
func (r *Region) until() lease.Time {
	g := r.get()
	if g.selfGranted {
		return r.clock().Add(lease.Term)
	}
	return g.until
}

// Remaining returns how long the region's right to act lasts, or zero.
func (r *Region) Remaining() time.Duration { return max(0, r.until().Sub(r.clock())) }

// LapsedFor returns how long the region has certainly had no lease from the federation. It is
// negative while it has one, or while an earlier leader's may last.
func (r *Region) LapsedFor() time.Duration {
	return r.clock().Sub(max(r.get().until, r.began.Add(lease.Term)))
}

// IsCutOff reports whether the region has been without a lease for longer than an election takes.
func (r *Region) IsCutOff() bool { return !r.IsSelfGranted() && r.LapsedFor() >= lease.Term/2 }

// MayAskFederation is false if that is out of reach, or does not know of a forced failover yet.
func (r *Region) MayAskFederation() bool { return !r.IsSelfGranted() && !r.IsCutOff() }

// Await returns nil once the region has a lease. It waits through an election, and no longer.
func (r *Region) Await(ctx context.Context) error {
	for {
		changed := r.Changed()
		if r.Remaining() > 0 {
			return nil
		}
		if r.IsCutOff() || ctx.Err() != nil || !r.term.SleepUntil(changed, term.Tick) {
			return failure.Errorf(failure.Unavailable, "it has no lease from the federation, which a durable sandbox needs")
		}
	}
}

// Covers reports whether the region may act for a sandbox now. That is always so of an ordinary
// one. It does not call the record, so it may be used in the record's filters.
func (r *Region) Covers(s *state.Sandbox) bool {
	if !s.Durable() {
		return true
	}
	g := r.get()
	if g.selfGranted {
		lastKnown := r.term.Directory.Current().LeaseStatuses[r.term.Region].GetGeneration()
		return s.Ownership == nil || s.Ownership.Generation >= lastKnown
	}
	// After a lapse the generation has risen, and the region has to claim each sandbox again.
	isClaimed := s.Ownership != nil && s.Ownership.Generation == g.generation
	return r.clock() < g.until && isClaimed && !r.standbys.MayHaveTakenOver(s.Ownership.Standby, g.since)
}

var errMoving = failure.New(failure.Elsewhere, state.ErrMoving)

// CheckOwned returns nil if no other region can be answering for a sandbox.
func (r *Region) CheckOwned(s *state.Sandbox) error {
	switch {
	case s.Ownership.GetLeaving():
		return errMoving
	case !r.Covers(s):
		return ErrNoLease
	default:
		return nil
	}
}

// CheckAvailable is CheckOwned, for a call that cannot work on a sandbox in transit either.
func (r *Region) CheckAvailable(s *state.Sandbox) error {
	if s.InTransit {
		return errMoving
	}
	return r.CheckOwned(s)
}

// FindAvailable returns a tenant's sandbox for a call that is about to change it.
func (r *Region) FindAvailable(ref *schedulerpb.Ref) (*state.Sandbox, error) {
	s, err := r.term.Find(ref)
	if err != nil {
		return nil, err
	}
	if err := r.CheckAvailable(s); err != nil {
		return nil, err
	}
	return s, nil
}
