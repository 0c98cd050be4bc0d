// Package workers runs isolates' turns in worker machines.
//
// A worker is only a cache of the states that the node keeps, so it can be killed at any time.
// It serves one tenant for its whole life, and nothing that it sends is trusted.
package workers

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"
)

// Machines starts machines in which the worker program is listening.
type Machines interface {
	Start(ctx context.Context, image string) (Machine, error)
}

// Starter adapts a function such as instance.Host's StartWorker to Machines.
type Starter[M Machine] func(ctx context.Context, image string) (M, error)

// Start implements Machines.
func (s Starter[M]) Start(ctx context.Context, image string) (Machine, error) { return s(ctx, image) }

// A Machine is where one worker runs.
type Machine interface {
	// Dial connects to the worker program.
	Dial(ctx context.Context) (net.Conn, error)
	// Done is closed once the machine has ended.
	Done() <-chan struct{}
	Destroy()
}

// Config says where a Pool's workers come from.
type Config struct {
	Machines Machines
	// IsShort, if set, reports whether the node is short of memory. Idle workers then end at once.
	IsShort func() bool
	// Bounds that are left zero have their defaults.
	Bounds Bounds
	Logger *slog.Logger
}

// Bounds are how many workers there may be, and how long each thing may take.
type Bounds struct {
	// Workers bounds those of the node, and TenantWorkers those of one tenant and image.
	Workers, TenantWorkers int
	// Queue is how long a turn waits for a worker to have room.
	Queue time.Duration
	// Grace is how long a turn has to stop.
	Grace time.Duration
	// Idle is how long a tenant's worker outlasts its last turn, and SpareIdle a spare the last Warm.
	Idle, SpareIdle time.Duration
}

func (b Bounds) withDefaults() Bounds {
	return Bounds{
		Workers:       cmp.Or(b.Workers, 128),
		TenantWorkers: cmp.Or(b.TenantWorkers, 8),
		Queue:         cmp.Or(b.Queue, time.Minute),
		Grace:         cmp.Or(b.Grace, 3*time.Second),
		Idle:          cmp.Or(b.Idle, 5*time.Minute),
		SpareIdle:     cmp.Or(b.SpareIdle, time.Hour),
	}
}

const (
	// spareRetry is how long after a worker has failed to start no spare is started.
	spareRetry = 10 * time.Second
	// silentGraces is how many times the grace a worker may send nothing after a ping. It is long, since
	// to kill a worker that is only short of CPU would make matters worse.
	silentGraces = 4
)

var errClosed = errors.New("the node is stopping")

// A Pool is a node's workers. It is safe for concurrent use.
type Pool struct {
	cfg    Config
	ctx    context.Context
	cancel context.CancelFunc
	lives  sync.WaitGroup // one for each worker
	counts counts

	mu       sync.Mutex
	places   []*place // oldest first
	queues   map[owner]*queue
	failedAt time.Time
}

// An owner is whose turns a worker runs. That of a spare has no tenant.
type owner struct{ tenant, image string }

// A place is what the pool knows of a worker. The pool's mutex guards it.
type place struct {
	worker     *worker
	owner      owner
	hasStarted bool
	turns      int
	booked     int64 // bytes that those turns may take
	lastUsed   time.Time
}

// New returns a pool that starts nothing until it is first used.
func New(cfg Config) *Pool {
	cfg.Bounds = cfg.Bounds.withDefaults()
	p := &Pool{cfg: cfg, queues: map[owner]*queue{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Warm has a spare worker of an image started in the background, so that a tenant's first turn finds
// one ready. It is cheap: call it whenever an isolate starts.
func (p *Pool) Warm(image string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if spare := p.find(owner{image: image}); spare != nil {
		spare.lastUsed = time.Now()
		return
	}
	p.startSpare(image)
}

func (p *Pool) startSpare(image string) {
	if len(p.places) < p.cfg.Bounds.Workers && time.Since(p.failedAt) > spareRetry && !p.isShort() {
		p.start(owner{image: image})
	}
}

func (p *Pool) isShort() bool { return p.cfg.IsShort != nil && p.cfg.IsShort() }

// find returns the oldest of an owner's workers, or nil.
func (p *Pool) find(o owner) *place {
	i := slices.IndexFunc(p.places, func(at *place) bool { return at.owner == o && !at.worker.hasEnded() })
	if i < 0 {
		return nil
	}
	return p.places[i]
}

// start adds a worker, which turns may be given at once.
func (p *Pool) start(o owner) {
	if p.ctx.Err() != nil {
		return
	}
	at := &place{worker: newWorker(p.ctx), owner: o, lastUsed: time.Now()}
	p.places = append(p.places, at)
	p.lives.Go(func() {
		defer p.remove(at)
		if at.worker.start(p.cfg.Machines, o.image) {
			p.noteStart(at)
			p.supervise(at)
		}
	})
}

func (p *Pool) noteStart(at *place) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at.hasStarted = true
	at.lastUsed = time.Now()
}

func (p *Pool) remove(at *place) {
	at.worker.destroy()
	why := at.worker.ending()
	p.counts.noteEnd(why.cause)

	p.mu.Lock()
	defer p.mu.Unlock()
	p.places = slices.DeleteFunc(p.places, func(other *place) bool { return other == at })
	if why.cause == causeNoStart {
		p.failedAt = time.Now()
	}
	if why.cause != causeIdle && p.ctx.Err() == nil {
		p.cfg.Logger.Warn("a worker for isolates has ended", "tenant", at.owner.tenant, "cause", why.cause, "error", why.err)
	}
	p.wake(at.owner)
}

// supervise returns when the worker has ended, and ends it if it is idle or silent.
func (p *Pool) supervise(at *place) {
	w := at.worker
	ticker := time.NewTicker(p.cfg.Bounds.Grace / 3)
	defer ticker.Stop()
	for {
		select {
		case <-w.life.Done():
			return
		case <-ticker.C:
			// Code that cannot be preempted can stall the whole worker. A turn that is alone
			// may do that until its own limit.
			if p.endIfIdle(at) > 1 {
				w.expectAnswer(silentGraces * p.cfg.Bounds.Grace)
			}
		}
	}
}

// endIfIdle returns how many turns the worker has.
func (p *Pool) endIfIdle(at *place) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	limit := p.cfg.Bounds.Idle
	switch {
	case p.isShort():
		limit = p.cfg.Bounds.Grace
	case at.owner.tenant == "":
		limit = p.cfg.Bounds.SpareIdle
	}
	if at.turns == 0 && time.Since(at.lastUsed) > limit {
		at.worker.end(causeIdle, nil)
	}
	return at.turns
}

// Close ends all workers, and with them the turns that are running.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.lives.Wait()
}
