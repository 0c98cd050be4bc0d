package instance

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/instance/guestclient"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// frozenFile, in a machine's directory, exists while the machine, its processes or its disk
	// may be frozen. It tells a later agent to let them go on.
	frozenFile = "held"

	// guestTimeout is how long a guest can keep a snapshot or a thaw waiting.
	guestTimeout = 10 * time.Second
	// diskTimeout allows for writing out all that the guest has cached.
	diskTimeout = time.Minute
	// unfreezeTimeout is how long a machine may refuse to go on before it is given up.
	unfreezeTimeout = 5 * time.Minute

	// stalledOOMScore has the kernel kill a stalled machine before a quiet one.
	stalledOOMScore = 1000
)

// A freezer stops a machine and lets it go on. A machine is frozen for a snapshot, for lack of
// a lease, or because it grows too fast (a stall), and the freezer keeps these apart.
type freezer struct {
	markPath string
	group    *cgroup.Group
	// machine and guest are nil until the machine has started.
	machine machine.Machine
	guest   *guestclient.Client

	// turn is held during a snapshot, a stall's start or end, all of FreezeWhile, and the teardown.
	turn    sync.Mutex
	stalled atomic.Bool
}

func (f *freezer) writeMark() error { return os.WriteFile(f.markPath, nil, 0o600) }

func (f *freezer) removeMark() error { return os.Remove(f.markPath) }

// MayBeFrozen reports whether the instance, or a part of it, may have been left frozen.
func (f *freezer) MayBeFrozen() bool {
	_, err := os.Stat(f.markPath)
	return err == nil
}

// FreezeWhile freezes the instance until wait returns. If that is with an error, it
// stays frozen, for Destroy or for a later agent. One that is being paused is left alone.
func (f *freezer) FreezeWhile(ctx context.Context, wait func() error) error {
	f.turn.Lock()
	defer f.turn.Unlock()
	// A stall may end at any moment, so it cannot stand in for this.
	if err := f.unstallLocked(ctx); err != nil {
		return err
	}
	return f.freezeWhileLocked(ctx, wait)
}

func (f *freezer) freezeWhileLocked(ctx context.Context, wait func() error) error {
	if f.MayBeFrozen() || ctx.Err() != nil { // by now it may be a later copy's
		return nil
	}
	if err := f.writeMark(); err != nil {
		return err
	}
	freezing, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	err := f.machine.Freeze(freezing)
	if wait() != nil {
		return nil
	}
	return errors.Join(err, f.Unfreeze(ctx))
}

// tryFreezeFor runs work while the instance is frozen. It reports false, and does nothing, if
// a snapshot is under way.
func (f *freezer) tryFreezeFor(ctx context.Context, work func()) bool {
	if !f.turn.TryLock() {
		return false
	}
	defer f.turn.Unlock()
	_ = f.freezeWhileLocked(ctx, func() error { // a machine that cannot go on says so itself
		work()
		return nil
	})
	return true
}

// Unfreeze lets a sandbox go on after a snapshot that froze it, with its calls as
// they were. It carries on if ctx has ended.
func (f *freezer) Unfreeze(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unfreezeTimeout)
	defer cancel()
	err := f.thaw(ctx)
	for err != nil && machine.Sleep(ctx, f.machine, time.Second) { // it may be slow, or still writing the snapshot
		err = f.thaw(ctx)
	}
	if err != nil {
		f.machine.Destroy() // a sandbox that is lost says so, and one that is frozen hangs
		return err
	}
	return f.removeMark()
}

func (f *freezer) thaw(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	if err := f.machine.Thaw(ctx); err != nil {
		return err
	}
	// This thaws what the guest has frozen itself, and ends the calls that were cut. A
	// guest that is slow to answer is not waited for, and not given up on either.
	refreshed := make(chan struct{})
	go func() {
		defer close(refreshed)
		ctx, cancel := context.WithTimeout(context.Background(), diskTimeout)
		defer cancel()
		_ = f.guest.Refresh(ctx, &guestpb.RefreshRequest{})
	}()
	select {
	case <-refreshed:
	case <-ctx.Done():
	}
	return nil
}

// Stall freezes an instance that takes memory or disk faster than its host can find them,
// until Unstall or a snapshot. It does nothing to one that is being saved or is frozen.
func (f *freezer) Stall(ctx context.Context) error {
	if !f.turn.TryLock() {
		return nil
	}
	defer f.turn.Unlock()
	if f.MayBeFrozen() || ctx.Err() != nil {
		return nil
	}
	if err := f.writeMark(); err != nil {
		return err
	}
	f.stalled.Store(true)
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	err := f.machine.Freeze(ctx)
	f.group.SetOOMScore(stalledOOMScore)
	return err
}

// Stalled reports whether the instance is between Stall and Unstall.
func (f *freezer) Stalled() bool { return f.stalled.Load() }

// Unstall does nothing unless the instance is stalled.
func (f *freezer) Unstall(ctx context.Context) error {
	if !f.turn.TryLock() { // a snapshot is taking over
		return nil
	}
	defer f.turn.Unlock()
	return f.unstallLocked(ctx)
}

func (f *freezer) unstallLocked(ctx context.Context) error {
	if !f.stalled.Load() {
		return nil
	}
	defer f.stalled.Store(false)
	f.group.SetOOMScore(cgroup.OOMScore)
	// No call has been cut, so the guest need not be told, and cannot keep this waiting.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), guestTimeout)
	defer cancel()
	if err := f.machine.Thaw(ctx); err != nil {
		return errors.Join(err, f.Unfreeze(ctx))
	}
	return f.removeMark()
}

// unstallFor ends a stall, if there is one, and then runs work before another can begin.
func (f *freezer) unstallFor(ctx context.Context, work func() error) error {
	if !f.turn.TryLock() {
		return nil
	}
	defer f.turn.Unlock()
	if !f.Stalled() {
		return nil
	}
	err := f.unstallLocked(ctx)
	return errors.Join(err, work())
}
