package workers

import (
	"context"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

const (
	// turnsBytes is what the turns in one worker may take together, if each grows to its limit. The rest
	// of its memory is for the contexts that it keeps loaded.
	turnsBytes = isolatepb.WorkerMemoryMB << 20 * 13 / 16
	// growAfter is how long none of a tenant's turns may begin or end, while another waits, before the tenant
	// gets one more worker. So a burst of short turns shares one, and endless loops block nobody.
	growAfter = 250 * time.Millisecond
)

// A queue is the turns of one owner that have no worker yet.
type queue struct {
	head  chan struct{} // is full while one of them looks for room; Go serves the others in order
	freed chan struct{}
	count int
}

// admit waits until one of the owner's workers has room for a turn that may take so many bytes.
// It prefers the worker that has the context loaded. Call release afterwards.
func (p *Pool) admit(ctx context.Context, o owner, preferred *worker, bytes int64) (*place, error) {
	at, q := p.bookOrJoin(o, preferred, bytes)
	if at != nil {
		return at, nil
	}
	defer p.leave(o, q)
	full := fmt.Errorf("%w: those that the team may have were busy for %v", ErrNoWorker, p.cfg.Bounds.Queue)
	ctx, cancel := context.WithTimeoutCause(ctx, p.cfg.Bounds.Queue, full)
	defer cancel()
	select {
	case q.head <- struct{}{}:
		defer func() { <-q.head }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for {
		if at := p.bookOrGrow(o, preferred, bytes); at != nil {
			return at, nil
		}
		select {
		case <-q.freed:
		case <-time.After(growAfter):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-p.ctx.Done():
			return nil, fmt.Errorf("%w: %w", ErrNoWorker, errClosed)
		}
	}
}

// bookOrJoin returns a place, or else the queue that it has joined.
func (p *Pool) bookOrJoin(o owner, preferred *worker, bytes int64) (at *place, q *queue) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if q = p.queues[o]; q == nil {
		if at = p.book(o, preferred, bytes); at != nil {
			return at, nil
		}
		q = &queue{head: make(chan struct{}, 1), freed: make(chan struct{}, 1)}
		p.queues[o] = q
	}
	q.count++
	return nil, q
}

func (p *Pool) leave(o owner, q *queue) {
	p.mu.Lock()
	defer p.mu.Unlock()
	q.count--
	if q.count == 0 {
		delete(p.queues, o)
	}
}

func (p *Pool) bookOrGrow(o owner, preferred *worker, bytes int64) *place {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := p.book(o, preferred, bytes); at != nil {
		return at
	}
	owned, isBlocked := 0, true
	for _, at := range p.places {
		if at.owner == o && !at.worker.hasEnded() {
			owned++
			isBlocked = isBlocked && at.hasStarted && time.Since(at.lastUsed) >= growAfter
		}
	}
	if owned == 0 || (isBlocked && owned < p.cfg.Bounds.TenantWorkers) {
		p.grow(o)
	}
	return p.book(o, preferred, bytes)
}

// book takes room in the preferred worker, or else in the oldest that has any, so that the others go idle.
func (p *Pool) book(o owner, preferred *worker, bytes int64) (chosen *place) {
	for _, at := range p.places {
		hasRoom := at.turns == 0 || (at.turns < isolatepb.MaxTurns && at.booked+bytes <= turnsBytes)
		if at.owner == o && hasRoom && (chosen == nil || at.worker == preferred) && !at.worker.hasEnded() {
			chosen = at
		}
	}
	if chosen != nil {
		chosen.turns++
		chosen.booked += bytes
		chosen.lastUsed = time.Now()
	}
	return chosen
}

// grow gives an owner one more worker, unless the node has all that it may and none is idle.
func (p *Pool) grow(o owner) {
	if spare := p.find(owner{image: o.image}); spare != nil {
		spare.owner = o
		p.startSpare(o.image)
		return
	}
	var idlest *place
	live := 0
	for _, at := range p.places {
		if at.worker.hasEnded() {
			continue
		}
		live++
		if at.turns == 0 && (idlest == nil || at.lastUsed.Before(idlest.lastUsed)) {
			idlest = at
		}
	}
	if live >= p.cfg.Bounds.Workers {
		if idlest == nil {
			return
		}
		idlest.worker.end(causeIdle, nil)
	}
	p.start(o)
}

func (p *Pool) release(at *place, bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	at.turns--
	at.booked -= bytes
	at.lastUsed = time.Now()
	p.wake(at.owner)
}

func (p *Pool) wake(o owner) {
	if q := p.queues[o]; q != nil {
		select {
		case q.freed <- struct{}{}:
		default:
		}
	}
}
