package identity

import (
	"context"
	"errors"
	"net"
	"net/http"
	"runtime"
	"sync/atomic"
	"time"
)

// net/http dials for each request that finds no idle connection, and goes on when another comes free. A
// handshake takes more CPU than most calls. So a burst of a thousand calls would spend half of both processes'
// time on connections that it never uses, and might keep them from answering pings.

const (
	// nearWithin is the longest round trip at which handshakes are bound by CPU. To a peer that is
	// further, they do not queue.
	nearWithin = 2 * time.Millisecond
	// stuckAfter is how long a dial waits in a queue that does not move.
	stuckAfter = time.Second
)

var errServed = errors.New("the request has ended without this connection")

// A dialQueue lets a few dials to a peer go at once, and drops those whose requests have ended meanwhile.
type dialQueue struct {
	slots chan struct{}
	ended atomic.Uint64 // counts the dials that have had a slot
	// isNear and hasConnected say that a connect has been quick, and that there has been one.
	isNear, hasConnected atomic.Bool
}

func newDialQueue() *dialQueue {
	return &dialQueue{slots: make(chan struct{}, 2*runtime.GOMAXPROCS(0))}
}

// enter waits for a dial's turn. Call leave after its handshake.
func (q *dialQueue) enter(ctx context.Context) (leave func(), _ error) {
	served, isQueued := ctx.Value(servedKey{}).(chan struct{})
	if !isQueued || q.isFar() {
		return func() {}, nil
	}
	leave = func() {
		q.ended.Add(1)
		<-q.slots
	}
	for {
		before := q.ended.Load()
		select {
		case q.slots <- struct{}{}:
			if q.isFar() {
				leave()
				return func() {}, nil
			}
			return leave, nil
		case <-served:
			return nil, errServed
		case <-time.After(stuckAfter):
		}
		if q.ended.Load() == before {
			return func() {}, nil
		}
	}
}

// isFar goes by the quickest connect, since a busy process makes others seem slow.
func (q *dialQueue) isFar() bool { return q.hasConnected.Load() && !q.isNear.Load() }

// connect makes a TCP connection, and notes how long that has taken.
func (q *dialQueue) connect(ctx context.Context, network, address string) (net.Conn, error) {
	began := time.Now()
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if time.Since(began) < nearWithin {
		q.isNear.Store(true)
	}
	q.hasConnected.Store(true)
	return conn, nil
}

type servedKey struct{}

// A queuingPool has its requests' dials wait in its transport's dialQueue.
type queuingPool struct{ *http.Transport }

// RoundTrip implements http.RoundTripper.
func (p queuingPool) RoundTrip(r *http.Request) (*http.Response, error) {
	served := make(chan struct{})
	defer close(served)
	return p.Transport.RoundTrip(r.WithContext(context.WithValue(r.Context(), servedKey{}, served)))
}
