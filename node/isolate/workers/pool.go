// Package workers runs isolates' turns in worker machines.
//
// A worker is only a cache of the states that the node keeps, so it can be killed at any time.
// It serves one tenant for its whole life, and nothing that it sends is trusted.
package workers

import (
	"context"
	"log/slog"
	"net"
)

// Machines starts machines in which the worker program is listening.
type Machines interface {
	Start(ctx context.Context, image string) (Machine, error)
}

// A Machine is where one worker runs.
type Machine interface {
	// Dial connects to the worker program.
	Dial(ctx context.Context) (net.Conn, error)
	// Done is closed once the machine has ended.
	Done() <-chan struct{}
	Destroy()
}

// Config says where a Pool's workers come from.
type Config struct {
	Machines Machines
	Logger   *slog.Logger
}

// A Pool is a node's workers. It is safe for concurrent use.
type Pool struct {
	cfg Config
}

// New returns a pool that starts nothing until it is first used.
func New(cfg Config) *Pool { return &Pool{cfg: cfg} }

// Warm has a worker of an image started in the background, so that a tenant's first turn finds one
// ready. It is cheap: call it whenever an isolate starts.
func (p *Pool) Warm(_ string) {}

// Close ends all workers.
func (p *Pool) Close() {}
