package regionclient

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/telemetry"
)

// Timeouts say how long a call waits for a region that is in trouble. They do not limit a call
// that a leader is working on.
type Timeouts struct {
	// Silence is how long the region may give no sign of life.
	Silence time.Duration
	// Election is how long a region may go without a leader while a majority of its schedulers
	// answer. It also limits how long a call that keeps losing races is repeated.
	Election time.Duration
}

var (
	// ShortTimeouts are for a call that another region could serve instead.
	ShortTimeouts = Timeouts{Silence: 800 * time.Millisecond, Election: 3 * time.Second}
	// LongTimeouts are for a call that only this region can serve.
	LongTimeouts = Timeouts{Silence: 2 * time.Second, Election: 10 * time.Second}
)

// A DownError means that a region gave no answer. The call may have taken effect.
type DownError string

func (e DownError) Error() string { return string(e) }

const (
	errDead     = DownError("most of its schedulers cannot be reached")
	errSilent   = DownError("its schedulers are silent")
	errNoLeader = DownError("its schedulers have not elected a leader")
)

var (
	errDeposed     = errors.New("another scheduler leads now")
	errKeepsRacing = errors.New("other calls keep changing the same thing; try again")
)

// Call makes a call at the region's leader, and again at the next one if the
// leader changes. It returns the leader's answer, a DownError, or ctx's error.
const (
	// The pause before a repeat doubles from firstPause to maxPause.
	firstPause = time.Millisecond
	maxPause   = 100 * time.Millisecond
	// maxLeaderPoll is the longest pause between two rounds of pings during an election.
	maxLeaderPoll = 50 * time.Millisecond
	// maxElections is how many times one call may wait for a whole Timeouts.Election.
	maxElections = 4
)

// Call makes a call at the region's leader. It repeats the call if the leader changes, or says
// that the call has lost a race. It returns the leader's answer, a DownError, or ctx's error.
// A call that keeps losing races fails as failure.Unavailable. Only a DownError makes the region
// unhealthy.
func Call[Req, Reply any](ctx context.Context, r *Region, timeouts Timeouts, req *Req,
	method func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	retry := retrier{region: r, timeouts: timeouts, pause: firstPause}
	for {
		s := r.likelyLeader()
		began := time.Now()
		callCtx, stop := s.keepalive.Watch(ctx, timeouts.Silence, func() error { return r.checkOn(s) })
		callCtx, step := telemetry.Call(callCtx, "call scheduler", s.name)
		reply, err := method(s.client, callCtx, req)
		stop()
		step.End(err)

		switch {
		case needsLeader(err):
			err = retry.afterLostLeader(ctx, began)
		case failure.ReasonOf(err) == failure.Raced:
			err = retry.afterRace(ctx)
		default:
			return reply, err
		}
		if err != nil {
			return nil, err
		}
		retry.pause = min(2*retry.pause, maxPause)
	}
}

// needsLeader reports whether an attempt has ended without an answer from a leader.
func needsLeader(err error) bool {
	switch {
	case err == nil:
		return false
	case !connect.IsWireError(err):
		return true
	default:
		return failure.ReasonOf(err) == failure.NotLeader || outOfTime(err)
	}
}

// A retrier decides whether, and when, one call is repeated. Its methods return nil when it is
// time for the next attempt, or else the error that ends the call.
type retrier struct {
	region   *Region
	timeouts Timeouts
	pause    time.Duration

	firstRace time.Time
	elections int
	giveUp    time.Time // of the wait for a leader
}

func (t *retrier) afterRace(ctx context.Context) error {
	if t.firstRace.IsZero() {
		t.firstRace = time.Now()
	}
	if time.Since(t.firstRace) > t.timeouts.Election {
		return failure.New(failure.Unavailable, errKeepsRacing)
	}
	return sleep(ctx, t.pause)
}

// afterLostLeader waits for a leader. began is the start of the attempt that has failed.
func (t *retrier) afterLostLeader(ctx context.Context, began time.Time) error {
	// An attempt outlasts the silence timeout only if its scheduler was alive and had the call.
	// So its failure begins a new election, whatever the call has waited for before.
	wasServed := time.Since(began) > t.timeouts.Silence
	if t.elections == 0 || (wasServed && t.elections < maxElections) {
		t.elections++
		t.giveUp = time.Now().Add(t.timeouts.Election)
	}
	// A leader that was found at the last moment gets one attempt. Without this limit, one that
	// says that it leads and refuses every call would be tried for ever.
	var err error = errNoLeader
	if began.Before(t.giveUp) {
		err = t.region.awaitLeader(ctx, began, t.giveUp, t.pause, t.timeouts.Silence)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	t.region.changeHealth(func(h *health) { h.fall(time.Now()) })
	return err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// outOfTime is true of the answers that a scheduler gives as it shuts down, or
// when our own deadline has passed.
func outOfTime(err error) bool {
	return connect.CodeOf(err) == connect.CodeCanceled || connect.CodeOf(err) == connect.CodeDeadlineExceeded
}

// likelyLeader returns the leader, or else the scheduler heard last.
func (r *Region) likelyLeader() *scheduler {
	r.mu.Lock()
	defer r.mu.Unlock()
	if leader := r.leader(time.Now().Add(-probeFresh)); leader != nil {
		return leader
	}
	best := r.schedulers[0]
	for _, s := range r.schedulers {
		if s.failed.IsZero() && (!best.failed.IsZero() || s.heard.After(best.heard)) {
			best = s
		}
	}
	return best
}

// checkOn is called while s is slow to answer. It asks the others at the same
// time, so that when s turns out silent it is known whether they are too.
func (r *Region) checkOn(s *scheduler) error {
	r.pingAll()
	r.mu.Lock()
	defer r.mu.Unlock()
	if leader := r.leader(time.Now().Add(-probeFresh)); leader != nil && leader != s {
		return errDeposed
	}
	return nil
}

// awaitLeader returns nil once a scheduler has said anew that it leads. began
// is the start of the attempt that failed.
func (r *Region) awaitLeader(ctx context.Context, began, giveUp time.Time, pause, silence time.Duration) error {
	failed := time.Now()
	for ; ; pause = min(2*pause, maxLeaderPoll) {
		r.pingAll()
		if err := sleep(ctx, pause); err != nil {
			return err
		}
		now := time.Now()
		r.mu.Lock()
		leader := r.leader(failed)
		// An older failure proves nothing: that scheduler may have come back since.
		possible := r.majority(func(s *scheduler) bool { return s.failed.Before(failed) })
		answering := r.majority(heardSince(now.Add(-silence * 3 / 4)))
		r.mu.Unlock()
		switch {
		case leader != nil:
			return nil
		case now.After(giveUp):
			return errNoLeader
		case !possible:
			return errDead
		case !answering && now.Sub(began) >= silence:
			return errSilent
		}
	}
}
