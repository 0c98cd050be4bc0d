package regionclient

import (
	"context"
	"errors"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/telemetry"
)

// Patience is how long a call waits for a region that is in trouble.
type Patience struct {
	// Silence is how long the region may give no sign of life.
	Silence time.Duration
	// Election is how long a region whose majority answers may have no leader.
	Election time.Duration
}

var (
	// Hasty is for when another region can stand in.
	Hasty = Patience{Silence: 800 * time.Millisecond, Election: 3 * time.Second}
	// Patient is for when none can.
	Patient = Patience{Silence: 2 * time.Second, Election: 10 * time.Second}
)

// A DownError means that a region gave no answer. The call may have taken effect.
type DownError string

func (e DownError) Error() string { return string(e) }

const (
	errDead     = DownError("most of its schedulers cannot be reached")
	errSilent   = DownError("its schedulers are silent")
	errNoLeader = DownError("its schedulers have not elected a leader")
)

var errDeposed = errors.New("another scheduler leads now")

// Call makes a call at the region's leader, and again at the next one if the
// leader changes. It returns the leader's answer, a DownError, or ctx's error.
func Call[Req, Reply any](ctx context.Context, r *Region, patience Patience, req *Req,
	method func(schedulerpb.SchedulerClient, context.Context, *Req) (*Reply, error),
) (*Reply, error) {
	var giveUp time.Time
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		s, began := r.likelyLeader(), time.Now()
		callCtx, stop := s.pulse.Watch(ctx, patience.Silence, func() error { return r.checkOn(s) })
		callCtx, step := telemetry.Call(callCtx, "call scheduler", s.name)
		reply, err := method(s.client, callCtx, req)
		stop()
		step.End(err)
		if err == nil || connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeAborted && !outOfTime(err) {
			return reply, err
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(patience.Election)
		}
		if err := r.awaitLeader(ctx, began, giveUp, pause, patience.Silence); err != nil {
			if ctx.Err() == nil {
				r.changeHealth(func(h *health) { h.fall(time.Now()) })
			}
			return nil, err
		}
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
	for failed := time.Now(); ; pause = min(2*pause, 50*time.Millisecond) {
		r.pingAll()
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
		now := time.Now()
		r.mu.Lock()
		leader := r.leader(failed)
		// An older failure proves nothing: that scheduler may have come back since.
		possible := r.majority(func(s *scheduler) bool { return s.failed.Before(failed) })
		answering := r.majority(heardSince(now.Add(-silence * 3 / 4)))
		r.mu.Unlock()
		switch {
		case now.After(giveUp):
			return errNoLeader
		case leader != nil:
			return nil
		case !possible:
			return errDead
		case !answering && now.Sub(began) >= silence:
			return errSilent
		}
	}
}
