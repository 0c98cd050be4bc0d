// Package fault lets a drill inject a fault into a process of a live deployment. Each fault
// ends by itself, even if the drill dies.
package fault

import (
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/membership/lease"
)

// Delay is how long a fault waits to start. In that time the request reaches every process
// that it is for, and their answers get back.
const Delay = 500 * time.Millisecond

// A Switch holds the faults of one process. The zero value has none.
type Switch struct {
	cutUntil atomic.Int64
}

// Inject starts a fault after Delay.
func (s *Switch) Inject(f *nodepb.Fault, logger *slog.Logger) error {
	duration := time.Duration(f.GetDurationMs()) * time.Millisecond
	if f.GetDurationMs() < 1000 || f.DurationMs > api.MaxFaultSeconds*1000 {
		return fmt.Errorf("a fault lasts from 1 to %d seconds", api.MaxFaultSeconds)
	}
	logger.Warn("a drill injects a fault", "kind", f.Kind.String(), "duration", duration)
	time.AfterFunc(Delay, func() {
		if f.Kind == nodepb.Fault_KIND_CUT {
			s.cutUntil.Store(int64(lease.Now().Add(duration)))
			return
		}
		if err := stall(duration); err != nil {
			logger.Error("the drill's fault was not injected", "error", err)
		}
	})
	return nil
}

// sigevent is the kernel's struct of that name, which has 64 bytes.
type sigevent struct {
	value          uint64
	signal, notify int32 // zero sends the signal to the process
	_              [48]byte
}

// stall stops this process, once the kernel has been told when to continue it. The
// timer repeats, in case it fires before the stop.
func stall(duration time.Duration) error {
	var timer int32
	event := sigevent{signal: int32(unix.SIGCONT)}
	_, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE,
		unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer)))
	if errno != 0 {
		return errno
	}
	defer unix.Syscall(unix.SYS_TIMER_DELETE, uintptr(timer), 0, 0) //nolint:errcheck // it exists
	when := unix.ItimerSpec{Value: unix.NsecToTimespec(int64(duration)), Interval: unix.Timespec{Sec: 1}}
	_, _, errno = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&when)), 0, 0, 0)
	if errno != 0 {
		return errno
	}
	// Other threads take a moment to stop, and this one must not delete the timer before.
	ended := time.After(duration)
	err := unix.Kill(os.Getpid(), unix.SIGSTOP)
	<-ended
	return err
}
