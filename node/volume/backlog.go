package volume

import (
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/volumepb"
)

const (
	// window is how many blocks writers may change between two batches. It bounds how far
	// behind a store that works can be.
	window = 256
	// maxStall is how long writers wait for a store that makes no progress.
	maxStall = 10 * time.Second
)

// A backlog is what the store still lacks of a volume. Writers add to it and the copier takes from
// it, and it makes writers wait for a copier that falls behind. It is guarded by the volume's mu,
// but for what is atomic.
type backlog struct {
	header  *header
	bootID  string // the host's
	pending *pending
	// settled says that the store's copy may be marked as settled, and so has
	// to be replaced before any change.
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
	// problem is why the last copy failed, or nil.
	problem atomic.Pointer[string]
	// handedOver says that the volume is sealed, and that the store has all of it.
	handedOver atomic.Bool
}

func newBacklog(header *header, bootID string) *backlog {
	return &backlog{
		header: header, bootID: bootID, pending: newPending(), settled: true,
		progress: make(chan struct{}), wake: make(chan struct{}, 1),
	}
}

// hasChanges reports whether any are in no complete batch yet.
func (b *backlog) hasChanges() bool { return !b.changedAt.IsZero() || !b.pending.isEmpty() }

// isFillingUp reports whether writers have used half of the window.
func (b *backlog) isFillingUp() bool { return b.pending.fresh >= window*recordsPerBlock/2 }

func (b *backlog) wakeCopier() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *backlog) wakeWriters() {
	close(b.progress)
	b.progress = make(chan struct{})
	b.stalledAt = time.Time{}
}

func (b *backlog) noteBehind() {
	if b.changedAt.IsZero() {
		b.changedAt = time.Now()
		b.behindSince.CompareAndSwap(0, b.changedAt.UnixNano())
		b.wakeCopier()
	}
}

// markChanged has to come before each change, so that the next agent knows to look for it.
func (b *backlog) markChanged() error {
	if b.header.identity() == nil {
		b.pending = newPending() // its first copy takes everything
		return nil
	}
	if b.header.get().ChangedInBoot == "" {
		if err := b.header.edit(func(h *volumepb.Header) { h.ChangedInBoot = b.bootID }); err != nil {
			return err
		}
	}
	b.noteBehind()
	if b.isFillingUp() {
		b.wakeCopier()
	}
	return nil
}

// admitWriter returns how long a writer may have to wait first. Nobody waits for a store that fails.
func (b *backlog) admitWriter() time.Duration {
	b.lastActive = time.Now()
	mayGoOn := !b.settled && b.pending.fresh < window*recordsPerBlock
	if mayGoOn || b.header.identity() == nil || b.problem.Load() != nil {
		return 0
	}
	if b.stalledAt.IsZero() {
		b.stalledAt = time.Now()
		b.wakeCopier()
	}
	return time.Until(b.stalledAt.Add(maxStall))
}
