package instance

import (
	"context"
	"fmt"
	"sync"
	"time"

	"skerry.dev/skerry/node/beat"
	"skerry.dev/skerry/node/host/hostmem"
	"skerry.dev/skerry/node/runtime/machine"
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
	// graceStepMB is left for commands in a machine that is over its limit through no fault
	// of a process. maxGraceMB bounds that excess.
	graceStepMB = 64
	maxGraceMB  = headroomMB / 2
	// fastestMBPerSecond is how fast a guest is expected to fill memory.
	fastestMBPerSecond = 4096
	minWatchInterval   = 20 * time.Millisecond
	// settling is how long memory may stay in use after its process has ended.
	settling    = 250 * time.Millisecond
	killTimeout = 20 * time.Second

	// A kernel's heap of under largeHeapMB is not worth shrinking, or booking memory to save.
	largeHeapMB   = 64
	shrinkEvery   = 10 * time.Second
	shrinkTimeout = time.Minute
	// To save itself, gVisor takes about twice its heap again. The limit allows for far more.
	saveHeaps, maxSaveHeaps = 2, 5
	// saveWait is how long a save waits for that memory.
	saveWait = 20 * time.Second
)

// A leeway is how far an instance may go beyond its template's memory for now.
type leeway struct {
	mu      sync.Mutex
	graceMB int64 // before a process is killed
	// lifted says that the cgroup's limit may be above hardLimitMB, for a save or a restore.
	lifted bool
	inUse  bool  // that save or restore is under way
	heapMB int64 // the kernel's before it began
}

func (in *Instance) limitMB() int64 {
	return int64(in.shape.MemoryMb + in.shape.MemoryMb/pageTableShare + runtimeMemoryMB)
}

func (in *Instance) hardLimitMB() int64 {
	if in.runtime.Info().OwnMemory {
		return in.limitMB()
	}
	return in.limitMB() + headroomMB
}

// makeRoomToSave sees to it that a snapshot does not run the instance or its host out of
// memory. Call done afterwards.
func (in *Instance) makeRoomToSave(ctx context.Context) (done func(), err error) {
	if in.runtime.Info().OwnMemory {
		return func() {}, nil
	}
	heapMB, release := in.heapMB(), func() {}
	if heapMB >= largeHeapMB {
		ctx, cancel := context.WithTimeout(ctx, saveWait)
		defer cancel()
		release, err = in.host.Memory().Claim(ctx, hostmem.Claim{
			MB: saveHeaps * heapMB, Keep: hostmem.Reading.FloorMB,
			TakenMB: func() int64 { return in.heapMB() - heapMB },
		})
		if err != nil {
			return nil, err
		}
	}
	if err := in.lift(headroomMB+maxSaveHeaps*heapMB, heapMB); err != nil {
		release()
		return nil, err
	}
	return func() {
		release()
		in.settle(ctx, heapMB)
	}, nil
}

// makeRoomToRestore is makeRoomToSave for the opposite. A copy takes about twice its heap at first.
func (in *Instance) makeRoomToRestore(ctx context.Context, snapshot *Snapshot) (done func(), err error) {
	if in.runtime.Info().OwnMemory || !snapshot.DiskOnly && 3*snapshot.MemoryMb < in.limitMB() {
		return func() {}, nil
	}
	return func() { in.settle(ctx, largeHeapMB) }, in.lift(3*in.hardLimitMB(), 0)
}

// lift raises the cgroup's limit until settle.
func (in *Instance) lift(extraMB, heapMB int64) error {
	l := &in.leeway
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := in.group.SetMemoryLimit((in.hardLimitMB() + extraMB) << 20); err != nil {
		return err
	}
	// The daemon lists a sandbox's files ahead of a snapshot.
	l.graceMB = maxGraceMB
	l.lifted, l.inUse, l.heapMB = true, true, heapMB
	return nil
}

// settle takes back what a save or a restore has used. No process is killed for what remains.
func (in *Instance) settle(ctx context.Context, heapBeforeMB int64) {
	if in.heapMB() > heapBeforeMB+largeHeapMB/2 {
		in.shrink(ctx)
	}
	in.leeway.mu.Lock()
	in.leeway.inUse = false
	in.leeway.mu.Unlock()
	in.tighten(in.UsedMB())
}

