package instance

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Working returns the instances that run users' code: sandboxes, builds and start commands.
// They are those for which WatchMemory has been called.
func (h *Host) Working() []*Instance {
	return slices.DeleteFunc(h.resources.list(), func(in *Instance) bool {
		life := in.working.Load()
		return life == nil || (*life).Err() != nil
	})
}

// CPUTime adds up what the instance's present host processes have used.
func (in *Instance) CPUTime() (total time.Duration) {
	for _, pid := range in.PIDs() {
		total += cpuTime(pid)
	}
	return total
}

// cpuTime returns zero for a process that has ended.
func cpuTime(pid int) time.Duration {
	const processClock = 2 // as in clock_getcpuclockid
	var used unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|processClock), &used) != nil {
		return 0
	}
	return time.Duration(used.Nano())
}
