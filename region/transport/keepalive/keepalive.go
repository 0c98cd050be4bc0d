// Package keepalive tells a slow peer from a silent one. While a call is slow, the
// peer is pinged; the call is waited for as long as the pings are answered.
package keepalive

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// ticks is how many times in one limit a watched call checks on its peer.
	ticks       = 8
	pingTimeout = 3 * time.Second
)

// ErrSilent is the cause with which a watched context ends.
var ErrSilent = errors.New("it has gone silent")

// A Monitor stands for one peer. It is safe for concurrent use.
type Monitor struct {
	ping    func(context.Context) error
	answers atomic.Uint64
	pinging atomic.Bool
}

// New returns a Monitor that asks for a sign of life with ping.
func New(ping func(context.Context) error) *Monitor { return &Monitor{ping: ping} }

// Ping pings the peer in the background, unless a ping is on its way already.
func (m *Monitor) Ping() {
	if !m.pinging.CompareAndSwap(false, true) {
		return
	}
	go func() {
		defer m.pinging.Store(false)
		ctx, cancel := context.WithTimeout(context.Background(), pingTimeout)
		defer cancel()
		if m.ping(ctx) == nil {
			m.answers.Add(1)
		}
	}()
}

// Answers counts the pings that the peer has answered.
func (m *Monitor) Answers() uint64 { return m.answers.Load() }

// Check pings the peer, and waits for its answer.
func (m *Monitor) Check(ctx context.Context) error { return m.ping(ctx) }

// Watch returns a context that ends with ErrSilent once the peer has answered
// no ping for limit. A call that ends within an eighth of that costs no ping.
//
// If check is not nil, it is called as often, and an error from it ends the
// context too. The caller must call stop.
func (m *Monitor) Watch(
	parent context.Context, limit time.Duration, check func() error,
) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	var mu sync.Mutex
	var timer *time.Timer
	// Silence is counted in ticks and not by the clock, so that a stall of this
	// process is not blamed on the peer.
	silent := 0
	answers := m.answers.Load()

	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(limit/ticks, func() {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		if now := m.answers.Load(); now != answers {
			silent = 0
			answers = now
		}
		silent++
		if silent == ticks {
			cancel(ErrSilent)
			return
		}
		m.Ping()
		if check != nil {
			if err := check(); err != nil {
				cancel(err)
			}
		}
		timer.Reset(limit / ticks)
	})
	return ctx, func() {
		cancel(nil)
		timer.Stop()
	}
}
