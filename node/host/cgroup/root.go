package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const enableControllers = "+cpu +memory +pids"

// Find names the top-level group called name, without making it.
//
// Under v2 it is directly below the root, since a cgroup with processes, such
// as ours, cannot have limited children. There it also survives a restart of
// our service. Under v1 it is below our own cgroup, whose limits then apply.
func Find(name string) (*Group, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	mounts, err := self.MountInfo()
	if err != nil {
		return nil, err
	}
	own, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	cpu, memory, pids := v1Dir("cpu", mounts, own), v1Dir("memory", mounts, own), v1Dir("pids", mounts, own)
	if cpu != "" && memory != "" && pids != "" {
		return (&Group{cpu: cpu, memory: memory, pids: pids}).Child(name), nil
	}
	for _, mount := range mounts {
		if dir := mount.MountPoint; mount.FSType == "cgroup2" && hasControllers(dir) {
			return (&Group{v2: true, cpu: dir, memory: dir, pids: dir}).Child(name), nil
		}
	}
	return nil, errors.New("no mounted cgroup hierarchy has the cpu, memory and pids controllers")
}

func v1Dir(controller string, mounts []*procfs.MountInfo, own []procfs.Cgroup) string {
	i := slices.IndexFunc(own, func(c procfs.Cgroup) bool { return slices.Contains(c.Controllers, controller) })
	if i < 0 {
		return ""
	}
	for _, mount := range mounts {
		if _, ok := mount.SuperOptions[controller]; ok && mount.FSType == "cgroup" {
			if rel, err := filepath.Rel(mount.Root, own[i].Path); err == nil && filepath.IsLocal(rel) {
				return filepath.Join(mount.MountPoint, rel)
			}
		}
	}
	return ""
}

func hasControllers(dir string) bool {
	text, _ := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	have := strings.Fields(string(text))
	return slices.Contains(have, "cpu") && slices.Contains(have, "memory") && slices.Contains(have, "pids")
}

// CreateParent makes the group, without limits, as one that will have children.
func (g *Group) CreateParent() error {
	if err := g.mkdir(); err != nil || !g.v2 {
		return err
	}
	for _, dir := range []string{filepath.Dir(g.cpu), g.cpu} {
		err := write(dir, "cgroup.subtree_control", enableControllers)
		if errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("cgroup %s has processes of its own, so it cannot have limited children; "+
				"in a container, share the host's cgroup namespace", dir)
		}
		if err != nil {
			return fmt.Errorf("enabling cgroup controllers: %w", err)
		}
	}
	return nil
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
	return &Group{fs.Type == unix.CGROUP2_SUPER_MAGIC, dirs.CPU, dirs.Memory, dirs.PIDs}, true
}
