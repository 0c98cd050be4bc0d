// Package workerstest runs workers in a test's own process, with no machine around them.
package workerstest

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"

	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/node/worker"
	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
)

// Engines are those of a worker.
type Engines = map[isolatepb.Engine]engine.Engine

// NewPool returns a pool whose workers have these engines, and closes it when the test ends.
func NewPool(t testing.TB, engines Engines, bounds workers.Bounds) (*workers.Pool, *Machines) {
	machines := &Machines{Serve: func(l net.Listener) {
		w := worker.New(engines)
		defer w.Close()
		for link, err := l.Accept(); err == nil; link, err = l.Accept() {
			go w.Serve(link)
		}
	}}
	pool := workers.New(workers.Config{Machines: machines, Bounds: bounds, Logger: slog.New(slog.DiscardHandler)})
	t.Cleanup(pool.Close)
	return pool, machines
}

// Machines implements workers.Machines with listeners on loopback.
type Machines struct {
	// Serve plays the worker program.
	Serve func(net.Listener)

	mu      sync.Mutex
	started []*Machine
}

// Start implements workers.Machines.
func (ms *Machines) Start(ctx context.Context, image string) (workers.Machine, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	m := &Machine{Image: image, listener: l}
	m.life, m.end = context.WithCancel(context.Background())
	go ms.Serve(l)
	ms.mu.Lock()
	defer ms.mu.Unlock()
	ms.started = append(ms.started, m)
	return m, nil
}

// Running returns those that have not been destroyed, oldest first.
func (ms *Machines) Running() []*Machine {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(ms.started), func(m *Machine) bool { return m.life.Err() != nil })
}

// A Machine implements workers.Machine. Destroying it cannot stop an engine that is running.
type Machine struct {
	Image string

	listener net.Listener
	life     context.Context
	end      context.CancelFunc

	mu    sync.Mutex
	conns []net.Conn
}

// Dial implements workers.Machine.
func (m *Machine) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", m.listener.Addr().String())
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns = append(m.conns, conn)
	return conn, nil
}

// Done implements workers.Machine.
func (m *Machine) Done() <-chan struct{} { return m.life.Done() }

// Destroy implements workers.Machine.
func (m *Machine) Destroy() {
	m.listener.Close()
	m.end()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, conn := range m.conns {
		conn.Close()
	}
}
