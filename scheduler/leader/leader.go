// Package leader puts a scheduler's packages together for each term that it leads, and runs their
// background work. It has no logic of its own, so New and tasks are a map of the rest.
package leader

import (
	"context"
	"time"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/lease"
	"skerry.dev/skerry/scheduler/builds"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/drain"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/egress"
	"skerry.dev/skerry/scheduler/expiry"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/lifecycle"
	"skerry.dev/skerry/scheduler/listing"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/nodesync"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/placement"
	"skerry.dev/skerry/scheduler/quarantine"
	"skerry.dev/skerry/scheduler/status"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/timelines"
	"skerry.dev/skerry/scheduler/volumes"
	"skerry.dev/skerry/scheduler/webhooks"
)

// Federation is all that a leader asks of it, besides the directory.
type Federation interface {
	leases.Federation
	durable.Federation
	lifecycle.NameRecords
}

// Membership keeps the region's schedulers, as the directory and Raft list them, in step.
type Membership interface {
	// Register also runs in a quarantine. Both return when the term ends.
	Register(t *term.Term)
	ReconcileVoters(t *term.Term)
}

// Config is what a scheduler has in every term.
type Config struct {
	Term        term.Config
	Position    geo.Point
	Credentials *identity.Credentials
	Fleet       *placement.Fleet
	Bus         nodes.Bus
	Federation  Federation
	Membership  Membership
	// Connect leads to other regions.
	Connect identity.Connector
	// LeaseClock is what leases are counted by, and ExpiryClock what deadlines are.
	LeaseClock  lease.Clock
	ExpiryClock *expiry.Clock
	Counters    *status.Counters
	// NodeGrace is how long a node may be silent before its volumes move, or it is forgotten.
	NodeGrace time.Duration
	// PausedRetention, if not zero, is the longest that a sandbox stays paused.
	PausedRetention time.Duration
	// TimelineRetention is how long a timeline outlives its sandbox. Zero means the default.
	TimelineRetention time.Duration
}

// A Leader is a scheduler during one term. These are the parts that answer calls.
type Leader struct {
	Term       *term.Term
	Nodes      *nodes.Client
	Lease      *leases.Region
	Store      *storage.Store
	Volumes    *volumes.Manager
	Durable    *durable.Service
	Timelines  *timelines.Service
	Lifecycle  *lifecycle.Service
	Syncer     *nodesync.Syncer
	Drainer    *drain.Drainer
	Vacater    *drain.Vacater
	Lister     *listing.Lister
	Logs       *listing.Logs
	Webhooks   *webhooks.Service
	Reporter   *status.Reporter
	Quarantine *quarantine.Service

	membership Membership
	peers      *peers.Peers
	granter    *leases.Granter
	builds     *builds.Runner
	saver      *copies.Saver
	expirer    *expiry.Expirer
	admitter   *nodesync.Admitter
	watcher    *nodesync.Watcher
	handover   *drain.ImageHandover
	suspender  *nodesync.Suspender
}

