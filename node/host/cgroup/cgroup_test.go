package cgroup

import (
	"context"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/tools/test/need"
)

// These tests use whichever version the host has.

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newGroup(t *testing.T, limits Limits) (parent, group *Group) {
	need.Root(t)
	parent, err := Find("skerry-test-" + ids.Random())
	check(t, err)
	t.Logf("cgroup v%d", parent.Version())
	t.Cleanup(func() { check(t, parent.Destroy(context.Background())) })
	check(t, parent.CreateParent())
	group = parent.Child("machine")
	check(t, group.Create(limits))
	return parent, group
}

func start(t *testing.T, group *Group, script string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
	cmd.Stderr = new(strings.Builder)
	check(t, group.Start(cmd, nil))
	return cmd
}

func TestDestroyEndsWhatEscapedItsParent(t *testing.T) {
	parent, group := newGroup(t, Limits{CPUs: 1, MemoryBytes: 64 << 20, Tasks: 100})
	check(t, start(t, group, "(setsid sleep 600 >/dev/null 2>&1 &)").Wait())
	check(t, group.SetIdle(true))
	check(t, group.SetIdle(false))
	pids := group.PIDs()
	reopened, ok := Reopen(parent.Dirs())
	if len(pids) != 1 || !ok || strings.Join(reopened.Children(), " ") != "machine" {
		t.Fatalf("found processes %v, and the group again: %v", pids, ok)
	}
	check(t, reopened.Destroy(t.Context()))
	proc, _ := procfs.NewProc(pids[0])
	if args, _ := proc.CmdLine(); len(args) > 0 {
		t.Errorf("%v is still running", args)
	}
	if _, ok := Reopen(parent.Dirs()); ok {
		t.Error("the group is still there")
	}
}

func TestMemoryLimit(t *testing.T) {
	_, group := newGroup(t, Limits{CPUs: 1, MemoryBytes: 32 << 20, Tasks: 100})
	if limit, _ := group.MemoryLimit(); limit != 32<<20 || group.OOMKilled() {
		t.Fatalf("the limit is %d", limit)
	}
	err := start(t, group, "exec dd if=/dev/zero of=/dev/null bs=128M count=1").Wait()
	if err == nil || !group.OOMKilled() {
		t.Errorf("128 MB in 32 gave %v", err)
	}
}

func TestTaskLimit(t *testing.T) {
	_, group := newGroup(t, Limits{CPUs: 1, MemoryBytes: 64 << 20, Tasks: 8})
	err := start(t, group, "for i in $(seq 20); do sleep 600 >/dev/null 2>&1 & done").Wait()
	if n := len(group.PIDs()); err == nil || n == 0 || n > 8 {
		t.Errorf("%d processes run: %v", n, err)
	}
	if bytes, err := group.MemoryBytes(); err != nil || bytes < 0 || bytes > 64<<20 {
		t.Errorf("they use %d bytes: %v", bytes, err)
	}
}

func TestCPULimit(t *testing.T) {
	_, group := newGroup(t, Limits{CPUs: 1, MemoryBytes: 64 << 20, Tasks: 100})
	began := time.Now()
	cmd := start(t, group, "for i in 1 2 3 4; do timeout 2 sh -c 'while :; do :; done' & done; wait")
	check(t, cmd.Wait())
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	// A busy host can only lower this.
	if cpus := float64(usage.Utime.Nano()+usage.Stime.Nano()) / float64(time.Since(began)); cpus <= 0 || cpus > 1.2 {
		t.Errorf("a group of one CPU used %.2f", cpus)
	}
}
