package volume

import (
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

// This is the volume's side of copying: it notes changes, and holds writers back for the copier.

const (
	// window is how many blocks writers may change between two batches. It bounds how far
	// behind a store that works can be.
	window = 256
	// maxStall is how long writers wait for a store that makes no progress.
	maxStall = 10 * time.Second
)

// copying is guarded by the volume's mu, but for what is atomic.
type copying struct {
	pending *pending
	// settled says that the store's copy may be, and so has to be replaced before any change.
	settled bool
	// lastActive is when something last asked to change the files or the locks.
	lastActive time.Time
	// changedAt is the time of the oldest change that is in no complete batch, or zero.
	changedAt time.Time
	// stalledAt is since when writers have been waiting, or zero.
	stalledAt time.Time
	progress  chan struct{} // closed and replaced when they should look again
	wake      chan struct{} // for the copier

	behindSince atomic.Int64 // of the oldest change that the store lacks, in Unix nanoseconds, or zero
	problem     atomic.Pointer[string]
	handedOver  atomic.Bool
	deposed     atomic.Bool
}

func (c *copying) wakeCopier() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *copying) noteProgress() {
	close(c.progress)
	c.progress, c.stalledAt = make(chan struct{}), time.Time{}
}

func (c *copying) noteBehind() {
	if c.changedAt.IsZero() {
		c.changedAt = time.Now()
		c.behindSince.CompareAndSwap(0, c.changedAt.UnixNano())
		c.wakeCopier()
	}
}

// markChanged has to come before each change, so that the next agent knows to look for it.
func (v *volume) markChanged() error {
	if v.identity() == nil {
		v.pending = newPending() // its first copy takes everything
		return nil
	}
	if v.header.Load().ChangedInBoot == "" {
		if err := v.editHeader(func(h *volumepb.Header) { h.ChangedInBoot = v.home.bootID }); err != nil {
			return err
		}
	}
	v.noteBehind()
	if v.pending.fresh >= window*recordsPerBlock/2 {
		v.wakeCopier()
	}
	return nil
}

// writing is locked, for work that may change the files or the locks. It first waits for the
// copier, if it has to.
func (v *volume) writing(work func() error) error {
	for {
		var progress <-chan struct{}
		var patience time.Duration
		err := v.locked(func() error {
			patience = v.holdBack()
			if patience > 0 {
				progress = v.progress
				return nil
			}
			return work()
		})
		if progress == nil {
			return err
		}
		select {
		case <-progress:
		case <-time.After(patience):
		}
	}
}

// holdBack returns how long a writer may have to wait. A store that fails holds nobody back.
func (v *volume) holdBack() time.Duration {
	v.lastActive = time.Now()
	mayGoOn := !v.settled && v.pending.fresh < window*recordsPerBlock
	if mayGoOn || v.identity() == nil || v.problem.Load() != nil {
		return 0
	}
	if v.stalledAt.IsZero() {
		v.stalledAt = time.Now()
		v.wakeCopier()
	}
	return time.Until(v.stalledAt.Add(maxStall))
}

// shouldSettle reports whether the next copy is to be the last for a while, or for good.
func (v *volume) shouldSettle() bool {
	return v.closed != nil || v.header.Load().Sealed || time.Since(v.lastActive) >= v.home.timing.settleAfter
}

// holding needs no mu, so a busy volume does not delay a report.
func (v *volume) holding(id string) *volumepb.Status {
	header := v.header.Load()
	h := &volumepb.Status{VolumeId: id, Epoch: header.Volume.GetEpoch(), CopyUnixNs: header.CopyUnixNs, Origin: header.Origin}
	if v.handedOver.Load() {
		h.State = volumepb.Status_STATE_HANDED_OVER
	}
	if since := v.behindSince.Load(); since != 0 {
		h.BehindMs = max(time.Since(time.Unix(0, since)).Milliseconds(), 1)
	}
	if problem := v.problem.Load(); problem != nil {
		h.Problem = *problem
	}
	return h
}
