package instance

import (
	"context"
	"errors"
	"os"

	"skerry.dev/skerry/node/host/cgroup"
)

// growerOOMScore has the kernel kill a stalled machine before a quiet one.
const growerOOMScore = 1000

// Stall freezes an instance that takes memory or disk faster than its host can find them,
// until Unstall or a snapshot. It does nothing to one that is being saved or stands still.
func (in *Instance) Stall(ctx context.Context) error {
	if !in.saving.TryLock() {
		return nil
	}
	defer in.saving.Unlock()
	if in.Held() || ctx.Err() != nil {
		return nil
	}
	// The file has a later agent let it go on.
	if err := os.WriteFile(in.heldPath(), nil, 0o600); err != nil {
		return err
	}
	in.stalled.Store(true)
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	err := in.machine.Freeze(ctx)
	in.group.SetOOMScore(growerOOMScore)
	return err
}

// Stalled reports whether the instance is between Stall and Unstall.
func (in *Instance) Stalled() bool { return in.stalled.Load() }

// Unstall does nothing unless the instance is stalled.
func (in *Instance) Unstall(ctx context.Context) error {
	if !in.saving.TryLock() { // a snapshot is taking over
		return nil
	}
	defer in.saving.Unlock()
	return in.unstall(ctx)
}

// unstall is called with saving held.
func (in *Instance) unstall(ctx context.Context) error {
	if !in.stalled.Load() {
		return nil
	}
	defer in.stalled.Store(false)
	in.group.SetOOMScore(cgroup.OOMScore)
	// No call has been cut, so the guest need not be told, and cannot keep this waiting.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), guestTimeout)
	defer cancel()
	if err := in.machine.Thaw(ctx); err != nil {
		return errors.Join(err, in.Release(ctx))
	}
	return os.Remove(in.heldPath())
}

// KillStalled lets a stalled instance go on only to kill its largest process.
func (in *Instance) KillStalled(ctx context.Context) {
	if !in.saving.TryLock() { // holding it also keeps the instance from being stalled again
		return
	}
	defer in.saving.Unlock()
	if !in.Stalled() {
		return
	}
	if err := errors.Join(in.unstall(ctx), in.KillLargest(ctx)); err != nil {
		in.host.cfg.Logger.Warn("freeing a stalled machine's memory", "machine", in.id, "error", err)
	}
}
