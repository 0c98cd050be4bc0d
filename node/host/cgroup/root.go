package cgroup

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/ids"
)

// Find names the top-level group called name, without making it.
//
// Under v1 it is below our own cgroup. Under v2 it is there too if that cgroup is a container's, or
// has been delegated to us. Otherwise it is in a scope of its own, which systemd delegates.
func Find(name string) (*Group, error) {
	mounts, own, err := readSelf()
	if err != nil {
		return nil, err
	}
	cpu, memory, pids := v1Dir("cpu", mounts, own), v1Dir("memory", mounts, own), v1Dir("pids", mounts, own)
	if cpu != "" && memory != "" && pids != "" {
		return (&Group{cpu: cpu, memory: memory, pids: pids}).Child(name), nil
	}
	t, ok := findTree(mounts, own)
	if !ok {
		return nil, errors.New("no mounted cgroup hierarchy has the cpu, memory and pids controllers")
	}
	group := unified(t.home(name)).Child(name)
	group.caller = t.own
	return group, nil
}

func readSelf() (mounts []*procfs.MountInfo, own []procfs.Cgroup, err error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, nil, err
	}
	if mounts, err = self.MountInfo(); err != nil {
		return nil, nil, err
	}
	own, err = self.Cgroups()
	return mounts, own, err
}

func v1Dir(controller string, mounts []*procfs.MountInfo, own []procfs.Cgroup) string {
	i := slices.IndexFunc(own, func(c procfs.Cgroup) bool { return slices.Contains(c.Controllers, controller) })
	if i < 0 {
		return ""
	}
	for _, mount := range mounts {
		if _, ok := mount.SuperOptions[controller]; ok && mount.FSType == "cgroup" {
			if dir, ok := dirIn(mount, own[i]); ok {
				return dir
			}
		}
	}
	return ""
}

func findTree(mounts []*procfs.MountInfo, own []procfs.Cgroup) (tree, bool) {
	i := slices.IndexFunc(own, func(c procfs.Cgroup) bool { return c.HierarchyID == 0 })
	for _, mount := range mounts {
		if i < 0 || mount.FSType != "cgroup2" || !hasControllers(mount.MountPoint) {
			continue
		}
		dir, ok := dirIn(mount, own[i])
		if !ok {
			dir = mount.MountPoint
		}
		return tree{top: mount.MountPoint, own: dir, hasSystemd: hasSystemd(), isDelegated: isDelegated}, true
	}
	return tree{}, false
}

// dirIn returns a cgroup's directory, if the mount shows it.
func dirIn(mount *procfs.MountInfo, c procfs.Cgroup) (string, bool) {
	rel, err := filepath.Rel(mount.Root, c.Path)
	return filepath.Join(mount.MountPoint, rel), err == nil && filepath.IsLocal(rel)
}

func unified(dir string) *Group { return &Group{v2: true, cpu: dir, memory: dir, pids: dir} }

// CreateParent makes the group as one that will have children. Under v2 that may move the
// processes of the cgroup above it, this one among them, into a leaf.
func (g *Group) CreateParent() error {
	if !g.v2 {
		return g.mkdir()
	}
	if unit, ok := g.scope(); ok && !g.hasParent() {
		if err := startScope(unit); err != nil {
			return err
		}
	}
	if err := enableControllers(filepath.Dir(g.cpu)); err != nil {
		return err
	}
	if err := g.mkdir(); err != nil {
		return err
	}
	return errors.Join(enableControllers(g.cpu), g.takeQuota())
}

// Probe returns the version of the cgroups that this process can limit, or why there are none.
func Probe(ctx context.Context) (version int, err error) {
	group, err := Find("skerry-probe-" + ids.Random())
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, group.Destroy(ctx)) }() // a second error would only repeat the first
	if err := group.CreateParent(); err != nil {
		return 0, err
	}
	return group.Version(), group.Child("probe").Create(Limits{CPUs: 1, MemoryBytes: 1 << 30, Tasks: 1})
}

// Dirs are a group's directories.
type Dirs struct {
	CPU, Memory, PIDs string
}

// Dirs returns where the group is.
func (g *Group) Dirs() Dirs { return Dirs{g.cpu, g.memory, g.pids} }

// Reopen returns the group at dirs, if it still exists.
func Reopen(dirs Dirs) (*Group, bool) {
	var fs unix.Statfs_t
	if unix.Statfs(dirs.PIDs, &fs) != nil {
		return nil, false
	}
	if fs.Type != unix.CGROUP_SUPER_MAGIC && fs.Type != unix.CGROUP2_SUPER_MAGIC {
		return nil, false
	}
	group := &Group{v2: fs.Type == unix.CGROUP2_SUPER_MAGIC, cpu: dirs.CPU, memory: dirs.Memory, pids: dirs.PIDs}
	if group.v2 {
		mounts, own, _ := readSelf() // without /proc there is no limit to be found
		t, _ := findTree(mounts, own)
		group.caller = t.own
	}
	return group, true
}