func (in *Instance) shrink(ctx context.Context) {
	if kernel, ok := in.machine.(machine.Shrinker); ok {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shrinkTimeout)
		defer cancel()
		_ = kernel.Shrink(ctx) // it is the memory that tells
	}
}

// tighten takes away the leeway that is no longer used, and returns the limit for processes.
func (in *Instance) tighten(usedMB int64) (limitMB int64) {
	l := &in.leeway
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inUse { // processes may run again before the heap has shrunk
		return in.limitMB() + l.graceMB + max(0, in.heapMB()-l.heapMB)
	}
	l.graceMB = max(0, min(l.graceMB, usedMB+graceStepMB-in.limitMB()))
	limitMB = in.limitMB() + l.graceMB
	if l.lifted && usedMB <= limitMB {
		l.lifted = in.group.SetMemoryLimit(in.hardLimitMB()<<20) != nil // tried again at the next call
	}
	return limitMB
}

// tolerate lets an instance keep memory that killing processes has not freed.
func (in *Instance) tolerate() {
	in.leeway.mu.Lock()
	defer in.leeway.mu.Unlock()
	in.leeway.graceMB = maxGraceMB // tighten cuts it to size
}

// WatchMemory does for a kernel that knows no limit what another does itself: over the
// limit, the largest process is killed. It returns when ctx or the machine ends, or at once
// for that other kind. Until ctx ends, the instance is among the host's Working.
func (in *Instance) WatchMemory(ctx context.Context) {
	in.working.Store(&ctx)
	if in.runtime.Info().OwnMemory {
		return
	}
	var shrunk time.Time
	// A new sandbox's first call does not have to share the CPU with a measurement.
	pause := headroomMB * time.Second / fastestMBPerSecond / 2
	for in.sleep(ctx, pause) {
		usedMB := in.UsedMB()
		limitMB := in.tighten(usedMB)
		switch {
		case usedMB <= limitMB:
			untilTrouble := time.Duration(in.limitMB()+headroomMB/4-usedMB) * time.Second / fastestMBPerSecond
			pause = max(minWatchInterval, beat.Within(untilTrouble))
		case in.snapshots.Load()%2 == 1 || in.Held(): // its daemon cannot answer
			pause = minWatchInterval
		case in.UsedMB() <= limitMB: // the heap shrank between the two measurements
			pause = minWatchInterval
		case in.heapMB() > 2*largeHeapMB && time.Since(shrunk) > shrinkEvery:
			pause = minWatchInterval
			if in.shrinkFrozen(ctx) {
				shrunk, pause = time.Now(), 0
			}
		case in.KillLargest(ctx) == nil:
			pause = 0
		default:
			in.tolerate()
			pause = settling
		}
	}
}

// shrinkFrozen spares processes from being killed for the kernel's garbage, such as that of
// a snapshot which an earlier agent began. They cannot grow meanwhile. It reports false if a
// snapshot is under way.
func (in *Instance) shrinkFrozen(ctx context.Context) bool {
	if !in.saving.TryLock() {
		return false
	}
	defer in.saving.Unlock()
	_ = in.standStill(ctx, func() error { // a machine that cannot go on says so itself
		in.shrink(ctx)
		return nil
	})
	return true
}

// KillLargest has the guest kill one process, and waits until its memory has been freed. It
// fails if the guest has none, or does not answer.
func (in *Instance) KillLargest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	go func() {
		in.sleep(ctx, killTimeout) // a call would outwait the machine's end
		cancel()
	}()
	before, _ := in.group.Memory() // zero has a process killed in any case
	guestBytes := before.Shared + in.sharedBytes(machine.Memory)
	if _, err := in.control().FreeMemory(ctx, &guestpb.FreeMemoryRequest{UsedMb: guestBytes >> 20}); err != nil {
		return fmt.Errorf("having a process killed: %w", err)
	}
	for least, until := in.UsedMB(), time.Now().Add(settling); in.sleep(ctx, minWatchInterval); {
		switch used := in.UsedMB(); {
		case used < least: // it is still being freed
			least, until = used, time.Now().Add(settling)
		case used <= in.limitMB(), time.Now().After(until), used > least+headroomMB/32: // or there is another hog
			return nil
		}
	}
	return nil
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
