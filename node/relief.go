package node

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/host/hostmem"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/pressure"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

// This file connects the agent to package pressure.

const (
	// stallWait is how long a call waits for a stalled sandbox to go on, or to be suspended.
	stallWait = 45 * time.Second
	// stallCheck is how often a call in flight looks whether it is waiting for that.
	stallCheck = 5 * time.Second
	stallPoll  = 20 * time.Millisecond
	// roomWait is how long a suspended sandbox waits for idle ones to make room for it.
	roomWait = time.Minute
)

// lookAtHost is for the brake.
func (a *agent) lookAtHost() (host pressure.Host, err error) {
	if host.Memory, err = a.host.Memory().Read(); err != nil {
		return host, err
	}
	for _, in := range a.host.Working() {
		host.Machines = append(host.Machines, in)
	}
	host.Disk, host.DiskClaimed, err = a.host.Disk().Measure()
	return host, err
}

// planRelief decides which of the running sandboxes, whose real use is given, have to give way.
func (a *agent) planRelief(memory hostmem.Reading, use map[*sandbox]int64) pressure.Plan[copyID] {
	sandboxes := make([]pressure.Sandbox[copyID], 0, len(use))
	instances := map[*instance.Instance]copyID{}
	for s, memoryMB := range use {
		lastCall, inCall := s.calls.Last()
		instances[s.instance] = idOf(s.place)
		sandboxes = append(sandboxes, pressure.Sandbox[copyID]{
			Key: idOf(s.place), MemoryMB: memoryMB, InCall: inCall, LastCall: lastCall, CPUTime: s.instance.CPUTime,
			Stalled: a.brake.CauseOf(s.instance) == pressure.Memory, FreesMemory: !s.instance.OwnMemory(),
		})
	}
	plan := a.planner.Plan(time.Now(), memory, sandboxes)
	if !plan.Exhausted {
		return plan
	}
	for _, in := range a.host.Working() {
		id, isSandbox := instances[in]
		// A build cannot be suspended, and would wait for ever.
		isStuckBuild := !isSandbox && a.brake.CauseOf(in) == pressure.Memory && in.MemoryMB() >= memory.TotalMB/2
		if isStuckBuild || isSandbox && slices.Contains(plan.TooLarge, id) {
			a.cfg.Logger.Warn("a machine needs more memory than the node has; killing its largest process", "sandbox", id.sandbox)
			go in.KillStalled(a.ctx)
		}
	}
	return plan
}

// makeRoomFor waits until a suspended sandbox fits again. Call done once it has been restored.
func (a *agent) makeRoomFor(ctx context.Context, place *nodepb.Place) (done func(), err error) {
	if !place.Displaced {
		return func() {}, nil
	}
	defer a.planner.Want(place.From.MemoryMb)()
	ctx, cancel := context.WithTimeout(ctx, roomWait)
	defer cancel()
	return a.host.Memory().Claim(ctx, hostmem.Claim{MB: place.From.MemoryMb, Keep: hostmem.Reading.StallMB})
}

// awaitUnstalled returns nil once a call may go ahead, or the sandbox has gone.
func (a *agent) awaitUnstalled(ctx context.Context, s *sandbox) *api.Error {
	select {
	case <-s.running:
	default:
		return nil
	}
	for began := time.Now(); s.ctx.Err() == nil; time.Sleep(stallPoll) {
		cause := a.brake.CauseOf(s.instance)
		if cause == pressure.None {
			break
		}
		if ctx.Err() != nil || time.Since(began) > stallWait {
			return api.Errorf(http.StatusServiceUnavailable, "%v", stallError(cause))
		}
	}
	return nil
}

// untilStalledForLong returns a context for a call in flight, which ends if the call would hang.
func (a *agent) untilStalledForLong(ctx context.Context, s *sandbox) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	// Most calls end before this starts, and cost no goroutine.
	watch := time.AfterFunc(stallCheck, func() {
		ticker := time.NewTicker(stallCheck)
		defer ticker.Stop()
		for lastRunning := time.Now(); ctx.Err() == nil; {
			if cause := a.brake.CauseOf(s.instance); cause == pressure.None {
				lastRunning = time.Now()
			} else if time.Since(lastRunning) > stallWait {
				cancel(stallError(cause))
			}
			select {
			case <-ctx.Done():
			case <-ticker.C:
			}
		}
	})
	return ctx, func() {
		watch.Stop()
		cancel(nil)
	}
}

func stallError(cause pressure.Cause) error {
	return fmt.Errorf("the sandbox stands still because it was growing while its node is short of %s. "+
		"It has lost nothing, and goes on when there is room; try again, or delete other sandboxes", cause)
}

// memoryShortage says why the node takes no sandboxes.
func memoryShortage(memory hostmem.Reading) string {
	return fmt.Sprintf("the node is short of memory: %d of %d MB are available, so it suspends idle sandboxes",
		max(0, memory.AvailableMB), memory.TotalMB)
}

func diskShortage(disk diskspace.Disk) string {
	return fmt.Sprintf("%v: %d MB are free, and it keeps %d in reserve; delete sandboxes, snapshots or volumes, or add space",
		diskspace.ErrFull, disk.Free>>20, disk.Reserve()>>20)
}
