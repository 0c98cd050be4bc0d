package sandboxes

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/egress/inject"
	"skerry.dev/skerry/node/reply"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/nodepb"
)

// adoptedWait is how long an adopted sandbox's traffic waits for a scheduler's word.
// It may have been killed or restricted meanwhile. After that its last egress config counts,
// since sandboxes work on without schedulers.
const adoptedWait = 5 * time.Second

// egressState is what a copy's network has been told. That is shut until it has a config.
type egressState struct {
	// configured is closed by the first config, which comes once the record names this copy.
	configured chan struct{}
	once       sync.Once
	// digest is zero until this agent has been given a config for the copy.
	digest atomic.Uint64

	mu     sync.Mutex
	config *networkpb.EgressConfig // the latest that it has had
}

// ApplyEgress answers once the config, or a newer one, is in force.
func (t *Table) ApplyEgress(apply *nodepb.ApplyEgress) *nodepb.Reply {
	c := t.FindOnRecord(IDOf(apply))
	if c == nil {
		return reply.Stale()
	}
	ctx, cancel := context.WithTimeout(t.ctx, nodepb.PlaceWait)
	defer cancel()
	if c.Await(ctx) != nil {
		return reply.Starting() // or it has ended, as a repeat is told
	}
	c.egress.mu.Lock()
	defer c.egress.mu.Unlock()
	if c.ctx.Err() != nil || apply.EgressConfig.OlderThan(c.egress.config) {
		return reply.Done()
	}
	// Stored first, so that no later agent goes back to what this one has left behind.
	if err := c.instance.Egress().StoreConfig(apply); err != nil {
		t.cfg.Logger.Error("storing a sandbox's egress config", "sandbox", apply.SandboxId, "error", err)
	}
	if err := c.openLocked(c.instance, apply.EgressConfig); err != nil {
		return reply.Failed(err)
	}
	c.egress.digest.Store(apply.EgressConfig.GetDigest())
	return reply.Done()
}

// openLocked puts a config in force, unless the copy has ended. The caller holds egress.mu.
func (c *Copy) openLocked(in Instance, config *networkpb.EgressConfig) error {
	if c.ctx.Err() != nil {
		return nil // its instance may be a later copy's by now
	}
	c.egress.config = config
	c.egress.once.Do(func() { close(c.egress.configured) })
	subject := inject.Subject{SandboxID: c.Place.SandboxId, Tenant: c.Place.Tenant, TemplateID: c.Place.TemplateId}
	return in.Egress().Apply(subject, config)
}

// openAsPlaced gives a new copy the config that came with it.
func (c *Copy) openAsPlaced(in Instance) error {
	c.egress.mu.Lock()
	defer c.egress.mu.Unlock()
	c.egress.digest.Store(c.Place.EgressConfig.Digest)
	return c.openLocked(in, c.Place.EgressConfig)
}

// openAsBefore gives an adopted copy its last config, unless a scheduler has sent one since.
func (c *Copy) openAsBefore(in Instance, logger *slog.Logger) {
	c.egress.mu.Lock()
	defer c.egress.mu.Unlock()
	if c.egress.digest.Load() != 0 {
		return
	}
	if err := c.openLocked(in, c.egress.config); err != nil {
		logger.Error("opening a sandbox's network", "sandbox", c.Place.SandboxId, "error", err)
	}
}

// HasNetwork reports whether this agent has put an egress config in force for the copy.
func (c *Copy) HasNetwork() bool {
	c.egress.mu.Lock()
	defer c.egress.mu.Unlock()
	select {
	case <-c.egress.configured:
		return true
	default:
		return false
	}
}

// Network returns the policy of the copy's latest egress config, or nil.
func (c *Copy) Network() *networkpb.Network {
	c.egress.mu.Lock()
	defer c.egress.mu.Unlock()
	return c.egress.config.GetNetwork()
}

// StoreEgressLog writes that of a running copy to the disk, for a later agent.
func (c *Copy) StoreEgressLog(logger *slog.Logger) {
	if err := c.instance.Egress().StoreLog(); err != nil {
		logger.Error("storing a sandbox's egress log", "sandbox", c.Place.SandboxId, "error", err)
	}
}

// EgressLog answers with that of a copy, also after its end. The answer is stale if the copy
// is unknown, or its log has been dropped.
func (t *Table) EgressLog(id ID) *nodepb.Reply {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.copies[id]
	if c != nil && c.instance != nil {
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Log: c.instance.Egress().Log()}
	}
	if log, ok := t.tombstones.logs.Get(id); ok {
		return &nodepb.Reply{Outcome: nodepb.Outcome_OUTCOME_DONE, Log: log}
	}
	tombstone, hasEnded := t.tombstones.byID.Peek(id)
	isUnknown := c == nil && !hasEnded
	if isUnknown || tombstone.hadLog {
		return reply.Stale()
	}
	return reply.Done()
}

// runningLog returns nil unless the copy runs here.
func (t *Table) runningLog(id ID) *networkpb.Log {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.copies[id]; c != nil && c.instance != nil {
		return c.instance.Egress().Log()
	}
	return nil
}
