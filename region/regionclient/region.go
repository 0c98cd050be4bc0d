package regionclient

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/region/transport/keepalive"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	maxReplyBytes = 32 << 20
	// An answer to a probe says something about the present for probeFresh.
	probeFresh = 2*probeInterval + 200*time.Millisecond
)

// A Region is a connection to one region's schedulers. It is safe for
// concurrent use.
type Region struct {
	name   string
	logger *slog.Logger
	// Pings have connections of their own, so that they never wait for a handshake.
	calls, pings identity.Pool
	confirms     *sync.WaitGroup
	stopping     <-chan struct{}

	mu         sync.Mutex // also guards the schedulers' state
	position   geo.Point
	schedulers []*scheduler // never empty; replaced, and not modified
	health     health
	// confirming counts the confirmations under way for each sandbox.
	confirming map[string]int
	// leaderStatus is the latest status that a leader has given, in answer to a ping sent at leaderAsked.
	leaderStatus *schedulerpb.StatusResponse
	leaderAsked  time.Time
}

type scheduler struct {
	name, address string
	client        schedulerpb.SchedulerClient
	keepalive     *keepalive.Monitor

	status *schedulerpb.StatusResponse // nil after a failure
	heard  time.Time
	failed time.Time // when the last ping was sent, if it failed
}

// newRegion returns a Region that needs an update before it is used.
func (set *Set) newRegion(name string) *Region {
	peer := identity.ID{Role: identity.Scheduler, Region: name}
	return &Region{
		name:       name,
		logger:     set.logger.With("region", name),
		calls:      set.connect(peer),
		pings:      set.connect(peer),
		confirms:   &set.confirms,
		stopping:   set.stopping,
		confirming: map[string]int{},
	}
}

// update takes the region's position and schedulers from the directory. What is known of a
// scheduler is kept unless it has moved.
func (r *Region) update(spec *directorypb.Region) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.position = geo.Point{Lat: spec.Latitude, Lon: spec.Longitude}
	var schedulers []*scheduler
	for _, member := range spec.Schedulers {
		isSame := func(s *scheduler) bool { return s.name == member.Name && s.address == member.Address }
		if i := slices.IndexFunc(r.schedulers, isSame); i >= 0 {
			schedulers = append(schedulers, r.schedulers[i])
		} else {
			schedulers = append(schedulers, r.newScheduler(member))
		}
	}
	r.schedulers = schedulers
}

func (r *Region) newScheduler(member *directorypb.Member) *scheduler {
	s := &scheduler{name: member.Name, address: member.Address, client: newClient(r.calls, member.Address)}
	pinger := newClient(r.pings, member.Address)
	s.keepalive = keepalive.New(func(ctx context.Context) error { return r.ping(ctx, s, pinger) })
	return s
}

func newClient(pool identity.Pool, address string) schedulerpb.SchedulerClient {
	client := relay.Client{Transport: telemetry.Transport{Next: relay.Abandoning{Next: pool}}}
	return schedulerpb.NewSchedulerClient(client, "https://"+address, connect.WithReadMaxBytes(maxReplyBytes))
}

// Name returns the region's name.
func (r *Region) Name() string { return r.name }

// Position implements geo.Place.
func (r *Region) Position() geo.Point {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.position
}

func (r *Region) allSchedulers() []*scheduler {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.schedulers
}

// Healthy reports whether creates should go here.
func (r *Region) Healthy() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.health.healthy
}

// Leader returns the name of the scheduler that leads now, or "".
func (r *Region) Leader() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.leader(time.Now().Add(-probeFresh)); s != nil {
		return s.name
	}
	return ""
}

// Status returns the latest status that a leader has given, or nil, and when that was asked for.
func (r *Region) Status() (*schedulerpb.StatusResponse, time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.leaderStatus, r.leaderAsked
}

// Absent reports whether a call would most likely only wait for the region to be found down.
func (r *Region) Absent() bool { return !r.Healthy() && r.Leader() == "" }

// Schedulers returns a client of each scheduler, by name.
func (r *Region) Schedulers() map[string]schedulerpb.SchedulerClient {
	clients := map[string]schedulerpb.SchedulerClient{}
	for _, s := range r.allSchedulers() {
		clients[s.name] = s.client
	}
	return clients
}

func (r *Region) ping(ctx context.Context, s *scheduler, client schedulerpb.SchedulerClient) error {
	sent := time.Now()
	status, err := client.Status(ctx, &schedulerpb.StatusRequest{})
	r.mu.Lock()
	defer r.mu.Unlock()
	s.status = status
	if err != nil {
		s.failed = sent
	} else {
		s.heard = time.Now()
		s.failed = time.Time{}
	}
	if status.GetLeading() {
		r.leaderStatus = status
		r.leaderAsked = sent
	}
	return err
}

func (r *Region) pingAll() {
	for _, s := range r.allSchedulers() {
		s.keepalive.Ping()
	}
}

// leader returns, of the schedulers heard since then, the one that leads in the
// latest term, or nil. The caller holds mu.
func (r *Region) leader(since time.Time) (leader *scheduler) {
	for _, s := range r.schedulers {
		leads := s.status.GetLeading() && s.heard.After(since)
		if leads && (leader == nil || s.status.Term > leader.status.Term) {
			leader = s
		}
	}
	return leader
}

// majority reports whether is holds for most schedulers. The caller holds mu.
func (r *Region) majority(is func(*scheduler) bool) bool {
	count := 0
	for _, s := range r.schedulers {
		if is(s) {
			count++
		}
	}
	return count > len(r.schedulers)/2
}

func heardSince(since time.Time) func(*scheduler) bool {
	return func(s *scheduler) bool { return s.failed.IsZero() && s.heard.After(since) }
}

// judge counts the latest answers as one probe.
func (r *Region) judge(now time.Time) {
	r.changeHealth(func(h *health) {
		fresh := now.Add(-probeFresh)
		switch leader := r.leader(fresh); {
		case leader != nil && leader.status.OperatorState.GetDraining():
			h.probeFailed(now, 1)
		case leader != nil && leader.status.ReadyNodes > 0:
			h.probeSucceeded(now)
		case leader != nil || r.majority(heardSince(fresh)):
			h.probeFailed(now, probesToElect) // a new leader, or a node, may be a moment away
		default:
			h.probeFailed(now, probesToFall)
		}
	})
}

func (r *Region) changeHealth(change func(*health)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	was := r.health.healthy
	change(&r.health)
	if r.health.healthy != was {
		r.logger.Info("region's health changed", "healthy", r.health.healthy)
	}
}

func (r *Region) close() {
	r.calls.CloseIdleConnections()
	r.pings.CloseIdleConnections()
}
