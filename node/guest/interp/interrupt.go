package interp

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// interruptAttempts is how many times a cell is interrupted, evenly over the
// grace period, before its kernel is killed.
const interruptAttempts = 5

// interruptWhenDone interrupts the running cell if ctx ends before stop is called.
//
// An interrupt cannot reach a later cell. No signal is sent after stop returns,
// and each is aimed at the thread that reads requests, which therefore handles
// it before it sees the next one. Nor is one lost by arriving before its cell
// begins: the kernel then finds the word "interrupt" behind the request.
func (k *kernel) interruptWhenDone(ctx context.Context) (stop func()) {
	finished, quiet := make(chan struct{}), make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		defer close(quiet)
		k.interruptUntil(finished)
	})
	return func() {
		if !cancel() {
			close(finished)
			<-quiet
		}
	}
}

func (k *kernel) interruptUntil(finished <-chan struct{}) {
	// Errors here mean that the kernel has ended, which its reader reports.
	_ = k.send([]byte("interrupt\n"))
	for attempt := 0; attempt < interruptAttempts && k.alive(); attempt++ {
		_ = unix.Tgkill(k.pid, k.pid, unix.SIGINT)
		if attempt > 0 {
			// The cell may be in os.system, which ignores SIGINT until its child
			// ends. This comes second because it also stops earlier cells' jobs.
			interruptFollowers(k.pid)
		}
		select {
		case <-finished:
			return
		case <-time.After(k.interruptGrace / interruptAttempts):
		}
	}
	k.kill(fmt.Sprintf("a cell ignored its interrupt for %v, so the interpreter was killed", k.interruptGrace))
}

// interruptFollowers sends SIGINT to a process group, but for its leader. A
// signal to the whole group could be handled late, by another of the leader's threads.
func interruptFollowers(leader int) {
	entries, _ := os.ReadDir("/proc") // on an error, use what was read
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || pid == leader {
			continue
		}
		if group, err := unix.Getpgid(pid); err == nil && group == leader {
			_ = unix.Kill(pid, unix.SIGINT) // it may have ended meanwhile
		}
	}
}
