package federation

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/directory"
	"skerry.dev/skerry/region/membership/identity"
)

// A federation that was started from an old copy of its log finds that out from a cache that is
// ahead of it. It then adopts a gateway's copy of the directory, so that no revoked key comes back
// and nothing newer is lost. No cache has the ownership records, so it also quarantines itself, as
// after a restore.

const (
	// catchUpWait is how long a gateway is waited for, if only a scheduler's cache is ahead.
	catchUpWait = 10 * time.Second
	behindPoll  = 250 * time.Millisecond
)

// A lag records that a cache was found to be ahead of the log.
type lag struct {
	since   time.Time
	version uint64 // of the cache
}

// noticeBehind reports whether a cache of that version shows the log to be an old copy.
func (v *Voter) noticeBehind(caller identity.ID, version uint64) bool {
	current := v.state.directory()
	if v.state.reservationOf(caller, current) != nil { // its hosts may be a tenant's
		return false
	}
	// A leader that has been replaced, or is still applying, is behind for a harmless reason.
	if v.log.Prove() != nil {
		return false
	}
	current = v.state.directory()
	if version <= current.Version {
		return false
	}
	if v.behind.CompareAndSwap(nil, &lag{time.Now(), version}) {
		v.logger.Error("the federation's log is an old copy, and is quarantined until `skerry restore finish`",
			"version", current.Version, "cache", version, "of", caller.Name)
	}
	return true
}

// quarantineIfBehind starts the quarantine even if no gateway offers a later directory.
func (v *Voter) quarantineIfBehind(ctx context.Context) {
	defer v.behind.Store(nil) // the next leader finds out for itself
	for sleep(ctx, behindPoll) {
		lag := v.behind.Load()
		wait := catchUpWait + directory.TransferTime(v.state.ownTemplates().Usage().Bytes)
		if lag == nil || time.Since(lag.since) <= wait {
			continue
		}
		if err := v.catchUp(nil); err != nil && ctx.Err() == nil {
			v.logger.Warn("quarantining the federation", "error", err)
		}
	}
}

// catchUp does nothing unless the federation is behind. later is a gateway's directory, or nil.
func (v *Voter) catchUp(later *directorypb.Directory) error {
	if !v.Leads() {
		return errNotLeader
	}
	current := v.state.directory()
	lag := v.behind.Load()
	isOutOfDate := later != nil && later.Version <= current.Version
	if lag == nil || isOutOfDate {
		return nil
	}
	if later != nil {
		ring, err := rewoundKeyring(v.state.getKeyring(), later.Keyring)
		if err != nil {
			return err
		}
		later.Keyring = ring
		later.Ownerships = nil
		later.Registry = nil
		later.Journal = nil
	}
	// A cache's version is never above the time of day, unless a clock is wrong or the cache lies.
	version := raftlog.NewIncarnation(time.Now())
	if version <= max(lag.version, later.GetVersion()) {
		v.behind.Store(nil)
		return refuse("the federation is behind a cache, and so is its leader's clock; set that")
	}
	catchUp := &directorypb.CatchUp{Later: later, Version: version}
	_, err := v.commitDirectory(&directorypb.Change{Kind: &directorypb.Change_CatchUp{CatchUp: catchUp}})
	if err == nil {
		v.behind.Store(nil)
	}
	return err
}

func (s *state) catchUp(d *directorypb.Directory, c *directorypb.CatchUp) {
	if c.Version > d.Version {
		d.VersionBase += c.Version - d.Version
		d.Version = c.Version
	}
	d.Quarantined = true
	ring := proto.CloneOf(s.getKeyring().OrOriginal())
	if later := c.Later; later != nil {
		secrets := clone(later.Secrets)
		for key, secret := range secrets {
			// Ours is sealed for a key that we have, whatever has been rotated since.
			if own := d.Secrets[key]; own != nil && isSameSecret(own, secret) {
				secrets[key] = own
			}
		}
		d.Tenants = clone(later.Tenants)
		d.Keys = clone(later.Keys)
		d.KilledKeyIds = later.KilledKeyIds
		d.Secrets = secrets
		d.Webhooks = takeWebhooks(d, later.Webhooks)
		d.Templates = clone(later.Templates)
		d.OwnTemplates = later.OwnTemplates
		d.Regions = clone(later.Regions)
		d.Removals = later.Removals
		d.Drills = later.Drills
		ring = later.Keyring
	}
	s.setKeyring(d, ring)
	s.rewindRegistry(d)
}
