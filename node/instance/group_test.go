package instance

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/tools/test/need"
)

func TestAHostKeepsItsCgroupWhileSandboxesAreInIt(t *testing.T) {
	need.Root(t)
	dir := t.TempDir()
	name, err := groupName(dir)
	storedtest.Check(t, err)
	elsewhere, err := cgroup.Find("skerry-test-" + ids.Random())
	storedtest.Check(t, err)
	t.Cleanup(func() {
		storedtest.Check(t, Purge(context.Background(), dir))
		storedtest.Check(t, elsewhere.Destroy(context.Background()))
	})
	old := elsewhere.Child(name)
	for _, group := range []*cgroup.Group{elsewhere, old, old.Child("m1")} {
		storedtest.Check(t, group.CreateParent())
	}
	dirs, machine := old.Dirs(), filepath.Join(dir, machinesDir, "m1")
	storedtest.Check(t, stored.Write(filepath.Join(dir, hostFile), &nodepb.Host{
		Format: nodepb.Format, CpuCgroup: dirs.CPU, MemoryCgroup: dirs.Memory, PidsCgroup: dirs.PIDs,
	}))
	storedtest.Check(t, os.MkdirAll(machine, 0o700))
	storedtest.Check(t, WriteClaim(machine, &nodepb.Claim{Format: nodepb.Format}))

	group, err := openGroup(dir)
	storedtest.Check(t, err)
	if group.Dirs() != dirs || len(group.Children()) != 1 {
		t.Fatalf("with a sandbox in %v, the host has %v", dirs, group.Dirs())
	}
	storedtest.Check(t, RemoveClaim(machine))
	group, err = openGroup(dir)
	storedtest.Check(t, err)
	if _, isLeft := cgroup.Reopen(dirs); isLeft || group.Dirs() == dirs {
		t.Errorf("with no sandbox, the host has %v, and its old group is left: %v", group.Dirs(), isLeft)
	}
}

// Or a node that starts would take the other's sandboxes for its own leftovers, and end them.
func TestTwoDirectoriesAtOnePathHaveTwoCgroups(t *testing.T) {
	dir, names := filepath.Join(t.TempDir(), "node"), map[string]bool{}
	for _, aside := range []string{"-1", "-2"} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		for range 2 {
			name, err := groupName(dir)
			names[name] = true
			if err != nil {
				t.Fatal(err)
			}
		}
		if err := os.Rename(dir, dir+aside); err != nil {
			t.Fatal(err)
		}
	}
	if len(names) != 2 {
		t.Error(names)
	}
}
