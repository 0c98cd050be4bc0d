package gateway

import (
	"context"
	"net"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/region/transport/keepalive"
	"skerry.dev/skerry/region/transport/relay"
)

// A node that answers no ping may be gone, or only starved. A call to it is cut once its own
// connection has failed, and not on suspicion.

const (
	// A connection that works, and carries nothing while its node answers no ping, is still
	// given up in the end: after unansweredWait if the call has had no answer, which is less
	// than SDKs wait, and otherwise after stalledWait.
	unansweredWait = 45 * time.Second
	stalledWait    = 10 * time.Minute
	examineEvery   = 250 * time.Millisecond
)

// A callWatch looks after one call to a node.
type callWatch struct {
	node *nodeClient
	// leased says that the call is for a durable sandbox, which a stalled node loses within seconds.
	leased   bool
	conn     atomic.Pointer[net.Conn]
	answered atomic.Bool
}

// watch returns the context of one request, which ends if the node is gone, and where its
// connection is noted once it has one.
func (n *nodeClient) watch(parent context.Context) (_ context.Context, conn *atomic.Pointer[net.Conn], stop func()) {
	return (&callWatch{node: n}).start(parent)
}

func (w *callWatch) start(parent context.Context) (_ context.Context, conn *atomic.Pointer[net.Conn], stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	stopWatching := w.run(ctx, cancel)
	trace := &httptrace.ClientTrace{
		GotConn:              func(got httptrace.GotConnInfo) { w.conn.Store(&got.Conn) },
		GotFirstResponseByte: func() { w.answered.Store(true) },
	}
	return httptrace.WithClientTrace(ctx, trace), &w.conn, func() {
		stopWatching()
		cancel(nil)
	}
}

// watchTunnel calls cut if the tunnel's node is gone before ctx ends.
func watchTunnel(ctx context.Context, t *tunnel, cut context.CancelCauseFunc) {
	w := &callWatch{node: t.node}
	w.conn.Store(&t.Conn)
	w.run(ctx, cut)
}

// NetConn returns the connection to the node.
func (u upgraded) NetConn() net.Conn { return u.Conn }

// run watches in the background, until ctx ends.
func (w *callWatch) run(ctx context.Context, cut context.CancelCauseFunc) (stop func()) {
	watched, stopPinging := w.node.pulse.Watch(ctx, nodeWait, nil)
	stopWaiting := context.AfterFunc(watched, func() {
		stopPinging()
		switch {
		case ctx.Err() != nil:
		case w.outlastSilence(ctx):
			w.run(ctx, cut)
		case ctx.Err() == nil:
			// Or the kernel would deliver the call once a partition heals, after later ones.
			if conn := w.conn.Load(); conn != nil {
				relay.Abandon(*conn)
			}
			cut(keepalive.ErrSilent)
		}
	})
	return func() {
		stopWaiting()
		stopPinging()
	}
}

// outlastSilence reports whether the node answers a ping again before the call has to be given up.
func (w *callWatch) outlastSilence(ctx context.Context) bool {
	w.node.suspected.Store(true)
	conn := w.conn.Load()
	if conn == nil {
		return false
	}
	answers, last := w.node.pulse.Answers(), keepalive.Examine(*conn)
	lastProgress := time.Now().Add(-min(last.Quiet, nodeWait))
	for last.Works && time.Since(lastProgress) < w.patience() {
		w.node.pulse.Ping()
		select {
		case <-ctx.Done():
			return false
		case <-time.After(examineEvery):
		}
		if w.node.pulse.Answers() != answers {
			return true
		}
		now := keepalive.Examine(*conn)
		if now.Quiet < last.Quiet || now.Quiet < examineEvery || now.Delivered > last.Delivered {
			lastProgress = time.Now()
		}
		last = now
	}
	return false
}

func (w *callWatch) patience() time.Duration {
	switch {
	case w.leased:
		return nodeWait
	case w.answered.Load():
		return stalledWait
	default:
		return unansweredWait
	}
}
