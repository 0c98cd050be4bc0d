package node

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
)

// A catalogue is what the leader has last said of the templates and the schedulers. It is kept
// on the disk, so that a node that restarts can fill its pool without a leader.
type catalogue struct {
	path   string
	creds  *identity.Credentials
	pool   *pool.Pool
	logger *slog.Logger

	changing sync.Mutex // orders changes, in memory and on the disk
	inUse    atomic.Pointer[nodepb.Sync]
}

// current returns nil until there is one.
func (c *catalogue) current() *nodepb.Sync { return c.inUse.Load() }

// recall uses what an earlier agent has stored.
func (c *catalogue) recall() error {
	last := &nodepb.Catalogue{}
	switch err := stored.Read(c.path, last, nodepb.Format); {
	case err == nil:
		c.use(last.Sync)
	case errors.Is(err, stored.ErrLater):
		return err
	case !errors.Is(err, os.ErrNotExist):
		c.logger.Warn("waiting for a scheduler to send the templates", "error", err)
	}
	return nil
}

// update uses and stores a catalogue, unless it is not newer or the agent's ctx has ended.
func (c *catalogue) update(ctx context.Context, next *nodepb.Sync) {
	c.changing.Lock()
	defer c.changing.Unlock()
	if ctx.Err() != nil || !c.use(next) {
		return
	}
	if err := stored.Write(c.path, &nodepb.Catalogue{Format: nodepb.Format, Sync: next}); err != nil {
		c.logger.Error("saving the templates", "error", err)
	}
}

// use reports whether the catalogue was newer than the one in use.
func (c *catalogue) use(next *nodepb.Sync) bool {
	if next.GetCatalogueVersion() <= c.current().GetCatalogueVersion() {
		return false
	}
	c.creds.Lockout.Set(next.LockedOut)
	c.pool.SetTemplates(next.Templates, next.Built)
	c.inUse.Store(next) // last, since reports then claim this version
	return true
}
