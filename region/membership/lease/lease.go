// Package lease implements the right to act for a limited time. The federation grants a lease to
// a region's leader, which grants one to each durable sandbox on its nodes.
//
// No two hosts compare their clocks. The holder counts from before it asked, and the grantor from
// after it answered. So the only assumption is that clocks run at nearly the same rate.
package lease

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// Term is how long a lease lasts.
	Term = 5 * time.Second
	// RenewEvery is how often the holder asks again. That leaves most of a Term for an election or a slow network.
	RenewEvery = time.Second
	// Wait is how long after a grant its grantor takes it to have lapsed. It allows
	// for clocks whose rates differ by a tenth.
	Wait = Term + Term/10
)

// ErrLapsed is the cause with which work under a lease ends.
var ErrLapsed = errors.New("the sandbox's lease has lapsed")

// A Time is a reading of this host's clock.
type Time time.Duration

// Now, unlike time.Now, goes on counting while the host is suspended.
func Now() Time {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // cannot fail
	return Time(now.Nano())
}

// A Clock gives a process its Times. Now is the real one.
type Clock func() Time

// FromMs is the reverse of Ms.
func FromMs(ms int64) Time { return Time(time.Duration(ms) * time.Millisecond) }

// Ms rounds down.
func (t Time) Ms() int64 { return time.Duration(t).Milliseconds() }

// Add returns a later time.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns how much later t is.
func (t Time) Sub(earlier Time) time.Duration { return time.Duration(t - earlier) }

// A Lease is the holder's side. The zero value has lapsed, and a nil one never does.
// It is safe for concurrent use.
type Lease struct {
	// Clock is Now if nil. It must not change once the lease is in use.
	Clock Clock
	until atomic.Int64

	mu       sync.Mutex
	extended chan struct{} // closed by the next Extend
}

// Extend never shortens the lease, since grants may overtake each other.
func (l *Lease) Extend(until Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.until.Store(max(l.until.Load(), int64(until)))
	if l.extended != nil {
		close(l.extended)
		l.extended = nil
	}
}

// Until returns when the lease ends, or ended.
func (l *Lease) Until() Time { return Time(l.until.Load()) }

// Valid reads the clock, and so is right even in a process that has just been woken.
func (l *Lease) Valid() bool { return l == nil || l.now() < l.Until() }

func (l *Lease) now() Time {
	if l.Clock == nil {
		return Now()
	}
	return l.Clock()
}

// Await returns nil once the lease is valid.
func (l *Lease) Await(ctx context.Context) error {
	for !l.Valid() {
		l.mu.Lock()
		if l.extended == nil {
			l.extended = make(chan struct{})
		}
		extended := l.extended
		l.mu.Unlock()
		if l.Valid() {
			break
		}
		select {
		case <-extended:
		case <-ctx.Done():
			return errors.Join(ErrLapsed, ctx.Err())
		}
	}
	return nil
}

// AwaitLapse returns nil once the lease is not valid.
func (l *Lease) AwaitLapse(ctx context.Context) error {
	for l.Valid() {
		select {
		case <-time.After(l.Until().Sub(l.now())):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
