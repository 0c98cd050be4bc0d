package volume

import (
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

// A mount may cache names and attributes under a lease, since every path is looked up a
// name at a time. Nobody is ever called back: a change is acknowledged only once the leases
// of others have run out, and they get no more while such changes go on.

const (
	// quietPeriod is how long others have to leave a volume as it is before a mount gets a lease.
	quietPeriod = 2 * time.Second
	// leaseMargin allows for the way from a mounter to its kernel.
	leaseMargin = 50 * time.Millisecond
	// contentAPI is the sender of the content API's changes.
	contentAPI = 0
)

// A lastDone tells when something was last done by anyone but a given sender.
type lastDone struct {
	sender      uint64
	at, another time.Time
}

func (l *lastDone) note(sender uint64) {
	if sender != l.sender {
		l.sender = sender
		l.another = l.at
	}
	l.at = time.Now()
}

func (l *lastDone) sinceOther(sender uint64) time.Duration {
	if sender == l.sender {
		return time.Since(l.another)
	}
	return time.Since(l.at)
}

// cacheLeases decides when a volume's mounts may cache.
type cacheLeases struct{ granted, changed lastDone }

// grant reports whether the sender has a lease from now on.
func (c *cacheLeases) grant(sender uint64) bool {
	if c.changed.sinceOther(sender) < quietPeriod {
		return false
	}
	c.granted.note(sender)
	return true
}

func (c *cacheLeases) noteChange(sender uint64) { c.changed.note(sender) }

// untilOthersExpire returns how long anyone but the sender may still use what it has cached.
func (c *cacheLeases) untilOthersExpire(sender uint64) time.Duration {
	return volumepb.Lease + leaseMargin - c.granted.sinceOther(sender)
}
