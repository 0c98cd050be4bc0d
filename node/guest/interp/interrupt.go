package interp

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// interruptAttempts is how many times a cell is interrupted, evenly over the
// grace period, before its kernel may be killed.
const interruptAttempts = 5

// interruptWhenDone calls interrupt, with attempts counted from 0, if ctx ends
// before stop is called. No call is made or under way once stop has returned.
func (k *kernel) interruptWhenDone(ctx context.Context, interrupt func(attempt int)) (stop func()) {
	finished, quiet := make(chan struct{}), make(chan struct{})
	cancel := context.AfterFunc(ctx, func() {
		defer close(quiet)
		k.interruptUntil(finished, interrupt)
	})
	return func() {
		if !cancel() {
			close(finished)
			<-quiet
		}
	}
}

func (k *kernel) interruptUntil(finished <-chan struct{}, interrupt func(attempt int)) {
	for attempt := 0; attempt < interruptAttempts && k.alive(); attempt++ {
		interrupt(attempt)
		select {
		case <-finished:
			return
		case <-time.After(k.interruptGrace / interruptAttempts):
		}
	}
	// A long call into C sees no signal until it returns. The context's state is worth more
	// than that time, for as long as no other cell wants to run.
	for k.alive() && k.queue.Len() <= 1 {
		select {
		case <-finished:
			return
		case <-time.After(k.interruptGrace / interruptAttempts):
		}
	}
	k.kill(fmt.Sprintf("a cell ignored its interrupt for %v, so the interpreter was killed", k.interruptGrace))
}

// interruptOnceBegun is interruptWhenDone for a kernel that would miss an
// interrupt ahead of its cell. The first is delayed until begin is called.
func (k *kernel) interruptOnceBegun(ctx context.Context, interrupt func(attempt int)) (begin, stop func()) {
	begun, begin := context.WithCancel(context.Background())
	ended := make(chan struct{})
	stopAttempts := k.interruptWhenDone(ctx, func(attempt int) {
		if attempt == 0 {
			select {
			case <-begun.Done():
			case <-ended:
			case <-time.After(k.interruptGrace):
			}
		}
		if begun.Err() != nil {
			interrupt(attempt)
		}
	})
	return begin, func() {
		close(ended)
		stopAttempts()
	}
}

// interruptFollowers sends SIGINT to a process group, but for its leader. A
// signal to the whole group could be handled late, by another of the leader's threads.
func interruptFollowers(leader int) {
	for _, pid := range listProcesses() {
		if group, err := unix.Getpgid(pid); err == nil && group == leader && pid != leader {
			_ = unix.Kill(pid, unix.SIGINT) // it may have ended meanwhile
		}
	}
}

// interruptNewChildren signals what parent has started since the processes in
// before were listed, which spares earlier cells' jobs. From the third attempt
// on it kills them, so that a stubborn program does not cost the context its state.
func interruptNewChildren(parent int, before []int, attempt int) {
	signal := unix.SIGINT
	if attempt >= 2 {
		signal = unix.SIGKILL
	}
	children := make(map[int][]int)
	for _, pid := range listProcesses() {
		if !slices.Contains(before, pid) {
			of := parentOf(pid)
			children[of] = append(children[of], pid)
		}
	}
	for queue := []int{parent}; len(queue) > 0; queue = queue[1:] {
		for _, pid := range children[queue[0]] {
			_ = unix.Kill(pid, signal) // it may have ended meanwhile
			queue = append(queue, pid)
		}
		delete(children, queue[0])
	}
}

func listProcesses() []int { return listIDs("/proc") }

func listThreads(pid int) []int { return listIDs(fmt.Sprintf("/proc/%d/task", pid)) }

func listIDs(dir string) (pids []int) {
	entries, _ := os.ReadDir(dir) // on an error, use what was read
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// parentOf returns 0 for a process that has ended.
func parentOf(pid int) (parent int) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	var state string
	_, _ = fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &parent)
	return parent
}
