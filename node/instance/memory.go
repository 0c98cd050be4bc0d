package instance

import (
	"context"
	"time"

	"skerry.dev/skerry/node/beat"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// runtimeMemoryMB is allowed on top of a template's memory, for the runtime itself.
	runtimeMemoryMB = 64
	// pageTableShare is allowed too: one part in this many of that memory.
	pageTableShare = 64

	// headroomMB is what a machine can take beyond its limit, while its daemon is
	// finding a process to kill. At the end of that, the host ends all of it.
	headroomMB = 512
	// fastestMBPerSecond is how fast a guest is expected to fill memory.
	fastestMBPerSecond = 4096
	minWatchInterval   = 20 * time.Millisecond
	// settling is how long memory may stay in use after its process has ended.
	settling = 250 * time.Millisecond
	// overLimitFor is how long a guest has to get back under its limit.
	overLimitFor = 20 * time.Second
)

func (in *Instance) limitMB() int64 {
	return int64(in.shape.MemoryMb + in.shape.MemoryMb/pageTableShare + runtimeMemoryMB)
}

func (in *Instance) hardLimitMB() int64 {
	if in.runtime.Info().OwnMemory {
		return in.limitMB()
	}
	return in.limitMB() + headroomMB
}

// WatchMemory does for a kernel that knows no limit what another does itself: over
// the limit, the largest process is killed. If that does not help, so is the machine.
// It returns when ctx or the machine ends.
func (in *Instance) WatchMemory(ctx context.Context) {
	var overSince time.Time
	// A new sandbox's first call does not have to share the CPU with a measurement.
	for pause := headroomMB * time.Second / fastestMBPerSecond / 2; !in.runtime.Info().OwnMemory && in.sleep(ctx, pause); {
		used := in.MemoryMB()
		switch {
		case used <= in.limitMB():
			overSince = time.Time{}
			pause = max(minWatchInterval, beat.Within(time.Duration(in.limitMB()+headroomMB/4-used)*time.Second/fastestMBPerSecond))
		case in.snapshots.Load()%2 == 1 || in.Held(): // its daemon cannot answer
			overSince, pause = time.Time{}, minWatchInterval
		case !overSince.IsZero() && time.Since(overSince) > overLimitFor:
			in.starved.Store(true)
			in.machine.Destroy()
		default:
			if pause = 0; overSince.IsZero() {
				overSince = time.Now()
			}
			in.freeMemory(ctx, overSince.Add(overLimitFor))
		}
	}
}

// freeMemory has one process killed, and waits to see whether that was enough.
func (in *Instance) freeMemory(ctx context.Context, deadline time.Time) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	go func() {
		in.sleep(ctx, overLimitFor) // a call would outwait the machine's end
		cancel()
	}()
	_, _ = in.control().FreeMemory(ctx, &guestpb.FreeMemoryRequest{}) // it is the memory that tells
	for least, until := in.MemoryMB(), time.Now().Add(settling); in.sleep(ctx, minWatchInterval); {
		switch used := in.MemoryMB(); {
		case used < least: // it is still being freed
			least, until = used, time.Now().Add(settling)
		case used <= in.limitMB(), time.Now().After(until), used > least+headroomMB/32: // or there is another hog
			return
		}
	}
}

// sleep reports whether ctx and the machine have lasted for d more.
func (in *Instance) sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-in.Done():
		return false
	case <-time.After(d):
		return true
	}
}
