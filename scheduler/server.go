package scheduler

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
)

// Nodes carries commands to the region's nodes.
type Nodes interface {
	// Send returns the node's reply. After an error, the node may have carried the command out.
	Send(ctx context.Context, node string, command *nodepb.Command) (*nodepb.Reply, error)
}

// Deps are a scheduler's ways to the world. Run gives it the real ones, and a simulation its own.
type Deps struct {
	Nodes Nodes
	// Connect leads to the federation, and to other regions.
	Connect identity.Connector
	// Clock is what leases are counted by.
	Clock lease.Clock
	// Raft completes the configuration of a voter: with a Mux, or with a Storage and a Transport.
	Raft func(Group, *raftlog.Config)
}

// A Server is a scheduler that listens nowhere. Its owner hands it calls and reports.
type Server struct {
	scheduler *scheduler
	routes    *http.ServeMux
	tasks     []func(context.Context)
}

// New opens a scheduler's logs. The caller has to Close it.
func New(cfg Config, deps Deps) (*Server, error) {
	cfg.NodeGrace = cmp.Or(cfg.NodeGrace, DefaultNodeGrace)
	start, err := startOf(cfg)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	s := &scheduler{
		cfg: cfg, nodes: deps.Nodes, connect: deps.Connect, clock: deps.Clock,
		record: state.New(), fleet: placement.NewFleet(time.Now), metrics: newMetrics(cfg.Telemetry),
		failed: make(chan error, 1),
	}
	cache := filepath.Join(cfg.Dir, "directory")
	if s.directory, err = directory.Open(cache, start.seeds, cfg.Credentials, deps.Connect, cfg.Logger); err != nil {
		return nil, err
	}
	if err := s.openLogs(start, deps.Raft); err != nil {
		return nil, err
	}
	server := &Server{scheduler: s, routes: s.routes(), tasks: []func(context.Context){s.directory.Run, s.lead}}
	if s.voter != nil {
		server.tasks = append(server.tasks, func(ctx context.Context) { s.voter.Run(ctx, start.founding) })
	}
	cfg.Telemetry.OnScrape(s.giveMetrics)
	return server, nil
}

// openLogs opens the region's, and the federation's if this scheduler can ever be in that.
func (s *scheduler) openLogs(start start, complete func(Group, *raftlog.Config)) (err error) {
	cfg, creds := s.cfg, s.cfg.Credentials
	voterIn := func(group Group, label string) raftlog.Config {
		return raftlog.Config{
			Dir: group.Dir(cfg.Dir), Name: creds.Name, Address: start.address.String(),
			Protocol: group.Protocol, Track: creds.Track, OpenTLS: creds.OpenTLS(),
			SnapshotEntries: cfg.SnapshotEntries, OnHalt: s.fail,
			Logger: cfg.Logger, Commits: s.metrics.commits.WithLabelValues(label),
		}
	}
	voter := voterIn(RegionGroup, regionGroup)
	voter.Voters = start.region
	voter.Lookup = s.addressOfPeer
	voter.TLS = creds.TLS(identity.ID{Role: identity.Scheduler, Region: creds.Region})
	voter.Timeout = electionTimeout
	voter.Size = s.record.Len
	complete(RegionGroup, &voter)
	if s.log, err = raftlog.Open(voter, s.record); err != nil {
		return err
	}
	if cfg.Place == nil && directorypb.Find(cfg.Federation, creds.Name) == nil {
		return nil
	}
	voter = voterIn(FederationGroup, federationGroup)
	voter.Voters = start.federation
	voter.Lookup = s.addressOfVoter
	voter.TLS = s.federationTLS()
	voter.Timeout = federation.Timeout
	complete(FederationGroup, &voter)
	if s.voter, err = federation.Open(voter); err != nil {
		return errors.Join(err, s.log.Close())
	}
	return nil
}

func (s *scheduler) routes() *http.ServeMux {
	// Compressing messages this small costs more time than it saves.
	options := connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRequestBytes), connect.WithCompressMinBytes(16<<10),
		observeCalls(telemetry.NewRequests(s.cfg.Telemetry, s.cfg.Logger)))
	routes := http.NewServeMux()
	path, handler := schedulerpb.NewSchedulerHandler(s, options, connect.WithInterceptors(
		connect.UnaryInterceptorFunc(s.refuseWhileHeld), connect.UnaryInterceptorFunc(s.intercept),
		connect.UnaryInterceptorFunc(s.screen)))
	routes.Handle(path, identity.Allow(s.fault.Guard(handler), identity.Gateway, identity.Scheduler))
	s.serveBackups(routes)
	path, handler = schedulerpb.NewFitnessHandler(s, options)
	routes.Handle(path, identity.Allow(s.fault.Guard(handler), identity.Gateway))
	if s.voter != nil {
		path, handler := directorypb.NewFederationHandler(s.voter.Handler(), options,
			connect.WithReadMaxBytes(directory.MaxBytes))
		routes.Handle(path, identity.Allow(handler, identity.Gateway, identity.Scheduler))
	}
	return routes
}

// Handler serves the RPCs. It knows a caller by the certificate in the request's TLS state.
func (s *Server) Handler() http.Handler { return s.routes }

// Observe takes in a node's report.
func (s *Server) Observe(report *nodepb.Report) { s.scheduler.fleet.Observe(report) }

// Run does the scheduler's work until that fails, or until a moment after stop ends.
func (s *Server) Run(stop context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	for _, task := range s.tasks {
		running.Go(func() { task(ctx) })
	}
	select {
	case err := <-s.scheduler.failed:
		return err
	case <-stop.Done():
		s.scheduler.handOver()
		return nil
	}
}

// Close closes the logs, once Run has returned.
func (s *Server) Close() error {
	var err error
	if voter := s.scheduler.voter; voter != nil {
		err = voter.Close()
	}
	return errors.Join(err, s.scheduler.log.Close())
}
