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

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/region/stored"
)

const (
	// WatchWait is how long the federation holds a Watch with no news. It is short,
	// so that a revoked key is heard of in seconds even if two voters are silent.
	WatchWait = time.Second

	// callTimeout is how long a voter may be silent before the next is tried.
	callTimeout = WatchWait + time.Second
	// applyTimeout covers an election.
	applyTimeout = 10 * time.Second
	retryPause   = 100 * time.Millisecond
	maxBytes     = 32 << 20
)

// ErrUnreachable means that no leader of the federation answered in time. The
// change may or may not have been made.
var ErrUnreachable = errors.New("the federation has no reachable leader; " +
	"keys, secrets and templates cannot change until a majority of its voters is back")

// A Cache follows the directory. It is safe for concurrent use.
type Cache struct {
	path   string
	logger *slog.Logger
	client *http.Client
	voters []directorypb.FederationClient
	leader atomic.Int64 // index of the voter to ask first

	current atomic.Pointer[directorypb.Directory]
	mu      sync.Mutex    // orders installs
	changed chan struct{} // closed when current is replaced
}

// Open loads the copy at path, if there is one. Run keeps it fresh.
func Open(path string, voters []*directorypb.Member, creds *identity.Credentials, logger *slog.Logger) (*Cache, error) {
	if len(voters) == 0 {
		return nil, errors.New("no federation voters are configured")
	}
	c := &Cache{path: path, logger: logger, changed: make(chan struct{})}
	c.client = &http.Client{Transport: creds.Transport(identity.ID{Role: identity.Scheduler})}
	for _, voter := range voters {
		c.voters = append(c.voters, directorypb.NewFederationClient(c.client, "https://"+voter.Address, connect.WithReadMaxBytes(maxBytes)))
	}
	saved := &directorypb.Directory{}
	if err := stored.Read(path, saved, directorypb.Format); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("%w (it is only a cache, and can be deleted)", err)
	}
	c.current.Store(saved)
	return c, nil
}

// Current returns the newest directory known, which must not be modified. Its
// version is zero if the federation has never been reached.
func (c *Cache) Current() *directorypb.Directory { return c.current.Load() }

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
	defer c.client.CloseIdleConnections()
	for ctx.Err() == nil {
		err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) error {
			reply, err := voter.Watch(ctx, &directorypb.WatchRequest{Version: c.Current().Version})
			if err == nil {
				c.install(reply.Directory)
			}
			return err
		})
		if err != nil && ctx.Err() == nil {
			c.logger.Warn("watching the directory", "error", err)
			pause(ctx, WatchWait)
		}
	}
}

// Apply commits a change. On success, Current includes it.
func (c *Cache) Apply(ctx context.Context, change *directorypb.Change) error {
	ctx, cancel := context.WithTimeout(ctx, applyTimeout)
	defer cancel()
	return c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) error {
		result, err := voter.Apply(ctx, change)
		c.install(result)
		return err
	})
}

// askLeader tries voters in turn until one gives an answer, or ctx ends.
func (c *Cache) askLeader(ctx context.Context, call func(context.Context, directorypb.FederationClient) error) error {
	first := int(c.leader.Load())
	for tries := 0; ctx.Err() == nil; tries++ {
		i := (first + tries) % len(c.voters)
		if tries > 0 && i == first {
			pause(ctx, retryPause)
		}
		callCtx, cancel := context.WithTimeout(ctx, callTimeout)
		err := call(callCtx, c.voters[i])
		cancel()
		if err == nil || connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable {
			c.leader.Store(int64(i))
			return err
		}
	}
	return ErrUnreachable
}

func (c *Cache) install(d *directorypb.Directory) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.GetVersion() <= c.Current().Version {
		return
	}
	// A revoked key has to stop working even if the disk is full.
	if err := stored.Write(c.path, d); err != nil {
		c.logger.Error("saving the directory", "error", err)
	}
	c.current.Store(d)
	close(c.changed)
	c.changed = make(chan struct{})
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
