package node

import (
	"context"
	"fmt"
	"net/url"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/transport/localsocket"
)

// Before its host goes down, a node pauses every sandbox into the store, under an ID that
// follows from the copy. It needs no leader for that: whichever leader finds the copy gone
// looks for that ID. If there is a leader, the node stays until it has all on record, and
// durable sandboxes' standbys have them too.

const (
	shutdownOrder = "shutdown"
	// saveRetry is how long the node goes on trying while no sandbox can be saved.
	saveRetry = 2 * time.Minute
	// leaderSilence is how long it waits to hear from a leader, and leaderWait for that to finish.
	leaderSilence = 5 * time.Second
	leaderWait    = 2 * time.Minute
	shutdownPoll  = 50 * time.Millisecond
)

// ShutDown has the agent that runs in dir save its sandboxes and stop. It returns
// localsocket.ErrNobody if there is none.
func ShutDown(ctx context.Context, dir string) error {
	return localsocket.Send(ctx, dir, shutdownOrder, nil)
}

// A shutdown is the state of the host's shutdown. An agent has one from its start.
type shutdown struct {
	// begun ends when it is asked for.
	begun context.Context
	begin context.CancelFunc
	// done is closed once err is set.
	done chan struct{}
	err  error

	mu       sync.Mutex
	heard    time.Time // of the leader's last sync
	allSaved bool      // as that said
}

func newShutdown() *shutdown {
	s := &shutdown{done: make(chan struct{})}
	s.begun, s.begin = context.WithCancel(context.Background())
	return s
}

func (s *shutdown) hasBegun() bool { return s.begun.Err() != nil }

func (s *shutdown) isUnderWay() bool {
	select {
	case <-s.done:
		return false
	default:
		return s.hasBegun()
	}
}

// order implements localsocket.Handler.
func (s *shutdown) order(ctx context.Context, _ url.Values) error {
	s.begin()
	select {
	case <-s.done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *shutdown) hear(sync *nodepb.Sync) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard = time.Now()
	s.allSaved = sync.AllSaved
}

// isLeaderDone reports whether it has confirmed since some time, or has been silent for too long.
func (s *shutdown) isLeaderDone(since time.Time) (done, confirmed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.heard.After(since) {
		return s.allSaved || time.Since(s.heard) > leaderSilence, s.allSaved
	}
	return time.Since(since) > leaderSilence, false
}

// shutDown returns an error if some sandboxes will be lost with the host.
func (a *agent) shutDown() error {
	a.stopping.Store(true)
	a.reportSoon()
	a.cfg.Logger.Info("the host is shutting down; saving its sandboxes")

	a.endThoseWithGPUs()
	saved, err := a.saveAll()
	if err != nil {
		a.cfg.Logger.Error("some sandboxes could not be saved", "error", err)
		return err
	}
	confirmed := a.awaitLeader()
	a.cfg.Logger.Info("saved every sandbox", "sandboxes", saved, "leader_confirmed", confirmed)
	return nil
}

// endThoseWithGPUs tells their users why they are lost, and keeps them from holding the shutdown up.
func (a *agent) endThoseWithGPUs() {
	for _, c := range a.table.All() {
		if c.Place.Gpus > 0 {
			a.table.Fail(c, "its host shut down, and a sandbox that has GPUs cannot be saved")
		}
	}
}

// saveAll goes on until no sandbox is left, since some may still be starting.
func (a *agent) saveAll() (saved int, _ error) {
	lastProgress := time.Now()
	for {
		left := a.table.All()
		if len(left) == 0 {
			return saved, nil
		}

		errs := make([]error, len(left))
		var saves errgroup.Group
		saves.SetLimit(runtime.NumCPU() + 1)
		for i, c := range left {
			saves.Go(func() error {
				errs[i] = a.saveForShutdown(c)
				return nil
			})
		}
		_ = saves.Wait()

		errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
		saved += len(left) - len(errs)
		if len(errs) < len(left) {
			lastProgress = time.Now()
		} else if time.Since(lastProgress) > saveRetry || !sleep(a.ctx, time.Second) {
			return saved, fmt.Errorf("%d sandboxes could not be saved, and lose their work if the host goes down: %w",
				len(errs), errs[0])
		}
	}
}

func (a *agent) saveForShutdown(c *sandboxes.Copy) error {
	result := a.jobs.Run(nodepb.ShutdownJob(c.Place.Tenant, c.Place.SandboxId, c.Place.Epoch))
	if result.Outcome != nodepb.Outcome_OUTCOME_DONE && c.Context().Err() == nil {
		return fmt.Errorf("sandbox %s: %s", c.Place.SandboxId, result.Detail)
	}
	a.table.Evict(c.ID()) // its memory is of no more use
	return nil
}

// awaitLeader reports whether one has confirmed that the sandboxes are on record.
func (a *agent) awaitLeader() bool {
	began := time.Now()
	for time.Since(began) < leaderWait && sleep(a.ctx, shutdownPoll) {
		if done, confirmed := a.shutdown.isLeaderDone(began); done {
			return confirmed
		}
	}
	return false
}
