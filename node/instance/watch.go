package instance

import (
	"context"
	"fmt"
	"time"

	"skerry.dev/skerry/node/instance/guestclient"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// fastestMBPerSecond is how fast a guest is expected to fill memory.
	fastestMBPerSecond = 4096
	minWatchInterval   = 20 * time.Millisecond
	// freeingTime is how long memory may stay in use after its process has ended.
	freeingTime = 250 * time.Millisecond
	killTimeout = 20 * time.Second
	shrinkEvery = 10 * time.Second
)

// WatchMemory does for a kernel that knows no limit what another does itself: over the
// limit, the largest process is killed. It returns when ctx or the machine ends, or at once
// for that other kind. Until ctx ends, the instance is among the host's Working.
func (in *Instance) WatchMemory(ctx context.Context) {
	in.working.Store(&ctx)
	if !in.OwnMemory() {
		newMemoryWatcher(in).run(ctx)
	}
}

// KillStalled lets a stalled instance go on only to kill its largest process.
func (in *Instance) KillStalled(ctx context.Context) {
	err := in.unstallFor(ctx, func() error { return newMemoryWatcher(in).killLargest(ctx) })
	if err != nil {
		in.host.cfg.Logger.Warn("freeing a stalled machine's memory", "machine", in.id, "error", err)
	}
}

// A memoryWatcher keeps one running machine within its limit.
type memoryWatcher struct {
	machine machine.Machine
	guest   *guestclient.Client
	memory  *memoryAccount
	freezer *freezer

	lastShrunk time.Time
}

func newMemoryWatcher(in *Instance) *memoryWatcher {
	return &memoryWatcher{machine: in.machine, guest: in.guest, memory: &in.memory, freezer: &in.freezer}
}

func (w *memoryWatcher) run(ctx context.Context) {
	// A new sandbox's first call does not have to share the CPU with a measurement.
	pause := headroomMB * time.Second / fastestMBPerSecond / 2
	for machine.Sleep(ctx, w.machine, pause) {
		pause = w.check(ctx)
	}
}

// check acts if the machine is over its limit, and says when to look again.
func (w *memoryWatcher) check(ctx context.Context) time.Duration {
	usedMB := w.memory.usedMB()
	limitMB := w.memory.tighten(usedMB)
	if usedMB <= limitMB {
		untilTrouble := time.Duration(w.memory.limitMB+headroomMB/4-usedMB) * time.Second / fastestMBPerSecond
		return max(minWatchInterval, machine.AlignPoll(untilTrouble))
	}
	if w.guest.InSnapshot() || w.freezer.MayBeFrozen() { // its daemon cannot answer
		return minWatchInterval
	}
	if w.memory.usedMB() <= limitMB { // the heap shrank between the two measurements
		return minWatchInterval
	}
	if w.memory.heapMB() > 2*largeHeapMB && time.Since(w.lastShrunk) > shrinkEvery {
		// No process is killed for the kernel's garbage, such as that of a snapshot which an
		// earlier agent began. They are frozen so that they cannot grow meanwhile.
		if !w.freezer.tryFreezeFor(ctx, func() { w.memory.shrink(ctx) }) {
			return minWatchInterval
		}
		w.lastShrunk = time.Now()
		return 0
	}
	if err := w.killLargest(ctx); err != nil {
		w.memory.tolerate()
		return freeingTime
	}
	return 0
}

// killLargest has the guest kill one process, and waits until its memory has been freed. It
// fails if the guest has none, or does not answer.
func (w *memoryWatcher) killLargest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	go func() {
		machine.Sleep(ctx, w.machine, killTimeout) // a call would outwait the machine's end
		cancel()
	}()
	before, _ := w.memory.group.Memory() // zero has a process killed in any case
	guestBytes := before.Shared + sharedBytes(w.machine, machine.Memory)
	if _, err := w.guest.Control().FreeMemory(ctx, &guestpb.FreeMemoryRequest{UsedMb: guestBytes >> 20}); err != nil {
		return fmt.Errorf("having a process killed: %w", err)
	}

	leastMB := w.memory.usedMB()
	deadline := time.Now().Add(freeingTime)
	for machine.Sleep(ctx, w.machine, minWatchInterval) {
		usedMB := w.memory.usedMB()
		if usedMB < leastMB { // it is still being freed
			leastMB = usedMB
			deadline = time.Now().Add(freeingTime)
			continue
		}
		anotherGrows := usedMB > leastMB+headroomMB/32
		if usedMB <= w.memory.limitMB || anotherGrows || time.Now().After(deadline) {
			break
		}
	}
	return nil
}
