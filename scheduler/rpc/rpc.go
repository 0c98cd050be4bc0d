// Package rpc serves a scheduler's calls. It checks who may make each, hands it to the part of the
// leader that does the work, and gives errors their reasons. It decides nothing else.
package rpc

import (
	"log/slog"
	"net/http"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/region/consensus/backup"
	"skerry.dev/skerry/region/consensus/federation"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/fault"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/scheduler/expiry"
	"skerry.dev/skerry/scheduler/leader"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

const (
	maxRequestBytes = 1 << 20
	// Compressing a smaller message costs more time than it saves.
	compressMinBytes = 16 << 10
)

// Log is the region's Raft log, as far as a follower can speak of it too.
type Log interface {
	Position() raftlog.Position
}

// Config is what the calls work on.
type Config struct {
	Credentials *identity.Credentials
	Terms       *leader.Terms
	Record      *state.Store
	Log         Log
	Directory   term.Directory
	Fleet       *placement.Fleet
	Bus         nodes.Bus
	// Voter is nil if this scheduler can never be one of the federation's.
	Voter       *federation.Voter
	Fault       *fault.Switch
	ExpiryClock *expiry.Clock
	Logger      *slog.Logger
	Telemetry   telemetry.Outputs
}

// schedulerService implements schedulerpb.SchedulerHandler.
type schedulerService struct {
	sandboxCalls
	routeCalls
	listCalls
	snapshotCalls
	timelineCalls
	volumeCalls
	eventCalls
	durableCalls
	operatorCalls
}

// NewHandler serves all of a scheduler's calls. It knows a caller by the certificate in the
// request's TLS state.
func NewHandler(cfg Config) http.Handler {
	region := cfg.Credentials.Region
	router := router{region: region, fleet: cfg.Fleet}
	operator := operatorCalls{terms: cfg.Terms, voter: cfg.Voter, fault: cfg.Fault, logger: cfg.Logger}
	service := schedulerService{
		sandboxCalls{cfg.Terms, router},
		routeCalls{cfg.Terms, cfg.Record, router},
		listCalls{cfg.Terms},
		snapshotCalls{cfg.Terms},
		timelineCalls{cfg.Terms, router},
		volumeCalls{cfg.Terms},
		eventCalls{cfg.Terms},
		durableCalls{cfg.Terms, router},
		operator,
	}
	gate := &gate{name: cfg.Credentials.Name, terms: cfg.Terms, record: cfg.Record, clock: cfg.ExpiryClock}
	reservations := &reservations{region: region, terms: cfg.Terms, record: cfg.Record, directory: cfg.Directory}
	options := connect.WithHandlerOptions(
		connect.WithReadMaxBytes(maxRequestBytes),
		connect.WithCompressMinBytes(compressMinBytes),
		intercept(observeCalls(telemetry.NewRequests(cfg.Telemetry, cfg.Logger))),
	)

	routes := http.NewServeMux()
	path, handler := schedulerpb.NewSchedulerHandler(service, options,
		intercept(giveReasons, gate.admit, gate.confirmNotFound, reservations.enforce))
	routes.Handle(path, identity.Allow(cfg.Fault.Guard(handler), identity.Gateway, identity.Scheduler))

	path, handler = schedulerpb.NewFitnessHandler(&readiness{cfg}, options)
	routes.Handle(path, identity.Allow(cfg.Fault.Guard(handler), identity.Gateway))

	// No scheduler may read another region's record, or the authority's key.
	backups := &backups{name: cfg.Credentials.Name, terms: cfg.Terms, voter: cfg.Voter}
	path, handler = backuppb.NewBackupHandler(backups,
		connect.WithReadMaxBytes(backup.MaxPartBytes+maxRequestBytes), intercept(giveReasons))
	routes.Handle(path, identity.Allow(cfg.Fault.Guard(handler), identity.Gateway))

	if cfg.Voter != nil {
		path, handler = directorypb.NewFederationHandler(cfg.Voter.Handler(), options,
			connect.WithReadMaxBytes(directory.MaxBytes))
		routes.Handle(path, identity.Allow(handler, identity.Gateway, identity.Scheduler))
	}
	return routes
}

// intercept takes the outermost first.
func intercept(funcs ...connect.UnaryInterceptorFunc) connect.Option {
	var interceptors []connect.Interceptor
	for _, f := range funcs {
		interceptors = append(interceptors, f)
	}
	return connect.WithInterceptors(interceptors...)
}
