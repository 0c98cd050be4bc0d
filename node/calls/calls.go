// Package calls keeps count of the calls in flight to one sandbox, and brings them
// to rest ahead of a pause.
package calls

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

// Max bounds the calls to one sandbox, in flight or waiting.
const Max = 512

// MaxTunnels bounds the connections to its own ports. They are counted apart, so
// that strangers cannot keep its owner out.
const MaxTunnels = 256

const (
	// grace is how long an ordinary call has to finish.
	grace = time.Second
	// flushTimeout is how long a guest has to end its commands' streams.
	flushTimeout = 10 * time.Second
	// maxRest is more than a guest has yet to send after a flush: what is on the
	// link, and all of a command's log.
	maxRest = 4 << 20
)

// ErrTooMany means that the sandbox has Max calls, or MaxTunnels.
var ErrTooMany = errors.New("too many calls")

// A Kind says what a pause does about a call.
type Kind int

// The kinds.
const (
	// Ordinary is given a moment to finish.
	Ordinary Kind = iota
	// Output, of a command, is received to its last byte, however slow the client.
	Output
	// Endless is not waited for.
	Endless
	// Tunnel is Endless, and counts against MaxTunnels.
	Tunnel
)

// A Gate lets calls through to a sandbox. The zero value is open.
type Gate struct {
	mu       sync.Mutex
	reopened chan struct{} // nil while it is open
	// These count the calls that are in flight or waiting.
	tunnels, others int
	calls           map[*Call]struct{}
	passed          uint64
	lastEnd         time.Time
}

// A Call has passed a Gate. Once it has a response, it is that response's body.
type Call struct {
	gate  *Gate
	kind  Kind
	began time.Time

	// Guarded by Gate.mu.
	body     io.ReadCloser
	draining bool
	received bool // all that the guest will send is in this process

	reading sync.Mutex
	rest    io.Reader // what drain has read; nil until then
}

// counter returns the count that a kind of call adds to, and its limit. The caller holds mu.
func (g *Gate) counter(kind Kind) (count *int, limit int) {
	if kind == Tunnel {
		return &g.tunnels, MaxTunnels
	}
	return &g.others, Max
}

// Enter waits while the gate is closed, until ctx or gone ends. Call Leave afterwards.
func (g *Gate) Enter(ctx, gone context.Context, kind Kind) (*Call, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	count, limit := g.counter(kind)
	if *count >= limit {
		return nil, ErrTooMany
	}
	if g.calls == nil {
		g.calls = map[*Call]struct{}{}
	}
	*count++
	for reopened := g.reopened; reopened != nil; reopened = g.reopened {
		g.mu.Unlock()
		select {
		case <-reopened:
		case <-ctx.Done():
		case <-gone.Done():
		}
		g.mu.Lock()
		if err := errors.Join(ctx.Err(), gone.Err()); err != nil {
			*count--
			return nil, err
		}
	}
	c := &Call{gate: g, kind: kind, began: time.Now()}
	g.passed++
	g.calls[c] = struct{}{}
	return c, nil
}

// Passed counts all calls so far, and reports whether each has ended.
func (g *Gate) Passed() (count uint64, atRest bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.passed, len(g.calls) == 0
}

// Last returns when a call last ended, or zero, and whether one is in flight.
func (g *Gate) Last() (end time.Time, inFlight bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.lastEnd, len(g.calls) > 0
}

// Leave ends the call.
func (c *Call) Leave() {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	delete(c.gate.calls, c)
	c.gate.lastEnd = time.Now()
	count, _ := c.gate.counter(c.kind)
	*count--
}

// Answered takes the body of the guest's response, and returns what to read instead.
func (c *Call) Answered(body io.ReadCloser) io.ReadCloser {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.body = body
	return c
}

func (c *Call) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if c.rest != nil {
		return c.rest.Read(p)
	}
	return c.body.Read(p)
}

// Close implements io.Closer.
func (c *Call) Close() error { return c.body.Close() }

// drain reads the rest of the response into memory.
func (c *Call) drain() {
	c.reading.Lock()
	rest, err := io.ReadAll(io.LimitReader(c.body, maxRest))
	// The body then repeats its end or its error, or goes on if it was too long.
	c.rest = io.MultiReader(bytes.NewReader(rest), c.body)
	if err != nil {
		c.rest = io.MultiReader(bytes.NewReader(rest), brokenReader{err})
	}
	c.reading.Unlock()

	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.received = true
}

type brokenReader struct{ err error }

func (b brokenReader) Read([]byte) (int, error) { return 0, b.err }

// Close makes new calls wait, and returns once those in flight have had their
// chance. flush asks the guest to end the streams of its commands. If waitForYoung is set,
// the commands that have only just begun get a chance to end first.
func (g *Gate) Close(ctx context.Context, flush func(context.Context) error, waitForYoung bool) (reopen func()) {
	reopened := make(chan struct{})
	g.mu.Lock()
	g.reopened = reopened
	g.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	began := time.Now()
	for waitForYoung && ctx.Err() == nil && g.hasYoungOutput() {
		time.Sleep(2 * time.Millisecond)
	}
	for pause := time.Millisecond; ctx.Err() == nil; pause = min(2*pause, 20*time.Millisecond) {
		ordinary, output := g.drain()
		if !output && (!ordinary || time.Since(began) > grace) {
			break
		}
		if output {
			_ = flush(ctx) // repeated anyway, for calls that had not reached the guest
		}
		time.Sleep(pause)
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.reopened = nil
		close(reopened)
	}
}

func (g *Gate) hasYoungOutput() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.calls {
		if c.kind == Output && time.Since(c.began) < grace {
			return true
		}
	}
	return false
}

// AtGuest reports whether any call has more to come from the guest.
func (g *Gate) AtGuest() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.calls {
		if !c.received {
			return true
		}
	}
	return false
}

// drain starts to drain the output that has begun, and reports which kinds of
// call are still at the guest.
func (g *Gate) drain() (ordinary, output bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c := range g.calls {
		if c.kind == Output && c.body != nil && !c.draining {
			c.draining = true
			go c.drain()
		}
		if c.kind == Ordinary {
			ordinary = true
		}
		if c.kind == Output && !c.received {
			output = true
		}
	}
	return ordinary, output
}