// newLeader makes each part out of those above it.
func newLeader(t *term.Term, cfg Config, awaitNextTerm func(context.Context) (*term.Term, error)) *Leader {
	l := &Leader{Term: t, membership: cfg.Membership}
	newID := func() string { return cfg.Credentials.Keys.NewID(t.Region) }
	t.Observe(cfg.Counters.Observe)

	// The world outside: nodes, other regions, the federation's lease and the store.
	l.Nodes = nodes.NewClient(t, cfg.Fleet, cfg.Bus, cfg.Credentials)
	l.peers = peers.New(t, cfg.Position, cfg.Connect)
	l.Lease = leases.NewRegion(t, cfg.Federation, l.peers, cfg.LeaseClock)
	l.granter = leases.NewGranter(t, l.Lease, l.Nodes)
	l.Store = storage.New(t, l.Nodes, l.peers)

	// What sandboxes are made of.
	network := egress.NewApplier(t, l.Nodes, &cfg.Credentials.Keys)
	l.builds = builds.NewRunner(t, l.Nodes, network, l.Store.Images)
	l.Volumes = volumes.NewManager(volumes.Config{
		Term: t, Nodes: l.Nodes, Garbage: l.Store.Pins, NodeGrace: cfg.NodeGrace, NewID: newID,
	})

	// Copies on nodes.
	placer := copies.NewPlacer(t, l.Nodes, l.Store.Parts)
	recoverer := &copies.Recoverer{Term: t, Nodes: l.Nodes, Store: l.Store, MaxRetention: cfg.PausedRetention}
	l.saver = &copies.Saver{
		Term: t, Nodes: l.Nodes, Store: l.Store, Recoverer: recoverer, MaxRetention: cfg.PausedRetention,
	}
	replacer := &copies.Replacer{
		Term: t, Nodes: l.Nodes, Placer: placer, Saver: l.saver, Pins: l.Store.Pins,
		Mounts: l.Volumes, Network: network, Leases: l.granter,
	}

	// Sandboxes.
	l.expirer = expiry.New(t, l.Nodes, l.saver, l.Lease, cfg.ExpiryClock)
	l.Durable = durable.New(durable.Deps{
		Term: t, Nodes: l.Nodes, Peers: l.peers, Lease: l.Lease, Granter: l.granter, Store: l.Store,
		Placer: placer, Replacer: replacer, Saver: l.saver, Recoverer: recoverer,
		Federation: cfg.Federation, Outages: l.expirer,
	})
	l.Timelines = &timelines.Service{
		Term: t, Nodes: l.Nodes, Lease: l.Lease, Store: l.Store, Retention: cfg.TimelineRetention,
	}
	l.Lifecycle = lifecycle.New(lifecycle.Deps{
		Term: t, Nodes: l.Nodes, Lease: l.Lease, Store: l.Store, Egress: network,
		Placer: placer, Replacer: replacer, Saver: l.saver, Timelines: l.Timelines,
		Durability: l.Durable.Protector, Tombstones: l.Durable.Ownership,
		Templates: l.builds, Volumes: l.Volumes, Names: cfg.Federation, NewID: newID,
	})
	l.Lister = &listing.Lister{
		Term: t, Nodes: l.Nodes, Lease: l.Lease, Confirmations: l.Lifecycle.Confirmer, Presenter: l.Durable.Statuses,
	}
	l.Logs = listing.NewLogs(t, l.Nodes, l.Lease, network)
	l.Webhooks = webhooks.New(webhooks.Deps{
		Term: t, Nodes: l.Nodes, Lease: l.Lease, Keys: &cfg.Credentials.Keys, Count: cfg.Counters.CountAttempt,
	})

	// Keeping nodes in step with the record.
	l.Syncer = &nodesync.Syncer{Term: t, Nodes: l.Nodes, Recoverer: recoverer, Templates: l.builds, Network: network}
	l.admitter = &nodesync.Admitter{Term: t, Nodes: l.Nodes, Volumes: l.Volumes}
	l.suspender = &nodesync.Suspender{Term: t, Nodes: l.Nodes, Lease: l.Lease, Saver: l.saver, Syncer: l.Syncer}
	l.watcher = &nodesync.Watcher{
		Term: t, Nodes: l.Nodes, Syncer: l.Syncer, Admitter: l.admitter, Recoverer: recoverer,
		Garbage: l.Store.Pins, Grace: cfg.NodeGrace,
	}

	// For operators.
	l.Drainer = &drain.Drainer{
		Term: t, Nodes: l.Nodes, Peers: l.peers, Lease: l.Lease, Mover: l.Durable.Mover, Statuses: l.Durable.Statuses,
	}
	l.handover = &drain.ImageHandover{Term: t, Peers: l.peers, Store: l.Store}
	l.Vacater = &drain.Vacater{Term: t, Images: l.handover}
	l.Reporter = &status.Reporter{
		Term: t, Nodes: l.Nodes, Peers: l.peers, Lease: l.Lease, Parts: l.Store.PartKeeper, Volumes: l.Volumes,
		Statuses: l.Durable.Statuses, Drainer: l.Drainer, Vacater: l.Vacater, Images: l.handover,
	}
	l.Quarantine = &quarantine.Service{
		Term: t, Nodes: l.Nodes, Store: l.Store, Scheduler: cfg.Credentials.Name, AwaitNextTerm: awaitNextTerm,
	}
	return l
}

// prepare brings the record up to date, before the leader serves.
func (l *Leader) prepare() error {
	if err := l.expirer.MakeUpForElection(); err != nil {
		return err
	}
	if err := l.Lifecycle.Snapshots.Migrate(); err != nil {
		return err
	}
	return l.expirer.MarkServing() // the record's history now shows where this term began
}

// tasks returns the leader's background work. Each runs until the term ends.
func (l *Leader) tasks() []func() {
	register := func() { l.membership.Register(l.Term) }
	if l.Term.Record.OperatorState().Quarantined {
		l.Term.Logger.Warn("the region's record has gone back in time, and it serves nothing until `skerry restore finish`")
		// It keeps its lease, so that standbys leave its sandboxes alone, but grants nodes none.
		return []func(){register, l.Lease.Run, l.admitter.Run}
	}
	return []func(){
		register,
		func() { l.membership.ReconcileVoters(l.Term) },
		l.peers.Run,
		l.Lease.Run,
		func() { l.granter.Run(l.Durable.Failover.NodeLost) },

		l.Store.Collector.Run,
		l.Store.Images.Run,
		l.Store.Labels.Run,
		l.Store.PartKeeper.AskNodes,
		l.Store.PartKeeper.WatchStore,
		l.builds.Run,
		l.Volumes.KeepHomes,
		l.Volumes.EraseDeleted,

		l.saver.FinishPauses,
		l.expirer.Run,
		l.Durable.Reconciler.Run,
		l.Durable.Failover.WatchReplicas,
		l.Durable.Ownership.WatchTombstones,
		l.Durable.Forced.Run,
		l.Timelines.Run,
		l.Lifecycle.Confirmer.Commit,
		l.Lifecycle.Confirmer.RemoveAbandoned,
		l.Lifecycle.Killer.WatchRevoked,
		l.Lifecycle.Names.Run,

		l.Webhooks.Subscriber.Run,
		l.Webhooks.Subscriber.Expire,
		l.Webhooks.Run,
		l.Webhooks.Receipts.Commit,

		l.watcher.Run,
		l.suspender.Run,
		l.Drainer.Run,
		l.handover.Run,
		l.Vacater.Run,
	}
}
