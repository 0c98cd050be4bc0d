// Package front is the HTTP server that faces the internet. It bounds what slow and idle
// clients can tie up, without cutting streams that are long or quiet, and stops gently.
package front

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	// An upload that a sandbox does not take fills its stream's window. The connection's
	// is much larger, so that the uploads beside it go on.
	streamWindow     = 1 << 20
	connectionWindow = 32 << 20
	maxHeaderBytes   = 64 << 10

	// lastCall is for requests that were on their way when the listener closed. From
	// its Shutdown on, net/http drops those that it has not read yet.
	lastCall = 250 * time.Millisecond
	// unwind is how long handlers get to return, once their connections are closed.
	unwind    = time.Second
	drainPoll = 5 * time.Millisecond
)

// Limits bound clients. A zero stands for the value in DefaultLimits.
type Limits struct {
	// Header is for a TLS handshake, and for a request's headers.
	Header time.Duration
	// Stall is how long a client may keep a request waiting, for the next bytes of its
	// body or for room for those of its answer.
	Stall time.Duration
	// Idle is for a connection with no request.
	Idle time.Duration
	// Connections is lowered to half of the files that the process may open.
	Connections int
	// ClientConnections is for one IPv4 address, or one IPv6 /64.
	ClientConnections int
	// Streams is for one connection of HTTP/2.
	Streams int
}

// DefaultLimits has an Idle that is longer than the SDKs keep a connection.
var DefaultLimits = Limits{
	Header: 10 * time.Second, Stall: 5 * time.Minute, Idle: 10 * time.Minute,
	Connections: 50_000, ClientConnections: 10_000, Streams: 1000,
}

func (l Limits) orDefaults() Limits {
	d := DefaultLimits
	return Limits{
		Header:            cmp.Or(l.Header, d.Header),
		Stall:             cmp.Or(l.Stall, d.Stall),
		Idle:              cmp.Or(l.Idle, d.Idle),
		Connections:       cmp.Or(l.Connections, d.Connections),
		ClientConnections: cmp.Or(l.ClientConnections, d.ClientConnections),
		Streams:           cmp.Or(l.Streams, d.Streams),
	}
}

// Drain says how a server stops.
type Drain struct {
	// Delay is how long it still takes connections, while others learn that it is stopping.
	Delay time.Duration
	// Timeout is how long the requests that are under way after that may take.
	Timeout time.Duration
}

// Config describes a server.
type Config struct {
	Handler http.Handler
	// TLS, if not nil, also brings HTTP/2.
	TLS    *tls.Config
	Limits Limits
	Drain  Drain
	// Proxies speak for many clients, so ClientConnections is not for them.
	Proxies []netip.Prefix
	// Balancers are such proxies, and start each connection with a header of the PROXY protocol.
	Balancers []netip.Prefix
	// IsDialogue, if not nil, says whether a body of no stated length may pause for any time.
	IsDialogue func(*http.Request) bool
	Logger     *slog.Logger
}

// Serve serves until ctx ends, and then drains. It closes the listener.
func Serve(ctx context.Context, listener net.Listener, cfg Config) (err error) {
	cfg.Limits = cfg.Limits.orDefaults()
	stalls := newStalls(cfg.Limits.Stall)
	conns := newListener(listener, cfg, &stalls.clock)
	requests, abort := context.WithCancel(context.WithoutCancel(ctx))
	server := &http.Server{
		Handler:           &guard{Config: cfg, stalls: stalls, stopping: ctx.Done()},
		TLSConfig:         cfg.TLS,
		ReadHeaderTimeout: cfg.Limits.Header,
		WriteTimeout:      stalls.writeTimeout(),
		IdleTimeout:       cfg.Limits.Idle,
		MaxHeaderBytes:    maxHeaderBytes,
		// No pings: a client that blocks answers them only while it waits for a reply. TCP's keep-alive
		// finds the dead.
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams:          cfg.Limits.Streams,
			MaxReceiveBufferPerStream:     streamWindow,
			MaxReceiveBufferPerConnection: connectionWindow,
		},
		BaseContext: func(net.Listener) context.Context { return requests },
		ConnContext: withConn,
		ConnState:   conns.noteState,
		ErrorLog:    errorLog(cfg.Logger),
	}

	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer abort()
	tasks.Go(func() { stalls.run(requests, conns) })
	ended := make(chan error, 1)
	go func() {
		if cfg.TLS != nil {
			ended <- server.ServeTLS(conns, "", "")
		} else {
			ended <- server.Serve(conns)
		}
	}()
	select {
	case err = <-ended:
	case <-ctx.Done():
		cfg.Logger.Info("gateway is draining",
			"delay", cfg.Drain.Delay, "timeout", cfg.Drain.Timeout, "requests", stalls.count())
		time.Sleep(cfg.Drain.Delay)
		conns.Close()
		<-ended //nolint:errcheck // it says that the listener has been closed
	}

	drain, cancel := context.WithTimeout(requests, cfg.Drain.Timeout)
	defer cancel()
	await(drain, lastCall, func() bool { return conns.count() == 0 })
	_ = server.Shutdown(drain) // what is left is closed below
	// Shutdown knows nothing of connections that have been upgraded.
	await(drain, cfg.Drain.Timeout, func() bool { return stalls.count() == 0 })
	if left := stalls.count(); left > 0 {
		cfg.Logger.Warn("cutting the requests that have outlasted the drain", "requests", left)
	}
	conns.closeWhere(func(*conn) bool { return true }) // first, so that no answer that is cut can end cleanly
	abort()
	await(context.Background(), unwind, func() bool { return stalls.count() == 0 })
	return err
}

func await(ctx context.Context, limit time.Duration, done func() bool) {
	for giveUp := time.Now().Add(limit); !done() && ctx.Err() == nil && time.Now().Before(giveUp); {
		time.Sleep(drainPoll)
	}
}
