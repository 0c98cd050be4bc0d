// Package directory is a process's copy of what the federation holds. The copy
// is kept on disk, so the process works on, and restarts, while the federation
// cannot be reached.
package directory

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/joinpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/telemetry"
	"skerry.dev/skerry/region/transport/relay"
)

const (
	// WatchWait is how long the federation delays its answer to a Watch with no news. It is short,
	// so that a revoked key is heard of in seconds even if two voters are silent.
	WatchWait = time.Second

	// callTimeout is how long a voter may be silent before the next is tried.
	callTimeout = WatchWait + time.Second
	// applyTimeout covers an election.
	applyTimeout = 10 * time.Second
	retryPause   = 100 * time.Millisecond

	// MaxBytes bounds a directory on its way, in either direction.
	MaxBytes = 32 << 20
)

// ErrUnreachable means that no leader of the federation answered in time. The
// change may or may not have been made.
var ErrUnreachable = errors.New("the federation has no reachable leader; " +
	"keys, secrets and templates cannot change until a majority of its voters is back")

// A Cache follows the directory. It is safe for concurrent use.
type Cache struct {
	path   string
	logger *slog.Logger
	creds  *identity.Credentials
	pool   identity.Pool
	client *http.Client // uses pool
	seeds  []*directorypb.Member
	roster atomic.Pointer[roster]
	leader atomic.Pointer[voter] // the one to ask first

	heard   atomic.Pointer[time.Time] // when the leader last answered, or else when this was opened
	current atomic.Pointer[directorypb.Directory]
	mu      sync.Mutex    // orders installs
	changed chan struct{} // closed when current is replaced
}

// Open loads the copy at path, if there is one. Run keeps it fresh. The seeds are asked
// until a directory names the voters. The credentials follow its list of removed members,
// and its keyring.
func Open(
	path string, seeds []*directorypb.Member, creds *identity.Credentials, connect identity.Connector,
	logger *slog.Logger,
) (*Cache, error) {
	if len(seeds) == 0 {
		return nil, errors.New("no federation voters are configured")
	}
	c := &Cache{path: path, logger: logger, creds: creds, seeds: seeds, changed: make(chan struct{})}
	c.pool = connect(identity.ID{Role: identity.Scheduler})
	c.client = &http.Client{Transport: telemetry.Transport{Next: relay.Abandoning{Next: c.pool}}}
	c.heard.Store(new(time.Now()))
	saved := &directorypb.Directory{}
	if err := stored.Read(path, saved, directorypb.Format); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w (it is only a cache, and can be deleted)", err)
	}
	c.use(saved)
	return c, nil
}

// Current returns the newest directory known, which must not be modified. Its
// version is zero if the federation has never been reached.
func (c *Cache) Current() *directorypb.Directory { return c.current.Load() }

// Measure gives the cache's metrics.
func (c *Cache) Measure(s telemetry.Scrape) {
	age := time.Since(*c.heard.Load())
	s.Gauge("skerry_directory_age_seconds", "Time since the federation's leader last answered.", age.Seconds())
}

// Changed returns a channel that is closed by the next change.
func (c *Cache) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

// Await returns nil once Current has at least that version.
func (c *Cache) Await(ctx context.Context, version uint64) error {
	for {
		changed := c.Changed()
		if c.Current().Version >= version {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Run follows the federation until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	defer c.pool.CloseIdleConnections()
	for ctx.Err() == nil {
		if err := c.watch(ctx); err != nil && ctx.Err() == nil {
			c.logger.Warn("watching the directory", "error", err)
			pause(ctx, WatchWait)
		}
	}
}

// watch waits a moment for a newer directory, and installs it.
func (c *Cache) watch(ctx context.Context) error {
	var reply *directorypb.WatchResponse
	err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		reply, err = voter.Watch(ctx, &directorypb.WatchRequest{Version: c.Current().Version})
		return err
	})
	if err != nil {
		return err
	}
	c.heard.Store(new(time.Now()))
	if err := c.install(reply.Directory); err != nil {
		return err
	}
	if !reply.Behind {
		return nil
	}
	c.logger.Warn("the federation has gone back in time, and is given this process's copy of the directory")
	catchUp := &directorypb.CatchUp{Later: c.Current()}
	return c.Apply(ctx, &directorypb.Change{Kind: &directorypb.Change_CatchUp{CatchUp: catchUp}})
}

// Apply commits a change. On success, Current includes it.
func (c *Cache) Apply(ctx context.Context, change *directorypb.Change) error {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	return c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) error {
		result, err := voter.Apply(ctx, change)
		_ = c.install(result) // Run reports it
		return err
	})
}

// Registry returns the members and the invitations, for a gateway. Its format is zero
// if credentials are issued by hand.
func (c *Cache) Registry(ctx context.Context) (registry *joinpb.Registry, _ error) {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		registry, err = voter.GetRegistry(ctx, &directorypb.GetRegistryRequest{})
		return err
	})
	return registry, err
}

func (c *Cache) install(d *directorypb.Directory) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.GetVersion() <= c.Current().Version {
		return nil
	}
	if err := stored.CheckFormat(d.Format, directorypb.Format); err != nil {
		return fmt.Errorf("this process keeps its old copy, and does not learn of revoked keys: %w", err)
	}
	// A revoked key has to stop working even if the disk is full.
	if err := stored.Write(c.path, d); err != nil {
		c.logger.Error("saving the directory", "error", err)
	}
	c.use(d)
	close(c.changed)
	c.changed = make(chan struct{})
	return nil
}

func (c *Cache) use(d *directorypb.Directory) {
	c.creds.Lockout.Set(d.LockedOut())
	if err := c.creds.Keys.UseKeyring(d.Keyring); err != nil {
		c.logger.Error("taking the deployment's new keys", "error", err)
	}
	c.roster.Store(c.newRoster(d))
	c.current.Store(d)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
