package volume

import (
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/region/membership/lease"
)

// A home serves a volume only under a lease, which either of two can renew:
//
//   - the region's leader, whose record names the home
//   - the store, if no later home has claimed the volume there
//
// A new home is put on record, then claims the volume, and then waits a lease out. So two
// never serve it, and a volume stands still only while its home reaches neither of the two.

// renewWait is how long a request waits for a lease that has lapsed.
const renewWait = 2 * time.Second

// A fence keeps a volume's lease. It is safe for concurrent use.
type fence struct {
	ctx    context.Context // the home's
	store  *store.Store
	header *header
	term   time.Duration
	// onSuperseded is called when the store shows that the volume has another home.
	onSuperseded func()
	// serving is from either, and confirmed only from the leader.
	serving, confirmed lease.Lease

	mu       sync.Mutex
	renewing chan struct{} // closed when the store has answered. nil unless it is being asked
}

// hasLease is true of a volume that has never been copied, and so cannot be anywhere else.
func (f *fence) hasLease() bool { return f.header.identity() == nil || f.serving.Valid() }

// confirm renews the lease on the leader's word, from a time before the leader gave that.
func (f *fence) confirm(since lease.Time) {
	until := since.Add(f.term)
	f.serving.Extend(until)
	f.confirmed.Extend(until)
}

// awaitLease asks the store if the leader is overdue. It waits only once the lease has lapsed.
func (f *fence) awaitLease() {
	if f.header.identity() == nil || f.serving.Until().Sub(lease.Now()) > f.term/2 {
		return
	}
	renewed := f.renewLease()
	if f.hasLease() {
		return
	}
	select {
	case <-renewed:
	case <-time.After(renewWait):
	}
}

func (f *fence) renewLease() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.renewing != nil {
		return f.renewing
	}
	renewed := make(chan struct{})
	f.renewing = renewed
	go func() {
		ctx, cancel := context.WithTimeout(f.ctx, f.term)
		defer cancel()
		_ = f.checkEpoch(ctx) // the lease lapses, and the next request asks again
		f.mu.Lock()
		defer f.mu.Unlock()
		f.renewing = nil
		close(renewed)
	}()
	return renewed
}

// checkEpoch renews the lease, or finds that the volume has another home.
func (f *fence) checkEpoch(ctx context.Context) error {
	asked := lease.Now()
	epoch, err := f.store.Volumes().Epoch(ctx, f.header.identity())
	if err != nil {
		return err
	}
	if epoch > f.header.identity().Epoch {
		f.onSuperseded()
	} else {
		f.serving.Extend(asked.Add(f.term))
	}
	return nil
}
