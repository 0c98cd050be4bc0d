// Package lifecycle has the calls with which users make and change sandboxes: create, fork, pause,
// resume, roll back, rewind, snapshot and kill. To read a create from top to bottom, start with create.go.
//
// Every call may be repeated, also at a later leader, and then finishes what was begun.
package lifecycle

import (
	"context"

	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/volumepb"
	"skerry.dev/skerry/scheduler/copies"
	"skerry.dev/skerry/scheduler/durable"
	"skerry.dev/skerry/scheduler/egress"
	"skerry.dev/skerry/scheduler/leases"
	"skerry.dev/skerry/scheduler/nodes"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/storage"
	"skerry.dev/skerry/scheduler/term"
	"skerry.dev/skerry/scheduler/timelines"
)

// Durability is what these calls need for durable sandboxes. Package durable provides it.
type Durability interface {
	// Protect returns once a new sandbox would survive the loss of its region.
	Protect(ctx context.Context, id string, siblings *durable.Siblings) error
	// Replicate returns once no failover could undo what is on record of a sandbox.
	Replicate(ctx context.Context, id string) error
	// Acknowledge ends a call that has changed a sandbox, and returns that as its user is to see it.
	Acknowledge(ctx context.Context, s *state.Sandbox) (*state.Sandbox, error)
	// MoveToStandby reports whether a sandbox that no node here can wake has gone to its standby.
	MoveToStandby(ctx context.Context, s *state.Sandbox) bool
}

// Tombstones knows whether a sandbox that is off the record may live on elsewhere.
type Tombstones interface {
	CheckEnded(ctx context.Context, id string, unsure failure.Reason) error
}

// Templates finds tenants' own.
type Templates interface {
	// Find returns nil if the directory lacks the build.
	Find(tenant, template, buildID string) *nodepb.Built
}

// Volumes is what sandboxes need of theirs.
type Volumes interface {
	CheckMounts(tenant string, mounts []*volumepb.Mount) error
	Resolve(mounts []*volumepb.Mount, leftovers bool) *volumepb.Mounts
}

// Deps are the parts of a leader that this package builds on.
type Deps struct {
	Term       *term.Term
	Nodes      *nodes.Client
	Lease      *leases.Region
	Store      *storage.Store
	Egress     *egress.Applier
	Placer     *copies.Placer
	Replacer   *copies.Replacer
	Saver      *copies.Saver
	Timelines  *timelines.Service
	Durability Durability
	Tombstones Tombstones
	Templates  Templates
	Volumes    Volumes
	Names      NameRecords
	// NewID makes a sandbox's ID.
	NewID func() string
}

// A Service has the parts of this package. All are safe for concurrent use.
type Service struct {
	Confirmer *Confirmer
	Creator   *Creator
	Forker    *Forker
	Pauser    *Pauser
	Snapshots *Snapshots
	Editor    *Editor
	Killer    *Killer
	Names     *NameSweeper
}

// New returns one term's Service.
func New(d Deps) *Service {
	t := d.Term
	confirmer := newConfirmer(t, d.Nodes)
	creator := &Creator{
		term: t, nodes: d.Nodes, lease: d.Lease, store: d.Store, egress: d.Egress, placer: d.Placer,
		durability: d.Durability, templates: d.Templates, volumes: d.Volumes, confirmer: confirmer,
	}
	pauser := &Pauser{
		term: t, nodes: d.Nodes, lease: d.Lease, store: d.Store, saver: d.Saver, replacer: d.Replacer,
		durability: d.Durability, volumes: d.Volumes, timelines: d.Timelines,
	}
	killer := &Killer{term: t, nodes: d.Nodes, tombstones: d.Tombstones, timelines: d.Timelines}
	return &Service{
		Confirmer: confirmer,
		Creator:   creator,
		Forker: &Forker{
			term: t, nodes: d.Nodes, lease: d.Lease, pins: d.Store.Pins,
			creator: creator, pauser: pauser, confirmer: confirmer, timelines: d.Timelines, newID: d.NewID,
		},
		Pauser:    pauser,
		Snapshots: &Snapshots{term: t, lease: d.Lease, store: d.Store, pauser: pauser},
		Editor: &Editor{
			term: t, lease: d.Lease, egress: d.Egress, durability: d.Durability, maxRetention: d.Saver.MaxRetention,
		},
		Killer: killer,
		Names:  &NameSweeper{term: t, records: d.Names},
	}
}
