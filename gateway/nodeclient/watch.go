package nodeclient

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

// A Watch looks after one call to a node.
type Watch struct {
	node *Client
	// durable says that the call is for a durable sandbox, whose lease a stalled node loses within seconds.
	durable  bool
	conn     atomic.Pointer[net.Conn]
	answered atomic.Bool
	stop     func()
}

// Watch returns the context for one request, which ends if the node is gone. The Watch has to
// be stopped.
func (c *Client) Watch(parent context.Context, durable bool) (context.Context, *Watch) {
	w := &Watch{node: c, durable: durable}
	ctx, cancel := context.WithCancelCause(parent)
	stopWatching := w.run(ctx, cancel)
	w.stop = func() {
		stopWatching()
		cancel(nil)
	}
	trace := &httptrace.ClientTrace{
		GotConn:              func(got httptrace.GotConnInfo) { w.conn.Store(&got.Conn) },
		GotFirstResponseByte: func() { w.answered.Store(true) },
	}
	return httptrace.WithClientTrace(ctx, trace), w
}

// WatchTunnel calls cut if the node at the end of a tunnel is gone before ctx ends.
func (c *Client) WatchTunnel(ctx context.Context, tunnel net.Conn, cut context.CancelCauseFunc) {
	w := &Watch{node: c}
	w.conn.Store(&tunnel)
	w.run(ctx, cut)
}

// Conn returns the request's connection. If that is nil, nothing has been sent.
func (w *Watch) Conn() net.Conn {
	if conn := w.conn.Load(); conn != nil {
		return *conn
	}
	return nil
}

// Stop ends the watch, and the request's context.
func (w *Watch) Stop() { w.stop() }

// run watches in the background, until ctx ends.
func (w *Watch) run(ctx context.Context, cut context.CancelCauseFunc) (stop func()) {
	watched, stopPinging := w.node.monitor.Watch(ctx, QuietWait, nil)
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
func (w *Watch) outlastSilence(ctx context.Context) bool {
	w.node.suspected.Store(true)
	conn := w.conn.Load()
	if conn == nil {
		return false
	}
	answers := w.node.monitor.Answers()
	last := keepalive.Examine(*conn)
	lastProgress := time.Now().Add(-min(last.Quiet, QuietWait))
	for last.Works && time.Since(lastProgress) < w.stallLimit() {
		w.node.monitor.Ping()
		select {
		case <-ctx.Done():
			return false
		case <-time.After(examineEvery):
		}
		if w.node.monitor.Answers() != answers {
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

// stallLimit is how long the call's connection may carry nothing while the node is silent.
func (w *Watch) stallLimit() time.Duration {
	switch {
	case w.durable:
		return QuietWait
	case w.answered.Load():
		return stalledWait
	default:
		return unansweredWait
	}
}
