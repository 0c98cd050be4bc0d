package instance

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

// Fence lets each of these instances send for so much longer. See network.Hub.Fence.
func (h *Host) Fence(remaining map[*Instance]time.Duration) error {
	byAddress := make(map[netip.Addr]time.Duration, len(remaining))
	for in, d := range remaining {
		byAddress[in.slot.GuestPrefix().Addr()] = d
	}
	return h.hub.Fence(byAddress)
}

// StandStill freezes the instance until wait returns. If that is with an error, it
// stays frozen, for Destroy or for a later agent. One that is being paused is left alone.
func (in *Instance) StandStill(ctx context.Context, wait func() error) error {
	in.saving.Lock()
	defer in.saving.Unlock()
	// It may be let go at any moment, and then has to stand still for this.
	if err := in.unstall(ctx); err != nil {
		return err
	}
	return in.standStill(ctx, wait)
}

// standStill is called with saving held.
func (in *Instance) standStill(ctx context.Context, wait func() error) error {
	if in.Held() || ctx.Err() != nil { // by now it may be a later copy's
		return nil
	}
	if err := os.WriteFile(in.heldPath(), nil, 0o600); err != nil {
		return err
	}
	freezing, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	err := in.machine.Freeze(freezing)
	if wait() != nil {
		return nil
	}
	return errors.Join(err, in.Release(ctx))
}

// Activity returns a count of nanoseconds that changes whenever users' code runs.
func (in *Instance) Activity(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	watcher, ok := in.machine.(machine.Watcher)
	if !ok {
		reply, err := in.control().Activity(ctx, &guestpb.ActivityRequest{})
		return reply.GetMicroseconds() * 1000, err
	}
	nanoseconds, err := watcher.Activity(ctx)
	if !errors.Is(err, errors.ErrUnsupported) {
		return nanoseconds, err
	}
	// An earlier build of gVisor cannot say. Its guest runs in all host processes but its own.
	for _, pid := range in.PIDs() {
		if pid != watcher.PID() {
			nanoseconds += uint64(cpuTime(pid))
		}
	}
	return nanoseconds, nil
}
