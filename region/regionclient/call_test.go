package regionclient

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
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
	return &schedulerpb.StatusResponse{Leading: f.now() == leading, Term: f.term, ReadyNodes: 1}, nil
}

func (f *fakeScheduler) Get(ctx context.Context, _ *schedulerpb.Ref) (*schedulerpb.Sandbox, error) {
	if err := f.reach(ctx); err != nil {
		return nil, err
	}
	if f.now() != leading {
		return nil, connect.NewWireError(connect.CodeAborted, errors.New("not the leader"))
	}
	select {
	case <-time.After(f.callTime):
		return &schedulerpb.Sandbox{}, f.reach(ctx)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestCall(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		schedulers [3]script // the first led until now
		callTime   time.Duration
		want       error
		within     time.Duration
	}{
		"a dead region costs nothing":      {[3]script{always(dead), always(dead), always(dead)}, 0, errDead, 10 * ms},
		"nor does one without a majority":  {[3]script{always(dead), always(dead), always(following)}, 0, errDead, 10 * ms},
		"a silent one costs under 1 s":     {[3]script{always(silent), always(silent), always(silent)}, 0, errSilent, 900 * ms},
		"also with a minority that speaks": {[3]script{always(silent), always(silent), always(following)}, 0, errSilent, 900 * ms},
		"a slow one is waited for":         {[3]script{always(leading), always(following), always(following)}, time.Minute, nil, time.Minute},
		"so is an election":                {[3]script{always(dead), then(following, 2000*ms, leading), always(following)}, 0, nil, 2100 * ms},
		"also after a silent leader":       {[3]script{always(silent), then(following, 1500*ms, leading), always(following)}, 0, nil, 1600 * ms},
		"a new leader ends the wait":       {[3]script{always(silent), then(following, 150*ms, leading), always(following)}, 0, nil, 400 * ms},
		"one dies as another returns":      {[3]script{then(leading, 150*ms, dead), then(dead, 140*ms, greeting), then(following, 500*ms, leading)}, 150 * ms, nil, 800 * ms},
		"an election has a bound":          {[3]script{always(following), always(following), always(following)}, 0, errNoLeader, 3100 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now().Add(probeInterval)
				r := &Region{spec: &directorypb.Region{}, logger: slog.New(slog.DiscardHandler), confirms: new(sync.WaitGroup)}
				for i, script := range c.schedulers {
					fake := &fakeScheduler{term: uint64(i), callTime: c.callTime, now: func() condition {
						if elapsed := time.Since(began); elapsed >= 0 {
							return script(elapsed)
						}
						return [3]condition{leading}[i]
					}}
					s := &scheduler{client: fake}
					s.pulse = keepalive.New(func(ctx context.Context) error { return r.ping(ctx, s, fake) })
					r.schedulers = append(r.schedulers, s)
				}
				r.pingAll()
				time.Sleep(probeInterval)
				r.judge(time.Now())

				_, err := Call(t.Context(), r, Hasty, &schedulerpb.Ref{}, schedulerpb.SchedulerClient.Get)
				if took := time.Since(began); !errors.Is(err, c.want) || took > c.within || r.Healthy() != (err == nil) {
					t.Errorf("got %v after %v, healthy %v; want %v within %v", err, took, r.Healthy(), c.want, c.within)
				}
				time.Sleep(time.Minute) // for pings to end
			})
		})
	}
}
