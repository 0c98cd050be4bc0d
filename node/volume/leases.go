package volume

import (
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

// A mount may cache names and attributes under a lease, since every path is looked up a
// name at a time. Nobody is ever called back: a change is acknowledged only once the leases
// of others have run out, and they get no more while such changes go on.

const (
	// calm is how long others have to leave a volume as it is before a mount gets a lease.
	calm = 2 * time.Second
	// leaseMargin allows for the way from a mounter to its kernel.
	leaseMargin = 50 * time.Millisecond
	// contentAPI is the sender of the content API's changes.
	contentAPI = 0
)

// A latest tells when something was last done by anyone but a given sender.
type latest struct {
	sender      uint64
	at, another time.Time
}

func (l *latest) note(sender uint64) {
	if sender != l.sender {
		l.sender, l.another = sender, l.at
	}
	l.at = time.Now()
}

func (l *latest) sinceOther(sender uint64) time.Duration {
	if sender == l.sender {
		return time.Since(l.another)
	}
	return time.Since(l.at)
}

// lend reports whether the sender has a lease from now on.
func (v *volume) lend(sender uint64) bool {
	if v.changes.sinceOther(sender) < calm {
		return false
	}
	v.leases.note(sender)
	return true
}

// changing is writing, for work that may change something. It returns once everyone sees that.
func (v *volume) changing(sender uint64, work func() error) error {
	var wait time.Duration
	defer func() { time.Sleep(wait) }()
	return v.writing(func() error {
		defer v.changes.note(sender)
		wait = volumepb.Lease + leaseMargin - v.leases.sinceOther(sender)
		return work()
	})
}
