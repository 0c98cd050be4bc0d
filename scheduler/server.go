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

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/expiry"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/rpc"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/status"
	"skerry.dev/skerry/scheduler/term"
)

// electionTimeout is short because a region's voters are close together.
const electionTimeout = 400 * time.Millisecond

// Deps are a scheduler's ways to the world. Run gives it the real ones, and a simulation its own.
type Deps struct {
	Nodes nodes.Bus
	// Connect leads to the federation, and to other regions.
	Connect identity.Connector
	// Clock is what leases are counted by.
	Clock lease.Clock
	// Raft completes the configuration of a voter: with a Mux, or with a Storage and a Transport.
	Raft func(Group, *raftlog.Config)
}

// A Server is a scheduler that listens nowhere. Its owner hands it calls and reports.
type Server struct {
	cfg        Config
	record     *state.Store
	fleet      *placement.Fleet
	directory  *directory.Cache
	roster     roster
	log        *raftlog.Log
	voter      *federation.Voter // nil if it can never be one
	membership *membership
	terms      *leader.Terms
	handler    http.Handler

	tasks  []func(context.Context)
	failed chan error // takes the first reason to stop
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
	s := &Server{cfg: cfg, record: state.New(), fleet: placement.NewFleet(time.Now), failed: make(chan error, 1)}
	drill := &fault.Switch{}
	deps.Connect = drill.Cut(deps.Connect)
	cache := filepath.Join(cfg.Dir, "directory")
	if s.directory, err = directory.Open(cache, start.seeds, cfg.Credentials, deps.Connect, cfg.Logger); err != nil {
		return nil, err
	}
	s.roster = roster{region: cfg.Region, federation: cfg.Federation, directory: s.directory}
	if err := s.openLogs(start, deps.Raft); err != nil {
		return nil, err
	}
	s.membership = &membership{cfg: cfg, roster: s.roster, directory: s.directory, log: s.log, voter: s.voter}
	s.prepareToLead(deps, drill)

	s.tasks = []func(context.Context){s.directory.Run, func(ctx context.Context) { s.log.Lead(ctx, s.terms.Lead) }}
	if s.voter != nil {
		s.tasks = append(s.tasks, func(ctx context.Context) { s.voter.Run(ctx, start.founding) })
	}
	cfg.Telemetry.OnScrape(s.measure)
	return s, nil
}

// openLogs opens the region's, and the federation's if this scheduler can ever be in that.
func (s *Server) openLogs(start start, complete func(Group, *raftlog.Config)) (err error) {
	cfg, creds := s.cfg, s.cfg.Credentials
	commits := cfg.Telemetry.Timers("skerry_raft_commit_seconds",
		"Time that this scheduler, as the leader, took to commit and apply an entry.", "group")
	voterIn := func(group Group) raftlog.Config {
		return raftlog.Config{
			Dir:             group.Dir(cfg.Dir),
			Name:            creds.Name,
			Address:         start.address.String(),
			Protocol:        group.Protocol,
			Track:           creds.Lockout.Track,
			OpenTLS:         creds.OpenTLS(),
			SnapshotEntries: cfg.SnapshotEntries,
			OnHalt:          s.fail,
			Logger:          cfg.Logger,
			Commits:         commits.WithLabelValues(group.name),
		}
	}
	voter := voterIn(RegionGroup)
	voter.Voters = start.region
	voter.Lookup = s.roster.addressOfPeer
	voter.TLS = creds.TLS(identity.ID{Role: identity.Scheduler, Region: creds.Region})
	voter.Timeout = electionTimeout
	voter.Size = func() int { return s.record.Counts().Sandboxes }
	complete(RegionGroup, &voter)
	if s.log, err = raftlog.Open(voter, s.record); err != nil {
		return err
	}
	if cfg.Place == nil && directorypb.Find(cfg.Federation, creds.Name) == nil {
		return nil
	}
	voter = voterIn(FederationGroup)
	voter.Voters = start.federation
	voter.Lookup = s.roster.addressOfVoter
	voter.TLS = s.roster.onlyVoters(creds.TLS(identity.ID{Role: identity.Scheduler}))
	voter.Timeout = federation.Timeout
	complete(FederationGroup, &voter)
	if s.voter, err = federation.Open(voter); err != nil {
		return errors.Join(err, s.log.Close())
	}
	return nil
}

// prepareToLead makes what leads the region in each term, and the handler of its calls.
func (s *Server) prepareToLead(deps Deps, drill *fault.Switch) {
	cfg := s.cfg
	expiryClock := &expiry.Clock{}
	s.terms = leader.NewTerms(leader.Config{
		Term: term.Config{
			Region: cfg.Region.Name, Record: s.record, Log: s.log, Directory: s.directory, Logger: cfg.Logger,
		},
		Position:          geo.Point{Lat: cfg.Region.Latitude, Lon: cfg.Region.Longitude},
		Credentials:       cfg.Credentials,
		Fleet:             s.fleet,
		Bus:               deps.Nodes,
		Federation:        s.directory,
		Membership:        s.membership,
		Connect:           deps.Connect,
		LeaseClock:        deps.Clock,
		ExpiryClock:       expiryClock,
		Counters:          status.NewCounters(cfg.Telemetry),
		NodeGrace:         cfg.NodeGrace,
		PausedRetention:   cfg.PausedRetention,
		TimelineRetention: cfg.TimelineRetention,
	})
	s.handler = rpc.NewHandler(rpc.Config{
		Credentials: cfg.Credentials,
		Terms:       s.terms,
		Record:      s.record,
		Log:         s.log,
		Directory:   s.directory,
		Fleet:       s.fleet,
		Bus:         deps.Nodes,
		Voter:       s.voter,
		Fault:       drill,
		ExpiryClock: expiryClock,
		Logger:      cfg.Logger,
		Telemetry:   cfg.Telemetry,
	})
}

func (s *Server) measure(scrape telemetry.Scrape) {
	s.log.Measure(scrape, RegionGroup.name)
	s.voter.Measure(scrape, FederationGroup.name)
	s.directory.Measure(scrape)
	if l, err := s.terms.Current(); err == nil {
		l.Reporter.Measure(scrape)
	}
}

// Handler serves the RPCs. It knows a caller by the certificate in the request's TLS state.
func (s *Server) Handler() http.Handler { return s.handler }

// Observe takes in a node's report.
func (s *Server) Observe(report *nodepb.Report) { s.fleet.Observe(report) }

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
	case err := <-s.failed:
		return err
	case <-stop.Done():
		s.handOver()
		return nil
	}
}

// fail ends Run with an error, unless another has.
func (s *Server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

// handOver spares the groups that this scheduler leads an election. Calls under way are not
// waited for, since gateways repeat them at the next leader.
func (s *Server) handOver() {
	var groups sync.WaitGroup
	groups.Go(s.log.HandOver)
	if s.voter != nil {
		groups.Go(s.voter.HandOver)
	}
	groups.Wait()
}

// Close closes the logs, once Run has returned.
func (s *Server) Close() error {
	var err error
	if s.voter != nil {
		err = s.voter.Close()
	}
	return errors.Join(err, s.log.Close())
}
