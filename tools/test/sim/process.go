package sim

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync"
	"time"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
)

// A process is a gateway, a scheduler, a node's agent or a store, through all its restarts.
type process struct {
	identity.ID
	bit     set
	site    string // the region that it is in or next to
	address string
	tls     *tls.ConnectionState // as its peers see it
	clock   driftingClock
	// boot starts a life. It must not block.
	boot func(*life)

	mu   sync.Mutex
	life *life // nil while it is down
	// downs counts the faults that keep it down.
	downs int
}

// A life is one run of a process.
type life struct {
	*process
	// ctx ends when the life does. From then on, nothing that it does has any effect.
	ctx context.Context
	end context.CancelFunc
	// stopping ends when it is asked to stop in good order.
	stopping context.Context
	stop     context.CancelFunc
	// stopped is closed once it has done so.
	stopped chan struct{}

	// handler is nil while it does not listen. The process's mu guards it.
	handler http.Handler
}

// A set has a bit for each process.
type set uint64

func setOf(processes ...*process) (s set) {
	for _, p := range processes {
		s |= p.bit
	}
	return s
}

func (s set) has(p *process) bool { return s&p.bit != 0 }

// current returns nil while the process is down.
func (p *process) current() *life {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.life
}

// listening returns the present life and its handler, or nil twice.
func (p *process) listening() (*life, http.Handler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.life == nil || p.life.handler == nil {
		return nil, nil
	}
	return p.life, p.life.handler
}

func (l *life) listen(handler http.Handler) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.handler = handler
}

func (l *life) isOver() bool { return l.ctx.Err() != nil }

// kill ends the process at once. It stays down until revive has been called as often.
func (p *process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.downs++
	if p.life != nil {
		p.life.end()
		p.life = nil
	}
}

// stopInOrder is kill, once the process has finished what it wants to.
func (p *process) stopInOrder() {
	if l := p.current(); l != nil {
		l.stop()
		select {
		case <-l.stopped:
		case <-l.ctx.Done():
		}
	}
	p.kill()
}

func (p *process) revive() {
	p.mu.Lock()
	p.downs--
	if p.downs > 0 {
		p.mu.Unlock()
		return
	}
	l := &life{process: p, stopped: make(chan struct{})}
	l.ctx, l.end = context.WithCancel(context.Background())
	l.stopping, l.stop = context.WithCancel(l.ctx)
	p.life = l
	p.mu.Unlock()
	p.boot(l)
}

// A driftingClock is a host's lease clock. Timers always run at the true rate.
type driftingClock struct {
	mu      sync.Mutex
	reading lease.Time
	readAt  time.Time
	rate    float64
}

func (c *driftingClock) now() lease.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reading.Add(time.Duration(float64(time.Since(c.readAt)) * c.rate))
}

func (c *driftingClock) setRate(rate float64) {
	now := c.now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reading = now
	c.readAt = time.Now()
	c.rate = rate
}

// sleep reports whether ctx has lasted for d.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
