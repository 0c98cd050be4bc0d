// Package scheduler keeps one region's record of sandboxes. Its leader places
// them on nodes, expires them, and repairs the record after a crash.
package scheduler

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/gossip"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/join"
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
	bus       *bus.Server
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

func run(ctx context.Context, cfg Config, stop func(error)) error {
	cfg.NodeGrace = cmp.Or(cfg.NodeGrace, DefaultNodeGrace)
	if err := cfg.Check(); err != nil {
		return err
	}
	creds := cfg.Credentials
	start, err := startOf(cfg)
	if err != nil {
		return err
	}
	address := start.address
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return err
	}
	port, err := net.Listen("tcp", address.String())
	if err != nil {
		return err
	}
	defer port.Close()
	mux := portmux.New(port)

	s := &scheduler{cfg: cfg, record: state.New(), fleet: placement.NewFleet(time.Now), metrics: newMetrics(cfg.Telemetry), failed: make(chan error, 1)}
	if s.directory, err = directory.Open(filepath.Join(cfg.Dir, "directory"), start.seeds, creds, cfg.Logger); err != nil {
		return err
	}
	s.log, err = raftlog.Open(raftlog.Config{
		Dir: RegionGroup.Dir(cfg.Dir), Name: creds.Name, Address: address.String(), Voters: start.region, Lookup: s.addressOfPeer,
		Mux: mux, Protocol: RegionGroup.Protocol, TLS: creds.TLS(identity.ID{Role: identity.Scheduler, Region: creds.Region}), Track: creds.Track,
		OpenTLS: creds.OpenTLS(), Superseded: stop,
		Timeout: electionTimeout, SnapshotEntries: cfg.SnapshotEntries, Size: s.record.Len,
		OnHalt: s.fail, Logger: cfg.Logger, Commits: s.metrics.commits.WithLabelValues(regionGroup),
	}, s.record)
	if err != nil {
		return err
	}
	defer s.log.Close()
	if s.bus, err = bus.Listen(address.Bus(), creds, cfg.Logger); err != nil {
		return err
	}
	defer s.bus.Close()
	member, err := gossip.Listen(gossip.Config{
		Credentials: creds, Address: address.Gossip(), Seeds: s.gossipSeeds(), OnReport: s.fleet.Observe, Logger: cfg.Logger,
	})
	if err != nil {
		return err
	}
	defer member.Close()

	// Compressing messages this small costs more time than it saves.
	options := connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompressMinBytes(16<<10),
		observeCalls(telemetry.NewRequests(cfg.Telemetry, cfg.Logger)))
	routes := http.NewServeMux()
	path, handler := schedulerpb.NewSchedulerHandler(s, options, connect.WithInterceptors(
		connect.UnaryInterceptorFunc(s.refuseWhileHeld), connect.UnaryInterceptorFunc(s.intercept), connect.UnaryInterceptorFunc(s.screen)))
	routes.Handle(path, identity.Allow(s.fault.Guard(handler), identity.Gateway, identity.Scheduler))
	s.serveBackups(routes)
	path, handler = schedulerpb.NewFitnessHandler(s, options)
	routes.Handle(path, identity.Allow(s.fault.Guard(handler), identity.Gateway))
	tasks := []func(context.Context){mux.Serve, member.Run, s.directory.Run, s.lead, func(ctx context.Context) { s.belong(ctx, member) }}

	if cfg.Place != nil || directorypb.Find(cfg.Federation, creds.Name) != nil {
		s.voter, err = federation.Open(raftlog.Config{
			Dir: FederationGroup.Dir(cfg.Dir), Name: creds.Name, Address: address.String(), Voters: start.federation, Lookup: s.addressOfVoter,
			Mux: mux, Protocol: FederationGroup.Protocol, TLS: s.federationTLS(), Track: creds.Track,
			OpenTLS: creds.OpenTLS(), Superseded: stop,
			Timeout: federation.Timeout, SnapshotEntries: cfg.SnapshotEntries, OnHalt: s.fail, Logger: cfg.Logger, Commits: s.metrics.commits.WithLabelValues(federationGroup),
		})
		if err != nil {
			return err
		}
		defer s.voter.Close()
		path, handler := directorypb.NewFederationHandler(s.voter.Handler(), options, connect.WithReadMaxBytes(directory.MaxBytes))
		routes.Handle(path, identity.Allow(handler, identity.Gateway, identity.Scheduler))
		tasks = append(tasks, func(ctx context.Context) { s.voter.Run(ctx, start.founding) })
	}
	tasks = append(tasks, s.keysTask(mux))
	if cfg.Place != nil {
		tasks = append(tasks, join.OpenDoor(mux, address.String(), creds, s.voter, s.directory.Current).Run)
	}

	cfg.Telemetry.OnScrape(s.giveMetrics)
	server := creds.Server(routes)
	calls := mux.Listen(portmux.HTTP, creds.TLS(identity.ID{Role: identity.Gateway}, identity.ID{Role: identity.Scheduler}))
	cfg.Logger.Info("scheduler is listening", "address", address.String())
	return s.serve(ctx, server, calls, tasks)
}
