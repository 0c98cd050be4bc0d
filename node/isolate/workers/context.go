package workers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"skerry.dev/skerry/proto/isolatepb"
)

// Errors of Context.Run. Each reads as the end of a sentence to a user.
var (
	// ErrStuck means that the turn did not stop when it was told to, so its worker was killed.
	ErrStuck = errors.New("its engine did not stop when it was told to")
	// ErrLost means that the worker ended during the turn, and that running it again is unsafe or has not helped.
	ErrLost = errors.New("the worker that ran it has ended")
	// ErrNoWorker means that the turn has not begun, because the node could not find a worker for it.
	ErrNoWorker = errors.New("its node has no worker for it")
)

// A Failure is an error of Context.Run that the worker reports, such as a crash of the engine.
type Failure struct{ *isolatepb.Failure }

func (f Failure) Error() string { return f.GetError().GetName() + ": " + f.GetError().GetValue() }

// A Spec says where a context may run.
type Spec struct {
	Tenant string
	// Image names the root image that has its engine, as in nodepb.Images.
	Image  string
	Engine isolatepb.Engine
}

// A Host is the isolate's side of one turn. Run calls its methods one at a time, on the caller's
// goroutine. An error ends the turn, and Run returns it.
type Host interface {
	// StateBytes is the state_bytes of the last turn's end, or zero for a context that has run nothing.
	StateBytes() int64
	// ReadPages gives send all the saved pages, in rising order and at most isolatepb.MaxPages
	// at a time. It is called only if the worker lacks them. send keeps nothing.
	ReadPages(send func(*isolatepb.Pages) error) error
	// WritePages takes pages that the turn has changed, and may keep them. They are in rising order and
	// within isolatepb.MaxStateBytes. They count only if Run succeeds.
	WritePages(pages *isolatepb.Pages) error
	// Effect may block, which makes the turn wait. Only the effect's size has been checked.
	Effect(effect *isolatepb.Effect) error
	// AwaitFiles comes before each File. It may block as Effect does. Its error fails only that request.
	AwaitFiles(toChange bool) error
	// File answers a request, of which only the size has been checked. Its time counts as the turn's.
	File(request *isolatepb.FileRequest) *isolatepb.FileResponse
}

// A Context is one context of one isolate, as the workers know it. It holds nothing on the node, so it
// need not be closed. Calls must not overlap.
type Context struct {
	pool *Pool
	spec Spec

	worker *worker // that of its last turn, or nil
	state  uint64  // the name by which that one knows its saved state
}

// attempts is how often a turn that has had no effect is tried. It may itself be what ends its workers.
const attempts = 3

// NewContext returns a context that no worker has loaded. It does no work.
func (p *Pool) NewContext(spec Spec) *Context { return &Context{pool: p, spec: spec} }

// Run takes one turn from the host's saved state. If it succeeds, the caller has to save the pages
// that the host was given, or else call Forget. After an error the saved state stands, though the
// turn may have had effects.
//
// When ctx ends, the turn is interrupted, and Run still waits for its end. Run returns ctx's error
// only if the turn has had no effect.
func (c *Context) Run(ctx context.Context, work *isolatepb.Turn, host Host) (*isolatepb.TurnEnd, error) {
	if c.spec.Tenant == "" {
		return nil, fmt.Errorf("%w: it belongs to no tenant", ErrNoWorker)
	}
	for attempt := 1; ; attempt++ {
		t := &turn{host: host, work: work, grace: c.pool.cfg.Bounds.Grace}
		end, err := c.try(ctx, t)
		if !errors.Is(err, ErrLost) || t.hadEffect || attempt == attempts {
			return end, err
		}
		c.pool.counts.retries.Add(1)
	}
}

func (c *Context) try(ctx context.Context, t *turn) (*isolatepb.TurnEnd, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	bytes := isolatepb.MaxStateBytes(t.work.GetLimits().GetMemoryBytes())
	at, err := c.pool.admit(ctx, owner{c.spec.Tenant, c.spec.Image}, c.worker, bytes)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	defer c.pool.release(at, bytes)
	t.worker = at.worker
	select {
	case <-t.worker.started:
	case <-t.worker.life.Done():
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !t.worker.hasStarted() {
		return nil, fmt.Errorf("%w: %w", ErrNoWorker, t.worker.ending().err)
	}

	if t.worker != c.worker {
		c.Forget()
	}
	t.start = &isolatepb.Start{
		Turn:       t.work,
		Engine:     c.spec.Engine,
		FromState:  c.state,
		ToState:    rand.Uint64(),
		StateBytes: t.host.StateBytes(),
		HasPages:   c.worker == nil && t.host.StateBytes() > 0,
	}
	c.pool.counts.turns.Add(1)
	end, err := t.run(ctx)
	if t.sentPages {
		c.pool.counts.loads.Add(1)
	}
	c.worker = t.worker
	c.state = t.start.ToState
	if err != nil {
		c.Forget()
	}
	return end, err
}

// Forget lets the worker unload the context. Call it when the context ends, and when its saved state
// is not what the last turn left. The context can still be run.
func (c *Context) Forget() {
	if c.worker != nil {
		c.worker.forget(c.state)
	}
	c.worker = nil
	c.state = 0
}
