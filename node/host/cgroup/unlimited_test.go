package cgroup

import (
	"bufio"
	"os/exec"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/tools/test/need"
)

func TestAnUnlimitedGroupFindsMeasuresAndEndsItsProcesses(t *testing.T) {
	need.Root(t)
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := filepath.Join(t.TempDir(), "groups")
	check(Unlimited(dir).CreateParent())
	defer func() { check(Unlimited(dir).Destroy(t.Context())) }()
	start := func(name string) *Group {
		group := Unlimited(dir).Child(name)
		ns, err := netns.New()
		check(err)
		defer ns.Close()
		check(group.Create(Limits{}))
		check(group.Track(ns.Path()))
		// Like a sentry, the process that stays has lost its parent and its session.
		cmd := exec.Command("setsid", "--fork", "sh", "-c", `x=$(yes | head -c 4000000); echo; kill -STOP $$`)
		stdout, err := cmd.StdoutPipe()
		check(err)
		check(group.Start(cmd, nil))
		_, err = bufio.NewReader(stdout).ReadString('\n')
		check(err)
		check(cmd.Wait())
		return group
	}
	start("first")
	second := start("second")

	first := Unlimited(dir).Child("first") // as a later agent finds it
	if used, _ := first.MemoryBytes(); len(first.PIDs()) != 1 || used < 4e6 {
		t.Errorf("the processes %v use %d bytes", first.PIDs(), used)
	}
	check(first.Destroy(t.Context()))
	if left := Unlimited(dir).Children(); len(left) != 1 || len(second.PIDs()) != 1 {
		t.Errorf("the groups %q are left, and the second has the processes %v", left, second.PIDs())
	}
}
