package cgroup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/node/runtime/machine"
)

// Unlimited names a top-level group for a node that may write no cgroup. It and its children are
// plain folders. They start, find, measure and end processes as cgroups do, and limit nothing.
func Unlimited(dir string) *Group {
	return &Group{cpu: dir, memory: dir, pids: dir, tracker: &tracker{dir: dir}}
}

// Track tells an Unlimited group which network namespace is its machine's alone. It follows Create,
// and does nothing to any other group.
func (g *Group) Track(network string) error {
	if g.tracker == nil {
		return nil
	}
	ns, err := netns.Open(network)
	if err != nil {
		return err
	}
	defer ns.Close()
	return ns.Pin(g.tracker.pin())
}

// A tracker knows an unlimited group's processes by their network namespace. That is pinned in the
// group's folder, so that a later agent finds it, and its number is not given to another.
type tracker struct {
	dir string

	mu      sync.Mutex
	leaders []leader // nil until Memory has looked, and after a start
}

// A leader is a process whose parent is outside the group. Under gVisor it has all the memory.
type leader struct {
	procfs.Proc
	memfds []string // under /proc
}

func (t *tracker) pin() string { return filepath.Join(t.dir, "netns") }

func (t *tracker) start(cmd *exec.Cmd, prepare func() error) error {
	ns, err := os.Open(t.pin())
	if err != nil {
		return err
	}
	defer ns.Close()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leaders = nil
	return machine.Unconfined{}.Start(cmd, func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil || prepare == nil {
			return os.NewSyscallError("setns", err)
		}
		return prepare()
	})
}

func (t *tracker) has(pid int) bool {
	theirs, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	if err != nil {
		return false
	}
	ours, _ := os.Stat(t.pin()) // nil is the same as no file
	return os.SameFile(ours, theirs)
}

// members looks at every process of the host.
func (t *tracker) members() (pids []int) {
	procs, _ := procfs.AllProcs() // a node cannot start without /proc
	for _, proc := range procs {
		if t.has(proc.PID) {
			pids = append(pids, proc.PID)
		}
	}
	return pids
}

func (t *tracker) memory() (used Memory) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.leaders == nil || slices.ContainsFunc(t.leaders, func(l leader) bool { return !t.has(l.PID) }) {
		t.leaders = t.findLeaders()
	}
	for _, l := range t.leaders {
		status, _ := l.NewStatus() // it may have just ended
		used.Private += int64(status.RssAnon)
		for _, path := range l.memfds {
			var stat unix.Stat_t
			if isMemfd(path) && unix.Stat(path, &stat) == nil { // its number may be another file's by now
				used.Shared += stat.Blocks * 512
			}
		}
	}
	return used
}

func (t *tracker) findLeaders() []leader {
	leaders := []leader{}
	if _, err := os.Stat(t.pin()); err != nil {
		return leaders // as for a top-level group
	}
	pids := t.members()
	seen := map[uint64]bool{}
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			continue
		}
		if stat, err := proc.Stat(); err == nil && !slices.Contains(pids, stat.PPID) {
			leaders = append(leaders, leader{Proc: proc, memfds: findMemfds(pid, seen)})
		}
	}
	return leaders
}

// findMemfds leaves out those whose inodes have been seen, and adds the others'.
func findMemfds(pid int, seen map[uint64]bool) (memfds []string) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, path := range paths {
		var stat unix.Stat_t
		if isMemfd(path) && unix.Stat(path, &stat) == nil && !seen[stat.Ino] {
			seen[stat.Ino] = true
			memfds = append(memfds, path)
		}
	}
	return memfds
}

func isMemfd(descriptor string) bool {
	target, _ := os.Readlink(descriptor) // it may have been closed
	return strings.HasPrefix(target, "/memfd:")
}

// remove fails with EBUSY while the group has processes, as removing a cgroup does.
func (t *tracker) remove() error {
	if len(t.members()) > 0 {
		return unix.EBUSY
	}
	if err := netns.Unpin(t.pin()); err != nil {
		return err
	}
	return os.RemoveAll(t.dir)
}
