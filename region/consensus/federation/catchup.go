package federation

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/region/membership/identity"
)

// A federation that was started from an old copy of its log finds out from a cache that is
// ahead of it. It then takes over a gateway's copy of the directory, so that no revoked key comes
// back and nothing newer is lost. Titles are in no cache, so it holds itself, as after a restore.

const (
	// catchUpWait is how long a gateway is waited for, if only a scheduler's cache is ahead.
	catchUpWait = 10 * time.Second
	behindPoll  = 250 * time.Millisecond
)

// A lag is what a leader has noticed.
type lag struct {
	since   time.Time
	version uint64 // of the cache
}

// noticeBehind reports whether a cache of that version shows the log to be an old copy.
func (v *Voter) noticeBehind(caller identity.ID, version uint64) bool {
	current, _ := v.state.get()
	if v.state.reservationOf(caller, current) != nil { // its hosts may be a tenant's
		return false
	}
	// A leader that has been replaced, or is still applying, is behind for a harmless reason.
	if v.log.Prove() != nil {
		return false
	}
	current, _ = v.state.get()
	if version <= current.Version {
		return false
	}
	if v.behind.CompareAndSwap(nil, &lag{time.Now(), version}) {
		v.logger.Error("the federation's log is an old copy, and is held until `skerry restore finish`",
			"version", current.Version, "cache", version, "of", caller.Name)
	}
	return true
}

// holdIfBehind sees to it that the hold comes even if no gateway has a later directory.
func (v *Voter) holdIfBehind(ctx context.Context) {
	defer v.behind.Store(nil) // the next leader finds out for itself
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(behindPoll):
		}
		if lag := v.behind.Load(); lag != nil && time.Since(lag.since) > catchUpWait {
			if _, err := v.catchUp(nil); err != nil && ctx.Err() == nil {
				v.logger.Warn("holding the federation", "error", err)
			}
		}
	}
}

// catchUp does nothing unless the federation is behind. later is a gateway's directory, or nil.
func (v *Voter) catchUp(later *directorypb.Directory) (*directorypb.Directory, error) {
	if v.grantor.Load() == nil {
		return nil, errNotLeader
	}
	current, _ := v.state.get()
	lag := v.behind.Load()
	if lag == nil || later != nil && later.Version <= current.Version {
		return current, nil
	}
	if later != nil {
		ring, err := rewoundKeyring(v.state.getKeyring(), later.Keyring)
		if err != nil {
			return nil, err
		}
		later.Keyring, later.Ownerships, later.Registry = ring, nil, nil
	}
	// A cache's version is never above the time of day, unless a clock is wrong or the cache lies.
	version := raftlog.Beginning(time.Now())
	if version <= max(lag.version, later.GetVersion()) {
		v.behind.Store(nil)
		return nil, refuse("the federation is behind a cache, and so is its leader's clock; set that")
	}
	change := &directorypb.Change{Kind: &directorypb.Change_CatchUp{CatchUp: &directorypb.CatchUp{Later: later, Version: version}}}
	d, err := commit[*directorypb.Directory](v, change)
	if err == nil {
		v.behind.Store(nil)
	}
	return d, err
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
		d.Tenants, d.Keys, d.Secrets, d.KilledKeyIds = clone(later.Tenants), clone(later.Keys), secrets, later.KilledKeyIds
		d.Templates, d.OwnTemplates = clone(later.Templates), later.OwnTemplates
		d.Regions, d.Removals, d.Drills = clone(later.Regions), later.Removals, later.Drills
		ring = later.Keyring
	}
	s.setKeyring(d, ring)
	s.rewindRegistry(d)
}
