package regionclient

import (
	"context"
	"log/slog"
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
	spec       *directorypb.Region
	logger     *slog.Logger
	schedulers []*scheduler
	transports []identity.Pool
	confirms   *sync.WaitGroup
	stopping   <-chan struct{}

	mu         sync.Mutex // also guards the schedulers' state
	health     health
	confirming map[string]int
	led        *schedulerpb.StatusResponse // the latest of a leader's
	ledAsked   time.Time

	confirmCalls int
	gathering    *confirmation // nil unless one is waiting for more
}

type scheduler struct {
	name   string
	client schedulerpb.SchedulerClient
	pulse  *keepalive.Monitor

	status *schedulerpb.StatusResponse // nil after a failure
	heard  time.Time
	failed time.Time // when the last ping was sent, if it failed
}

func (set *Set) newRegion(spec *directorypb.Region) *Region {
	r := &Region{
		spec: spec, logger: set.logger.With("region", spec.Name),
		confirms: &set.confirms, stopping: set.stopping, confirming: map[string]int{},
	}
	// Pings have connections of their own, so that they never wait for a handshake.
	peer := identity.ID{Role: identity.Scheduler, Region: spec.Name}
	calls, pings := set.connect(peer), set.connect(peer)
	r.transports = []identity.Pool{calls, pings}
	for _, member := range spec.Schedulers {
		client := func(transport telemetry.Pool) schedulerpb.SchedulerClient {
			return schedulerpb.NewSchedulerClient(relay.Client{Transport: telemetry.Transport{Pool: transport}}, "https://"+member.Address, connect.WithReadMaxBytes(maxReplyBytes))
		}
		s := &scheduler{name: member.Name, client: client(calls)}
		pinger := client(pings)
		s.pulse = keepalive.New(func(ctx context.Context) error { return r.ping(ctx, s, pinger) })
		r.schedulers = append(r.schedulers, s)
	}
	return r
}

// Name is the region's.
func (r *Region) Name() string { return r.spec.Name }

// Position implements geo.Place.
func (r *Region) Position() geo.Point { return geo.Point{Lat: r.spec.Latitude, Lon: r.spec.Longitude} }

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

// Status returns the latest that a leader has given, or nil, and when that was asked for.
func (r *Region) Status() (*schedulerpb.StatusResponse, time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.led, r.ledAsked
}

// Absent reports whether a call would most likely only wait for the region to be found down.
func (r *Region) Absent() bool { return !r.Healthy() && r.Leader() == "" }

// Schedulers returns a client of each, by its name.
func (r *Region) Schedulers() map[string]schedulerpb.SchedulerClient {
	clients := map[string]schedulerpb.SchedulerClient{}
	for _, s := range r.schedulers {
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
		s.heard, s.failed = time.Now(), time.Time{}
	}
	if status.GetLeading() {
		r.led, r.ledAsked = status, sent
	}
	return err
}

func (r *Region) pingAll() {
	for _, s := range r.schedulers {
		s.pulse.Ping()
	}
}

// leader returns, of the schedulers heard since then, the one that leads in the
// latest term, or nil. The caller holds mu.
func (r *Region) leader(since time.Time) (leader *scheduler) {
	for _, s := range r.schedulers {
		if s.status.GetLeading() && s.heard.After(since) && (leader == nil || s.status.Term > leader.status.Term) {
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
	for _, transport := range r.transports {
		transport.CloseIdleConnections()
	}
}
