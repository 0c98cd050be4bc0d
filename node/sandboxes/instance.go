package sandboxes

import (
	"context"
	"net/http"

	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

// An Instance is what a copy runs on: a Machine or an Isolate.
type Instance interface {
	Claim(place *nodepb.Place, term uint64) error
	Disclaim() error
	Detach()
	Destroy()

	Spec() *directorypb.MachineSpec
	Guest() http.RoundTripper
	Egress() instance.Egress
	Freezer
}

// A Freezer is the part of an Instance that stops it, saves it and lets it go on.
type Freezer interface {
	FreezeWhile(ctx context.Context, wait func() error) error
	Unfreeze(context.Context) error
	Stalled() bool
	Activity(context.Context) (uint64, error)
	SnapshotBytes(machine.SnapshotOptions) int64
	Save(ctx context.Context, dir string, opts instance.SaveOptions) (*nodepb.Snapshot, error)
}

// A Machine is an Instance with a kernel and processes. *instance.Instance is the real one, and
// describes each method.
type Machine interface {
	Instance
	Machine() machine.Machine
	Flush(context.Context) error

	// It may end by itself.
	Done() <-chan struct{}
	Ended(context.Context) bool
	Cause() string

	// It stays frozen through a restart of the agent, and may stay in memory after a pause.
	MayBeFrozen() bool
	Park(cut bool)
	Resume(context.Context) error

	// It has the host's memory.
	WatchMemory(context.Context)
	OwnMemory() bool
	MemoryMB() int64
	UsedMB() int64
	PIDs() []int
}

// An Isolate is an Instance that has none of that. *isolate.Instance is the real one.
type Isolate interface {
	Instance
	history.Counter
}

// A Pool has instances that are ready to be a template's copies. Its methods are called with
// the table locked, and must be quick.
type Pool interface {
	// Stock describes the templates that can be started now.
	Stock() map[string]*nodepb.Stock
	// Take returns nil if the template has no warm instance.
	Take(poolKey string) Machine
	// MemoryMB is what the warm instances use, and SetBudget says how much they may.
	MemoryMB() int64
	SetBudget(mb int64)
}

// A Starter does the slow part of a start.
type Starter interface {
	// Start returns a running instance, and whether that is req.Ready as it was. After an error
	// it has destroyed req.Ready. It may add to req.Place.Env.
	Start(ctx context.Context, req StartRequest) (in Instance, reused bool, err error)
}

// A StartRequest describes the copy that needs an instance.
type StartRequest struct {
	Place *nodepb.Place
	// Ready is a warm instance from the pool, the paused sandbox itself, or nil.
	Ready Machine
	// ReplacedLog returns the egress log of the copy that a rollback replaces, if that runs here.
	ReplacedLog func() *networkpb.Log
	// Fail ends the copy. It may be called after Start has returned.
	Fail func(reason string)
}
