package machine

import (
	"context"
	"time"

	"golang.org/x/sys/unix"
)

// PollInterval is the spacing of the moments at which a node looks at its machines. All
// periodic work falls on them, since waking the process for each machine would cost more than
// the work.
const PollInterval = 250 * time.Millisecond

var pollOrigin = time.Now()

// AlignPoll shortens a wait so that it ends on one of those moments. A short wait stays as it is.
func AlignPoll(wait time.Duration) time.Duration {
	if wait < PollInterval {
		return wait
	}
	return wait - (time.Since(pollOrigin)+wait)%PollInterval
}

// Sleep waits for d, and reports whether both ctx and the machine have lasted that long.
func Sleep(ctx context.Context, m Machine, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-m.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// CPUTime returns what a host process has used. It returns zero and false if the process has ended.
func CPUTime(pid int) (used time.Duration, ok bool) {
	const processClock = 2 // as in clock_getcpuclockid
	var clock unix.Timespec
	if unix.ClockGettime(int32(^pid<<3|processClock), &clock) != nil {
		return 0, false
	}
	return time.Duration(clock.Nano()), true
}

// TotalCPUTime adds up what those of the processes that still exist have used.
func TotalCPUTime(pids []int) (total time.Duration) {
	for _, pid := range pids {
		used, _ := CPUTime(pid)
		total += used
	}
	return total
}
