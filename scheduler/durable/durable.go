// Package durable keeps durable sandboxes alive when a node or a whole region fails, and moves
// sandboxes between nodes and regions.
//
// The federation has an ownership record for each such sandbox, which names its owner and one
// standby region. The owner takes checkpoints, and replicates those and every change of the
// sandbox to the standby. If the owner's lease lapses, the standby takes the record by
// compare-and-swap, and restores the sandbox from its replica.
//
// To read a failover from top to bottom, start with failover.go. The other files, in the order
// of a sandbox's life:
//
//	protect.go     what a create, and every later call, waits for
//	ownership.go   changing the ownership record
//	checkpoint.go  saving a running sandbox
//	replicate.go   the owner's side of keeping a standby
//	send.go        the calls that it makes for that
//	standby.go     the standby's side of it
//	reconcile.go   the loop that does what is due for each sandbox
//	next.go        the pure function that decides what that is
//	move.go        a planned move
//	transit.go     the last step of a move and of a failover: running the sandbox again
//	force.go       a failover on an operator's word, without the federation
//	locate.go      telling a gateway where a sandbox is
//	tombstones.go  what is left of a sandbox that has ended or moved on
//	status.go      what a leader remembers of its work on each sandbox
package durable

import (
	"context"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/peers"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
)

// Federation keeps the ownership records.
type Federation interface {
	// ChangeOwnership returns the record as it is afterwards. After an error, the change may yet be made.
	ChangeOwnership(ctx context.Context, change *directorypb.OwnershipChange) (*directorypb.Ownership, error)
	// Ownerships returns the records that exist, by their sandboxes' IDs. They are up to date.
	Ownerships(ctx context.Context, ids []string) (map[string]*directorypb.Ownership, error)
}

// Outages is told for how long a sandbox's user could not extend its timeout.
type Outages interface {
	NoteOutage(id string, since time.Time)
}

// Deps are the parts of a leader that this package builds on.
type Deps struct {
	Term       *term.Term
	Nodes      *nodes.Client
	Peers      *peers.Peers
	Lease      *leases.Region
	Granter    *leases.Granter
	Store      *storage.Store
	Placer     *copies.Placer
	Replacer   *copies.Replacer
	Saver      *copies.Saver
	Recoverer  *copies.Recoverer
	Federation Federation
	Outages    Outages
}

// A Service has the parts of this package that others call. All are safe for concurrent use.
type Service struct {
	Statuses   *Statuses
	Ownership  *Ownership
	Protector  *Protector
	Standby    *Standby
	Failover   *Failover
	Forced     *Forced
	Mover      *Mover
	Locator    *Locator
	Reconciler *Reconciler
}

// New returns one term's Service.
func New(d Deps) *Service {
	t := d.Term
	statuses := &Statuses{region: t.Region, peers: d.Peers}
	ownership := &Ownership{
		term: t, nodes: d.Nodes, peers: d.Peers, lease: d.Lease, pins: d.Store.Pins, federation: d.Federation,
	}
	checkpointer := &checkpointer{term: t, lease: d.Lease, store: d.Store, saver: d.Saver, statuses: statuses}
	replicator := &replicator{
		term: t, peers: d.Peers, lease: d.Lease, store: d.Store, ownership: ownership, statuses: statuses,
	}
	transit := &transit{
		term: t, nodes: d.Nodes, peers: d.Peers, lease: d.Lease, store: d.Store,
		placer: d.Placer, replacer: d.Replacer, ownership: ownership, statuses: statuses,
	}
	protector := &Protector{
		term: t, lease: d.Lease, granter: d.Granter, saver: d.Saver, labels: d.Store.Labels,
		ownership: ownership, checkpointer: checkpointer, replicator: replicator, transit: transit, statuses: statuses,
	}
	failover := &Failover{
		term: t, nodes: d.Nodes, peers: d.Peers, lease: d.Lease, pins: d.Store.Pins, outages: d.Outages,
		placer: d.Placer, recoverer: d.Recoverer, ownership: ownership, transit: transit,
	}
	reconciler := &Reconciler{
		term: t, peers: d.Peers, lease: d.Lease, granter: d.Granter, wake: term.NewSignal(),
		ownership: ownership, checkpointer: checkpointer, replicator: replicator, transit: transit, statuses: statuses,
	}
	t.Observe(reconciler.observe)
	return &Service{
		Statuses:  statuses,
		Ownership: ownership,
		Protector: protector,
		Standby:   &Standby{term: t, nodes: d.Nodes, peers: d.Peers, store: d.Store, placer: d.Placer},
		Failover:  failover,
		Forced:    &Forced{term: t, peers: d.Peers, lease: d.Lease, ownership: ownership, failover: failover},
		Mover: &Mover{
			term: t, peers: d.Peers, lease: d.Lease, store: d.Store,
			placer: d.Placer, saver: d.Saver, ownership: ownership, transit: transit, protector: protector,
		},
		Locator:    &Locator{term: t, lease: d.Lease, statuses: statuses},
		Reconciler: reconciler,
	}
}
