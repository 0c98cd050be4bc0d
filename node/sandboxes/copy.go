package sandboxes

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"skerry.dev/skerry/node/calls"
	"skerry.dev/skerry/node/history"
	"skerry.dev/skerry/node/mounts"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// An ID names one placement of a sandbox. During a rollback a sandbox has two.
type ID struct {
	Sandbox string
	Epoch   uint64
}

// IDOf returns the ID of the copy that a message is about.
func IDOf(m interface {
	GetSandboxId() string
	GetEpoch() uint64
}) ID {
	return ID{Sandbox: m.GetSandboxId(), Epoch: m.GetEpoch()}
}

// A Copy is a placement that this node has accepted.
type Copy struct {
	// Place must not be changed. Its Env is final once the copy runs.
	Place *nodepb.Place
	// Calls counts clients' calls, and delays them during a pause.
	Calls calls.Gate
	// History has the sandbox's log and metrics, and Overhead the CPU time that those leave out.
	History  *history.History
	Overhead history.Overhead
	// Timeline is nil unless the sandbox has one.
	Timeline Timeline
	// Identified says that the guest has answered a request that carried its identity.
	Identified atomic.Bool

	isIsolate bool
	ctx       context.Context
	cancel    context.CancelFunc
	lease     *lease.Lease // nil unless it is durable
	egress    egressState

	// running is closed once instance is set. By then fromPool and mounts are final too.
	running  chan struct{}
	fromPool bool
	mounts   *mounts.Sandbox // nil unless the place has volumes

	// Guarded by Table.mu.
	instance  Instance
	term      uint64 // of the last leader to place it
	reserveMB int64
	countedMB int64 // the larger of reserveMB and its real use
	used      bool  // a client has called it
	// hasReplaced says that it is a rollback's, and that the copies before it have been ended.
	hasReplaced bool
}

// ID names the copy.
func (c *Copy) ID() ID { return IDOf(c.Place) }

// Context ends when the copy leaves the table, or the agent stops.
func (c *Copy) Context() context.Context { return c.ctx }

// Await returns nil once the copy runs, and an error if it or ctx has ended.
func (c *Copy) Await(ctx context.Context) error {
	select {
	case <-c.running:
	case <-c.ctx.Done():
	case <-ctx.Done():
	}
	return errors.Join(c.ctx.Err(), ctx.Err())
}

// HasStarted reports whether the copy has its instance.
func (c *Copy) HasStarted() bool {
	select {
	case <-c.running:
		return true
	default:
		return false
	}
}

// Instance may be called only once the copy has started.
func (c *Copy) Instance() Instance { return c.instance }

// Machine is Instance, and reports false for an isolate.
func (c *Copy) Machine() (Machine, bool) {
	m, ok := c.instance.(Machine)
	return m, ok
}

// FreezeMounts keeps a copy that runs from using its volumes, until thaw is called.
func (c *Copy) FreezeMounts(ctx context.Context) (thaw func()) { return c.mounts.Freeze(ctx) }

// measure starts the metrics of a copy that has its instance.
func (c *Copy) measure(histories *history.Registry) {
	spec := c.instance.Spec()
	size := history.Size{CPUs: spec.Cpus, Memory: int64(spec.MemoryMb) << 20, Disk: int64(spec.DiskMb) << 20}
	calls := func() uint64 {
		count, _ := c.Calls.Passed()
		return count
	}
	switch in := c.instance.(type) {
	case Machine:
		c.History.Measure(c.ctx, history.Subject{
			Machine: in, OwnMemory: in.OwnMemory(), Overhead: &c.Overhead, Size: size, Calls: calls,
		})
	case Isolate:
		histories.Count(c.ctx, c.History, in, size, calls)
	}
}

// log adds to the sandbox's own log what has become of it on a node.
func (c *Copy) log(node, level, message string) {
	c.History.Log(level, message, "logger", "sandbox", "node", node)
}

// Unfreeze lets the copy's instance go on after a snapshot that has left it frozen.
func (c *Copy) Unfreeze(logger *slog.Logger) { c.unfreeze(c.instance, logger) }

func (c *Copy) unfreeze(in Instance, logger *slog.Logger) {
	if err := in.Unfreeze(c.ctx); err != nil && c.ctx.Err() == nil {
		logger.Error("letting a sandbox go on after a snapshot", "sandbox", c.Place.SandboxId, "error", err)
	}
}

func (c *Copy) newMounts(homes *mounts.Homes) *mounts.Sandbox {
	return &mounts.Sandbox{ID: c.Place.SandboxId, Mounts: c.Place.Volumes.GetMounts(), Homes: homes}
}

// mount gives a copy its volumes, before it runs. Those that fail are tried again.
func (c *Copy) mount(in Instance, homes *mounts.Homes) error {
	if c.Place.Volumes == nil {
		return nil
	}
	m, ok := in.(Machine)
	if !ok {
		return errors.New(api.NotInIsolate("volumes"))
	}
	c.mounts = c.newMounts(homes)
	c.mounts.Daemon = in.Guest()
	c.mounts.Dial = m.Machine().Dial
	c.mounts.Named = c.egress.configured
	return c.mounts.Attach(c.ctx)
}
