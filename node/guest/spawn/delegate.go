package spawn

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

// Delegate makes a cgroup in which a container engine may make its own, and returns its path in the
// hierarchy. Containers are then frozen, counted and killed for memory as commands are. They can
// have three quarters of the sandbox's processes, so that a command can still start.
func (s *Spawner) Delegate(name string) (string, error) {
	if s.cgroups == nil {
		return "", errors.New("there are no cgroups to delegate")
	}
	if err := unix.Mkdirat(s.cgroups.dir, name, 0o755); err != nil {
		return "", fmt.Errorf("making the cgroup %s: %w", name, err)
	}
	s.mu.Lock()
	s.delegated = append(s.delegated, name)
	s.mu.Unlock()
	limit := s.cgroups.limit.Load() / 4 * 3
	return path.Join("/", cgroupsName, name), writeAt(s.cgroups.dir, name+"/pids.max", strconv.Itoa(int(limit)))
}

// delegatedCgroups lists those that Delegate made, with all below them. The caller holds mu.
func (s *Spawner) delegatedCgroups() (groups []cgroup) {
	for _, top := range s.delegated {
		tree := os.DirFS("/proc/self/fd/" + strconv.Itoa(s.cgroups.dir))
		_ = fs.WalkDir(tree, top, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() { // one may be removed meanwhile
				groups = append(groups, cgroup{parent: s.cgroups.dir, name: name})
			}
			return nil
		})
	}
	return groups
}
