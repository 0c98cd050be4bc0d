package regionclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/transport/keepalive"
)

// These tests run on a simulated clock, so their times are exact, not measured.

type condition int

const (
	following condition = iota
	leading
	dead
	silent
	// greeting is following, on a connection that is slow to open.
	greeting
	// racing is leading, and every call loses a race.
	racing
	// refusing says that it leads, and refuses every call as if it did not.
	refusing
)

// A script says how a scheduler is at some time after the call began.
type script func(elapsed time.Duration) condition

func always(c condition) script { return func(time.Duration) condition { return c } }

func then(first condition, after time.Duration, second condition) script {
	return func(elapsed time.Duration) condition {
		if elapsed < after {
			return first
		}
		return second
	}
}

// wireError is an error as it arrives from a scheduler.
func wireError(reason failure.Reason) error {
	err := connect.NewWireError(failure.CodeOf(reason), fmt.Errorf("%v", reason))
	detail, _ := connect.NewErrorDetail(&schedulerpb.Failure{Reason: reason})
	err.AddDetail(detail)
	return err
}

type fakeScheduler struct {
	schedulerpb.SchedulerClient
	term     uint64
	now      func() condition
	callTime time.Duration
}

func (f *fakeScheduler) reach(ctx context.Context) error {
	switch f.now() {
	case dead:
		return errors.New("connection refused")
	case silent:
		<-ctx.Done()
		return ctx.Err()
	case greeting:
		time.Sleep(20 * time.Millisecond)
	}
	return nil
}

func (f *fakeScheduler) Status(ctx context.Context, _ *schedulerpb.StatusRequest) (*schedulerpb.StatusResponse, error) {
	if err := f.reach(ctx); err != nil {
		return nil, err
	}
	leads := f.now() == leading || f.now() == racing || f.now() == refusing
	return &schedulerpb.StatusResponse{Leading: leads, Term: f.term, ReadyNodes: 1}, nil
}

func (f *fakeScheduler) Get(ctx context.Context, _ *schedulerpb.Ref) (*schedulerpb.Sandbox, error) {
	if err := f.reach(ctx); err != nil {
		return nil, err
	}
	if f.now() == racing {
		return nil, wireError(failure.Raced)
	}
	if f.now() != leading {
		return nil, wireError(failure.NotLeader)
	}
	select {
	case <-time.After(f.callTime):
		return &schedulerpb.Sandbox{}, f.reach(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// newFakeRegion returns a healthy region whose first scheduler has led until now.
func newFakeRegion(scripts [3]script, callTime time.Duration) *Region {
	began := time.Now().Add(probeInterval)
	r := &Region{logger: slog.New(slog.DiscardHandler), confirms: new(sync.WaitGroup)}
	for i, script := range scripts {
		fake := &fakeScheduler{term: uint64(i), callTime: callTime, now: func() condition {
			if elapsed := time.Since(began); elapsed >= 0 {
				return script(elapsed)
			}
			return [3]condition{leading}[i]
		}}
		s := &scheduler{client: fake}
		s.keepalive = keepalive.New(func(ctx context.Context) error { return r.ping(ctx, s, fake) })
		r.schedulers = append(r.schedulers, s)
	}
	r.pingAll()
	time.Sleep(probeInterval)
	r.judge(time.Now())
	return r
}

func TestCall(t *testing.T) {
	const ms = time.Millisecond
	follower := always(following)
	for name, c := range map[string]struct {
		schedulers [3]script // the first led until now
		callTime   time.Duration
		want       error
		within     time.Duration
	}{
		"a dead region costs nothing": {
			schedulers: [3]script{always(dead), always(dead), always(dead)},
			want:       errDead, within: 10 * ms,
		},
		"nor does one without a majority": {
			schedulers: [3]script{always(dead), always(dead), follower},
			want:       errDead, within: 10 * ms,
		},
		"a silent one costs under 1 s": {
			schedulers: [3]script{always(silent), always(silent), always(silent)},
			want:       errSilent, within: 900 * ms,
		},
		"also with a minority that speaks": {
			schedulers: [3]script{always(silent), always(silent), follower},
			want:       errSilent, within: 900 * ms,
		},
		"a slow one is waited for": {
			schedulers: [3]script{always(leading), follower, follower},
			callTime:   time.Minute, within: time.Minute,
		},
		"so is an election": {
			schedulers: [3]script{always(dead), then(following, 2000*ms, leading), follower},
			within:     2100 * ms,
		},
		"also after a silent leader": {
			schedulers: [3]script{always(silent), then(following, 1500*ms, leading), follower},
			within:     1600 * ms,
		},
		"a new leader ends the wait": {
			schedulers: [3]script{always(silent), then(following, 150*ms, leading), follower},
			within:     400 * ms,
		},
		"one dies as another returns": {
			schedulers: [3]script{
				then(leading, 150*ms, dead), then(dead, 140*ms, greeting), then(following, 500*ms, leading),
			},
			callTime: 150 * ms, within: 800 * ms,
		},
		"an election has a bound": {
			schedulers: [3]script{follower, follower, follower},
			want:       errNoLeader, within: 3100 * ms,
		},
		"a long call outlasts two elections that are far apart": {
			schedulers: [3]script{follower, then(leading, 15*time.Second, dead), then(following, 17*time.Second, leading)},
			callTime:   20 * time.Second, within: 38 * time.Second,
		},
		"a leader that is found at the last moment is tried": {
			schedulers: [3]script{follower, then(following, 2960*ms, leading), follower},
			within:     3100 * ms,
		},
		"a leader that refuses every call has a bound": {
			schedulers: [3]script{always(refusing), follower, follower},
			want:       errNoLeader, within: 3300 * ms,
		},
		"a lost race is repeated soon": {
			schedulers: [3]script{then(racing, 5*ms, leading), follower, follower},
			within:     10 * ms,
		},
		"races have a bound, and leave the region healthy": {
			schedulers: [3]script{always(racing), follower, follower},
			want:       errKeepsRacing, within: 3200 * ms,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newFakeRegion(c.schedulers, c.callTime)
				began := time.Now()
				_, err := Call(t.Context(), r, ShortTimeouts, &schedulerpb.Ref{}, schedulerpb.SchedulerClient.Get)
				took := time.Since(began)
				_, isDown := errors.AsType[DownError](err)
				if !errors.Is(err, c.want) || took > c.within || r.Healthy() == isDown {
					t.Errorf("got %v after %v, healthy %v; want %v within %v", err, took, r.Healthy(), c.want, c.within)
				}
				time.Sleep(time.Minute) // for pings to end
			})
		})
	}
}
