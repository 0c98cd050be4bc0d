package directory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored"
)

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

// has tells the federation what this copy is.
func (c *Cache) has() *directorypb.WatchRequest {
	return &directorypb.WatchRequest{
		Version: c.Current().Version, TakesDelta: true, SettingsVersion: c.settingsVersion.Load(),
	}
}

// watch waits a moment for a newer directory, and installs it.
func (c *Cache) watch(ctx context.Context) error {
	var reply *directorypb.WatchResponse
	err := c.askLeader(ctx, func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		reply, err = voter.Watch(ctx, c.has())
		return err
	})
	if err != nil {
		return err
	}
	c.heard.Store(new(time.Now()))
	if !reply.Behind {
		return c.take(ctx, reply)
	}
	c.logger.Warn("the federation has gone back in time, and is given this process's copy of the directory")
	catchUp := &directorypb.CatchUp{Later: c.Revision().Whole()}
	return c.Apply(ctx, &directorypb.Change{Kind: &directorypb.Change_CatchUp{CatchUp: catchUp}})
}

// Apply commits a change. On success, Current and Templates include it.
func (c *Cache) Apply(ctx context.Context, change *directorypb.Change) error {
	transfer := TransferTime(uint64(proto.Size(change)))
	ctx, cancel := context.WithTimeout(ctx, applyTimeout+transfer)
	defer cancel()
	var reply *directorypb.WatchResponse
	commit := func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		reply, err = voter.Commit(ctx, &directorypb.CommitRequest{Change: change, Has: c.has()})
		if connect.CodeOf(err) == connect.CodeUnimplemented { // the voter is of release 33eca20
			reply = &directorypb.WatchResponse{}
			reply.Directory, err = voter.Apply(ctx, change)
		}
		return err
	}
	if err := c.askLeaderWithin(ctx, callTimeout+transfer, commit); err != nil {
		return err
	}
	err := c.take(ctx, reply)
	for err == nil && c.Current().Version < reply.Delta.GetVersion() {
		err = c.watch(ctx)
	}
	if errors.Is(err, stored.ErrLater) {
		return nil // Run reports it
	}
	return err
}

// take installs what the federation has answered.
func (c *Cache) take(ctx context.Context, reply *directorypb.WatchResponse) error {
	if reply.Delta == nil {
		return c.install(reply.Directory)
	}
	err := c.installDelta(reply.Delta)
	if errors.Is(err, directorypb.ErrMismatch) {
		return c.fetchWhole(ctx, reply.Delta)
	}
	return err
}

// fetchWhole is for a copy that a delta does not fit, most likely since it is too far behind.
func (c *Cache) fetchWhole(ctx context.Context, delta *directorypb.Delta) error {
	select {
	case c.fetching <- struct{}{}:
		defer func() { <-c.fetching }()
	case <-ctx.Done():
		return ErrUnreachable
	}
	if c.Current().Version >= delta.Version {
		return nil
	}
	var reply *directorypb.WatchResponse
	fetch := func(ctx context.Context, voter directorypb.FederationClient) (err error) {
		reply, err = voter.Watch(ctx, &directorypb.WatchRequest{Version: c.Current().Version})
		return err
	}
	if err := c.askLeaderWithin(ctx, callTimeout+TransferTime(delta.TemplatesBytes), fetch); err != nil {
		return err
	}
	return c.install(reply.Directory)
}

func checkFormat(format uint32) error {
	if err := stored.CheckFormat(format, directorypb.Format); err != nil {
		return fmt.Errorf("this process keeps its old copy, and does not learn of revoked keys: %w", err)
	}
	return nil
}

// install takes a whole directory, which may be nil.
func (c *Cache) install(d *directorypb.Directory) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.GetVersion() <= c.Current().Version {
		return nil
	}
	if err := checkFormat(d.Format); err != nil {
		return err
	}
	c.noteSaving(c.file.rewrite(d))
	c.settingsVersion.Store(0)
	c.use(directorypb.NewRevision(d), true)
	return nil
}

// installDelta does nothing with a delta that another answer has overtaken.
func (c *Cache) installDelta(delta *directorypb.Delta) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := c.Revision()
	if delta.Version <= now.Settings.Version {
		return nil
	}
	if err := checkFormat(delta.Format); err != nil {
		return err
	}
	if delta.SettingsSince != 0 && delta.SettingsSince != c.settingsVersion.Load() {
		return nil
	}
	next, err := now.Apply(delta)
	if err != nil {
		return err
	}
	// What a reserved region may no longer know of must not stay in its file.
	mustForget := delta.SettingsSince == 0 && hasLostAny(now.Settings, next.Settings)
	if mustForget || c.file.append(delta) != nil {
		c.noteSaving(c.file.rewrite(next.Whole()))
	}
	c.settingsVersion.Store(delta.SettingsVersion)
	c.use(next, delta.Settings != nil)
	if c.file.hasLongJournal() { // this is slow, so it comes once the change has taken effect
		c.noteSaving(c.file.rewrite(next.Whole()))
	}
	return nil
}

func hasLostAny(before, after *directorypb.Directory) bool {
	_, removed := directorypb.DiffSettings(before, after)
	return len(removed) > 0
}

// noteSaving only logs an error, since a revoked key has to stop working even if the disk is full.
func (c *Cache) noteSaving(err error) {
	if err != nil {
		c.logger.Error("saving the directory", "error", err)
	}
}
