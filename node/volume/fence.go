package volume

import (
	"context"
	"sync"
	"time"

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

type fence struct {
	// serving is from either, and confirmed only from the leader.
	serving, confirmed lease.Lease

	mu       sync.Mutex
	renewing chan struct{} // closed when the store has answered. nil unless it is being asked
}

// hasLease is true of a volume that has never been copied, and so cannot be anywhere else.
func (v *volume) hasLease() bool { return v.identity() == nil || v.fence.serving.Valid() }

// awaitLease asks the store if the leader is overdue. It waits only once the lease has lapsed.
func (v *volume) awaitLease() {
	if v.identity() == nil || v.fence.serving.Until().Sub(lease.Now()) > v.home.timing.lease/2 {
		return
	}
	renewed := v.renewLease()
	if v.hasLease() {
		return
	}
	select {
	case <-renewed:
	case <-time.After(renewWait):
	}
}

func (v *volume) renewLease() <-chan struct{} {
	f := &v.fence
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.renewing != nil {
		return f.renewing
	}
	renewed := make(chan struct{})
	f.renewing = renewed
	go func() {
		ctx, cancel := context.WithTimeout(v.home.ctx, v.home.timing.lease)
		defer cancel()
		_ = v.checkEpoch(ctx) // the lease lapses, and the next request asks again
		f.mu.Lock()
		defer f.mu.Unlock()
		f.renewing = nil
		close(renewed)
	}()
	return renewed
}

// checkEpoch renews the lease, or finds that the volume has another home.
func (v *volume) checkEpoch(ctx context.Context) error {
	asked := lease.Now()
	epoch, err := v.home.store.Volumes().Epoch(ctx, v.identity())
	if err != nil {
		return err
	}
	if epoch > v.identity().Epoch {
		v.depose()
	} else {
		v.fence.serving.Extend(asked.Add(v.home.timing.lease))
	}
	return nil
}

// depose is for a volume that has another home. Its copier tries one last copy, which that
// home may yet take, and then sets the files aside. It takes mu.
func (v *volume) depose() {
	if v.deposed.CompareAndSwap(false, true) {
		v.close(errAway)
		time.AfterFunc(v.home.timing.lease, v.cancel)
	}
}
