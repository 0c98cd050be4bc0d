// Package cgroup limits, measures and ends the host processes of a machine,
// under cgroup v1 or v2.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/runtime/machine"
)

// cpuPeriod is the kernel's default, in microseconds.
const cpuPeriod = 100_000

// A Group is one cgroup. Under v1 it has a directory in each controller's
// hierarchy; under v2 the three are the same.
type Group struct {
	v2                bool
	cpu, memory, pids string
	// caller is this process's own cgroup. Only a top-level group under v2 has it.
	caller  string
	tracker *tracker // nil unless the group is Unlimited
}

// Limits are the ceilings of a group.
type Limits struct {
	CPUs        int
	MemoryBytes int64
	Tasks       int // host processes and threads
}

// Version returns 1 or 2.
func (g *Group) Version() int {
	if g.v2 {
		return 2
	}
	return 1
}

// Child names a group inside g, which may or may not exist.
func (g *Group) Child(name string) *Group {
	if g.tracker != nil {
		return Unlimited(filepath.Join(g.pids, name))
	}
	return &Group{
		v2:     g.v2,
		cpu:    filepath.Join(g.cpu, name),
		memory: filepath.Join(g.memory, name),
		pids:   filepath.Join(g.pids, name),
	}
}

// Children returns the names of the groups inside g.
func (g *Group) Children() []string {
	var names []string
	for _, dir := range g.dirs() {
		entries, _ := os.ReadDir(dir) // a missing group has no children
		for _, entry := range entries {
			if entry.IsDir() {
				names = append(names, entry.Name())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (g *Group) dirs() []string { return slices.Compact([]string{g.cpu, g.memory, g.pids}) }

func (g *Group) mkdir() error {
	for _, dir := range g.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, os.ErrExist) {
			return fmt.Errorf("making a cgroup: %w", err)
		}
	}
	return nil
}

// Create makes the group, with limits.
func (g *Group) Create(l Limits) error {
	if err := g.mkdir(); err != nil || g.tracker != nil {
		return err
	}
	quota := strconv.Itoa(l.CPUs * cpuPeriod)
	memory := g.SetMemoryLimit(l.MemoryBytes)
	tasks := write(g.pids, "pids.max", strconv.Itoa(l.Tasks))
	if g.v2 {
		return errors.Join(tasks, memory,
			write(g.cpu, "cpu.max", quota+" "+strconv.Itoa(cpuPeriod)),
			// A machine that has lost one of its processes is of no use.
			write(g.memory, "memory.oom.group", "1"))
	}
	cpu := write(g.cpu, "cpu.cfs_quota_us", quota)
	if errors.Is(cpu, unix.EINVAL) {
		cpu = nil // v1 refuses a quota above an ancestor's, which then is the limit
	}
	return errors.Join(tasks, memory, cpu)
}

// SetIdle makes the group run only when its siblings leave a CPU free, or undoes that.
func (g *Group) SetIdle(idle bool) error {
	if g.tracker != nil {
		return nil
	}
	pick := func(on, off string) string {
		if idle {
			return on
		}
		return off
	}
	err := write(g.cpu, "cpu.idle", pick("1", "0"))
	switch {
	case !errors.Is(err, os.ErrNotExist):
		return err
	case g.v2: // before Linux 5.15, the lowest weight is the nearest thing
		return write(g.cpu, "cpu.weight", pick("1", "100"))
	default:
		return write(g.cpu, "cpu.shares", pick("2", "1024"))
	}
}

// OOMScore is the oom_score_adj of what a group starts. It makes the kernel kill any of those
// processes before one that has under half of the memory and no such score.
const OOMScore = 500

// Start starts cmd inside the group, so that it never runs outside. It implements
// machine.Group.
func (g *Group) Start(cmd *exec.Cmd, prepare func() error) error {
	if err := g.start(cmd, prepare); err != nil {
		return err
	}
	setOOMScore(cmd.Process.Pid, OOMScore)
	return nil
}

func (g *Group) start(cmd *exec.Cmd, prepare func() error) error {
	if g.tracker != nil {
		return g.tracker.start(cmd, prepare)
	}
	if g.v2 {
		dir, err := os.Open(g.cpu)
		if err != nil {
			return err
		}
		defer dir.Close()
		if cmd.SysProcAttr == nil {
			cmd.SysProcAttr = &unix.SysProcAttr{}
		}
		cmd.SysProcAttr.UseCgroupFD = true
		cmd.SysProcAttr.CgroupFD = int(dir.Fd())
		return machine.Unconfined{}.Start(cmd, prepare)
	}
	// A child inherits the cgroups of the thread that forks it. A thread that
	// moves itself ("0") also avoids a global lock that costs milliseconds.
	return machine.Unconfined{}.Start(cmd, func() error {
		for _, dir := range g.dirs() {
			if err := write(dir, "tasks", "0"); err != nil {
				return err
			}
		}
		if prepare == nil {
			return nil
		}
		return prepare()
	})
}

// PIDs returns the processes in the group, other than this one.
func (g *Group) PIDs() []int {
	// Under v1 we are listed while the thread that Start used is ending.
	return slices.DeleteFunc(g.members(), func(pid int) bool { return pid == os.Getpid() })
}

// members leaves out the processes of other PID namespaces. A missing group has none.
func (g *Group) members() (pids []int) {
	if g.tracker != nil {
		return g.tracker.members()
	}
	for field := range strings.FieldsSeq(readText(g.pids, "cgroup.procs")) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// Destroy kills every process in the group and its children, and removes them
// all, and the group's scope if it has one. It does nothing if the group does not exist.
func (g *Group) Destroy(ctx context.Context) error {
	if err := g.remove(ctx); err != nil {
		return err
	}
	if unit, ok := g.scope(); ok && g.hasParent() {
		return stopScope(ctx, unit)
	}
	return nil
}

func (g *Group) remove(ctx context.Context) error {
	for _, name := range g.Children() {
		if err := g.Child(name).remove(ctx); err != nil {
			return err
		}
	}
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := g.rmdir()
		if !errors.Is(err, unix.EBUSY) {
			return err
		}
		g.kill()
		select {
		case <-ctx.Done():
			return fmt.Errorf("processes of cgroup %s will not end: %w", g.pids, ctx.Err())
		case <-time.After(pause):
		}
	}
}

func (g *Group) kill() {
	if g.v2 && write(g.pids, "cgroup.kill", "1") == nil {
		return
	}
	// Open first and list again, so that a reused PID is never signalled.
	opened := map[int]int{}
	for _, pid := range g.PIDs() {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			opened[pid] = fd
			defer unix.Close(fd)
		}
	}
	for _, pid := range g.PIDs() {
		if fd, ok := opened[pid]; ok {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) // it may have just ended
		}
	}
}

func (g *Group) rmdir() error {
	if g.tracker != nil {
		return g.tracker.remove()
	}
	for _, dir := range g.dirs() {
		if err := optional(unix.Rmdir(dir)); err != nil {
			return fmt.Errorf("removing cgroup %s: %w", dir, err)
		}
	}
	return nil
}

func write(dir, file, value string) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}

// optional forgives the absence of a file.
func optional(err error) error {
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// readCounters parses a file of "name number" lines.
func readCounters(dir, file string) (map[string]int64, error) {
	text, err := os.ReadFile(filepath.Join(dir, file))
	counters := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if n, err := strconv.ParseInt(value, 10, 64); err == nil {
			counters[name] = n
		}
	}
	return counters, err
}
