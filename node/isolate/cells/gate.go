package cells

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// pauseGrace is how long a pause waits for a turn before it interrupts it. So a pause does not cut a
// timer's callback in half merely because that was running.
const pauseGrace = time.Second

// A gate says when an isolate's turns may run and have effects.
type gate struct {
	// writers has one unit for each turn that has changed a file and is not saved. A snapshot takes all.
	writers *semaphore.Weighted

	mu             sync.Mutex
	frozen, paused bool
	expectedPauses int
	running        []*turn
	changed        chan struct{} // closed at the next change; nil unless somebody waits
}

func newGate() *gate { return &gate{writers: semaphore.NewWeighted(math.MaxInt32)} }

// await returns once ready, which it calls with mu held, reports true.
func (g *gate) await(ctx context.Context, ready func() bool) error {
	for ctx.Err() == nil {
		g.mu.Lock()
		if ready() {
			g.mu.Unlock()
			return nil
		}
		if g.changed == nil {
			g.changed = make(chan struct{})
		}
		changed := g.changed
		g.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (g *gate) change(apply func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	apply()
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

// awaitThawedFor comes before each effect of a turn. It fails if that is interrupted and the gate stays
// frozen, since a turn that went on waiting would have its worker killed.
func (g *gate) awaitThawedFor(t *turn) error {
	err := g.awaitThawed(t.ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.frozen {
		return nil
	}
	return err
}

func (g *gate) awaitThawed(ctx context.Context) error {
	return g.await(ctx, func() bool { return !g.frozen })
}

// awaitOpen comes before each call.
func (g *gate) awaitOpen(ctx context.Context) error { return g.await(ctx, g.isOpen) }

func (g *gate) isOpen() bool { return !g.frozen && !g.paused }

// enter waits until a turn may start. Unless it fails, the caller must call leave.
func (g *gate) enter(ctx context.Context, t *turn) error {
	return g.await(ctx, func() bool {
		if g.isOpen() {
			g.running = append(g.running, t)
		}
		return g.isOpen()
	})
}

func (g *gate) leave(t *turn) {
	g.change(func() { g.running = slices.DeleteFunc(g.running, func(other *turn) bool { return other == t }) })
}

func (g *gate) setFrozen(frozen bool) { g.change(func() { g.frozen = frozen }) }

func (g *gate) resume() { g.change(func() { g.paused = false }) }

func (g *gate) pause(ctx context.Context) error {
	g.change(func() { g.paused = true })
	isIdle := func() bool { return len(g.running) == 0 }
	grace, cancel := context.WithTimeout(ctx, pauseGrace)
	defer cancel()
	if g.await(grace, isIdle) == nil {
		return nil
	}
	if ctx.Err() == nil {
		g.change(func() {
			for _, t := range g.running {
				t.interrupt(errPaused)
			}
		})
	}
	if err := g.await(ctx, isIdle); err != nil {
		g.resume()
		return fmt.Errorf("a cell did not stop: %w", err)
	}
	return nil
}

func (g *gate) expectPause() (done func()) {
	g.change(func() { g.expectedPauses++ })
	return func() { g.change(func() { g.expectedPauses-- }) }
}

// stopWritersForPause interrupts the turns that have changed a file once a pause is expected, unless ctx ends
// first. They get as long as the pause itself would give: one grace for the call, and one for the turn.
func (g *gate) stopWritersForPause(ctx context.Context) {
	for g.await(ctx, func() bool { return g.expectedPauses > 0 }) == nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * pauseGrace):
		}
		g.change(func() {
			for _, t := range g.running {
				if t.changedFile && g.expectedPauses > 0 {
					t.interrupt(errPaused)
				}
			}
		})
	}
}

func (g *gate) awaitWriters(ctx context.Context) error {
	if g.writers.TryAcquire(math.MaxInt32) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go g.stopWritersForPause(ctx)
	return g.writers.Acquire(ctx, math.MaxInt32)
}

func (g *gate) hold(ctx context.Context, save func() error) error {
	if err := g.awaitWriters(ctx); err != nil {
		return fmt.Errorf("a cell has changed files and is still computing; try again once it ends or waits: %w", err)
	}
	defer g.writers.Release(math.MaxInt32)
	return save()
}
