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
	MaxBytes = 128 << 20
	// minBytesPerSecond is how slowly a whole directory may travel, counted before it is compressed.
	minBytesPerSecond = 1 << 20
)

// TransferTime is how long that many bytes of the directory may take between two regions.
func TransferTime(bytes uint64) time.Duration {
	return time.Duration(min(bytes, MaxBytes)) * time.Second / minBytesPerSecond
}

// ErrUnreachable means that no leader of the federation answered in time. The
// change may or may not have been made.
var ErrUnreachable = errors.New("the federation has no reachable leader; " +
	"keys, secrets and templates cannot change until a majority of its voters is back")

// A Cache follows the directory. It is safe for concurrent use.
type Cache struct {
	logger *slog.Logger
	creds  *identity.Credentials
	pool   identity.Pool
	client *http.Client // uses pool
	seeds  []*directorypb.Member
	roster atomic.Pointer[roster]
	leader atomic.Pointer[voter] // the one to ask first

	heard   atomic.Pointer[time.Time] // when the leader last answered, or else when this was opened
	current atomic.Pointer[held]
	// settingsVersion is that of the last delta. It is zero after a start, so that all settings are
	// sent once: an earlier release may have passed over fields that it did not know.
	settingsVersion atomic.Uint64
	fetching        chan struct{} // full while the whole directory is being fetched

	mu   sync.Mutex // orders installs
	file file
}

// held is a revision, with the channels that are closed once it is out of date.
type held struct {
	directorypb.Revision
	changed, settingsChanged chan struct{}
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
	c := &Cache{file: file{path: path}, logger: logger, creds: creds, seeds: seeds, fetching: make(chan struct{}, 1)}
	c.pool = connect(identity.ID{Role: identity.Scheduler})
	c.client = &http.Client{Transport: telemetry.Transport{Next: relay.Abandoning{Next: c.pool}}}
	c.heard.Store(new(time.Now()))
	saved, err := c.file.load()
	if errors.Is(err, os.ErrNotExist) {
		saved = directorypb.NewRevision(&directorypb.Directory{})
	} else if err != nil {
		return nil, fmt.Errorf("%w (it is only a cache, and can be deleted)", err)
	}
	c.current.Store(&held{changed: make(chan struct{}), settingsChanged: make(chan struct{})})
	c.use(saved, true)
	return c, nil
}

// Revision returns the newest directory known, which must not be modified.
func (c *Cache) Revision() directorypb.Revision { return c.current.Load().Revision }

// Current returns the newest directory known, without tenants' own templates. It must not be
// modified. Its version is zero if the federation has never been reached.
func (c *Cache) Current() *directorypb.Directory { return c.Revision().Settings }

// Templates returns tenants' own templates. They are no older than what Current has returned before.
func (c *Cache) Templates() *directorypb.TemplateSet { return c.Revision().Templates }

// Measure gives the cache's metrics.
func (c *Cache) Measure(s telemetry.Scrape) {
	age := time.Since(*c.heard.Load())
	s.Gauge("skerry_directory_age_seconds", "Time since the federation's leader last answered.", age.Seconds())
}

// Changed returns a channel that is closed by the next change.
func (c *Cache) Changed() <-chan struct{} { return c.current.Load().changed }

// SettingsChanged is Changed, for those who have no use for tenants' own templates.
func (c *Cache) SettingsChanged() <-chan struct{} { return c.current.Load().settingsChanged }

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

// use makes a revision the current one. The caller holds mu.
func (c *Cache) use(next directorypb.Revision, hasNewSettings bool) {
	old := c.current.Load()
	now := &held{Revision: next, changed: make(chan struct{}), settingsChanged: old.settingsChanged}
	if hasNewSettings {
		d := next.Settings
		c.creds.Lockout.Set(d.LockedOut())
		if err := c.creds.Keys.UseKeyring(d.Keyring); err != nil {
			c.logger.Error("taking the deployment's new keys", "error", err)
		}
		c.roster.Store(c.newRoster(d))
		now.settingsChanged = make(chan struct{})
		defer close(old.settingsChanged)
	}
	c.current.Store(now)
	close(old.changed)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
