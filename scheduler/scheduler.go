// Package scheduler keeps one region's record of sandboxes. Its leader places
// them on nodes, expires them, and repairs the record after a crash.
package scheduler

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/region/transport/bus"
	"skerry.dev/skerry/region/transport/portmux"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

const (
	// DefaultNodeGrace is how long a silent node that has no sandboxes stays listed.
	DefaultNodeGrace = 2 * time.Minute

	// electionTimeout is short because a region's voters are close together.
	electionTimeout = 400 * time.Millisecond
	maxRequestBytes = 1 << 20
)

// Config describes one scheduler.
type Config struct {
	// Credentials give the scheduler its name and region.
	Credentials *identity.Credentials
	Dir         string
	// Region has its name and position. Without a Place, it also lists this scheduler, with
	// the address that it listens on, and its peers.
	Region *directorypb.Region
	// Federation lists the federation's voters, if there is no Place. This scheduler may be one.
	Federation []*directorypb.Member
	// Place is set for a scheduler that init or join has made. It finds the others by itself.
	Place *joinpb.Place
	// NodeGrace is DefaultNodeGrace if zero.
	NodeGrace time.Duration
	// PausedRetention, if not zero, is the longest that a sandbox stays paused.
	PausedRetention time.Duration
	// SnapshotEntries is how many log entries lie between snapshots, at the least. Zero means 8192.
	SnapshotEntries uint64
	Logger          *slog.Logger
	Telemetry       telemetry.Outputs
}

// A scheduler is what all of a region's schedulers have, leading or not.
type scheduler struct {
	cfg       Config
	record    *state.Store
	log       *raftlog.Log
	fleet     *placement.Fleet
	nodes     Nodes
	connect   identity.Connector
	clock     lease.Clock
	directory *directory.Cache
	voter     *federation.Voter // nil if it can never be one
	fault     fault.Switch
	metrics   metrics
	failed    chan error // takes the first reason to stop

	leader atomic.Pointer[leader] // nil unless this scheduler leads
	// gatewayCalledUnixMs is when any last did. They ask for the status twice a second.
	gatewayCalledUnixMs atomic.Int64
}

// Run serves until ctx ends. Stopping a scheduler ends no sandbox.
func Run(ctx context.Context, cfg Config) error {
	return acrossEras(ctx, func(ctx context.Context, stop func(error)) error { return run(ctx, cfg, stop) })
}

// run gives a Server what a real process has: a port, NATS, gossip, and the keys and join services.
func run(ctx context.Context, cfg Config, superseded func(error)) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	creds := cfg.Credentials
	start, err := startOf(cfg)
	if err != nil {
		return err
	}
	address := start.address
	port, err := net.Listen("tcp", address.String())
	if err != nil {
		return err
	}
	defer port.Close()
	mux := portmux.New(port)
	nodes, err := bus.Listen(address.Bus(), creds, cfg.Logger)
	if err != nil {
		return err
	}
	defer nodes.Close()

	server, err := New(cfg, Deps{
		Nodes: nodes, Connect: creds.Connect, Clock: lease.Now,
		Raft: func(_ Group, voter *raftlog.Config) {
			voter.Mux = mux
			voter.Superseded = superseded
		},
	})
	if err != nil {
		return err
	}
	defer server.Close()
	s := server.scheduler
	member, err := gossip.Listen(gossip.Config{
		Credentials: creds, Address: address.Gossip(), Seeds: s.gossipSeeds(), OnReport: server.Observe,
		Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	defer member.Close()

	calls := mux.Listen(portmux.HTTP, creds.TLS(identity.ID{Role: identity.Gateway}, identity.ID{Role: identity.Scheduler}))
	server.tasks = append(server.tasks, mux.Serve, member.Run, s.keysTask(mux),
		func(ctx context.Context) { s.belong(ctx, member) },
		func(ctx context.Context) {
			httpServer := creds.Server(server.Handler())
			defer httpServer.Close()
			defer context.AfterFunc(ctx, func() { httpServer.Close() })()
			s.fail(httpServer.Serve(calls))
		})
	if cfg.Place != nil {
		server.tasks = append(server.tasks, join.OpenDoor(mux, address.String(), creds, s.voter, s.directory.Current).Run)
	}
	cfg.Logger.Info("scheduler is listening", "address", address.String())
	return server.Run(ctx)
}
