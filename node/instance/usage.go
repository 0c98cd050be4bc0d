package instance

import (
	"context"
	"errors"
	"slices"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
)

// Spec returns the instance's limits.
func (in *Instance) Spec() *directorypb.MachineSpec { return in.spec }

// OwnMemory is as in machine.Info.
func (in *Instance) OwnMemory() bool { return in.memory.ownMemory }

// MemoryMB returns how much of the host's memory the instance has now. The pages that it
// maps from snapshots are page cache, which the host can take back.
func (in *Instance) MemoryMB() int64 { return in.memory.privateMB() }

// UsedMB is what counts against the instance's limit. Unlike MemoryMB, it includes the memory
// that it shares with its snapshots, so that forking cannot raise the limit.
func (in *Instance) UsedMB() int64 { return in.memory.usedMB() }

// DiskBytes returns what the instance's writable layer takes of the host's disk.
func (in *Instance) DiskBytes() int64 { return in.machine.DiskBytes() }

// PIDs returns the instance's host processes.
func (in *Instance) PIDs() []int { return in.group.PIDs() }

// Activity returns a count of nanoseconds that changes whenever users' code runs.
func (in *Instance) Activity(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	watcher, ok := in.machine.(machine.Watcher)
	if !ok {
		answer, err := in.guest.Control().Activity(ctx, &guestpb.ActivityRequest{})
		return answer.GetMicroseconds() * 1000, err
	}
	nanoseconds, err := watcher.Activity(ctx)
	if !errors.Is(err, errors.ErrUnsupported) {
		return nanoseconds, err
	}
	// An earlier build of gVisor cannot say. Its guest runs in all host processes but its own.
	guestPIDs := slices.DeleteFunc(in.PIDs(), func(pid int) bool { return pid == watcher.PID() })
	return nanoseconds + uint64(machine.TotalCPUTime(guestPIDs)), nil
}
