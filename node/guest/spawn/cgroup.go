package spawn

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Cgroups is the cgroup under which each process gets its own.
type Cgroups struct {
	dir  int // a descriptor, which still works if user code mounts over the path
	last atomic.Uint64
}

// MountCgroups mounts the cgroup v2 hierarchy on dir, unless it is there
// already, and makes a place in it for the sandbox's processes.
func MountCgroups(dir string) (*Cgroups, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
		if err := unix.Mount("cgroup2", dir, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return nil, fmt.Errorf("mounting cgroup2 on %s (needs CAP_SYS_ADMIN, and under gVisor --in-sandbox-cgroup=v2): %w", dir, err)
		}
	}
	parent := filepath.Join(dir, "skerry")
	if err := os.Mkdir(parent, 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.Open(parent, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", parent, err)
	}
	return &Cgroups{dir: fd}, nil
}

// freeze stops all the processes, or lets them go on.
func (c *Cgroups) freeze(frozen bool) error {
	fd, err := unix.Openat(c.dir, "cgroup.freeze", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening cgroup.freeze: %w", err)
	}
	defer unix.Close(fd)
	value := "0"
	if frozen {
		value = "1"
	}
	_, err = unix.Write(fd, []byte(value))
	return err
}

// A cgroup holds one process and its descendants. Names are never reused. The
// zero value stands for no cgroup.
type cgroup struct {
	parent int
	name   string
}

// create returns a new cgroup and a descriptor for it, which the caller closes.
func (c *Cgroups) create() (cgroup, int, error) {
	g := cgroup{parent: c.dir, name: strconv.FormatUint(c.last.Add(1), 10)}
	if err := unix.Mkdirat(g.parent, g.name, 0o755); err != nil {
		return g, -1, err
	}
	fd, err := unix.Openat(g.parent, g.name, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		g.remove()
	}
	return g, fd, err
}

func (g cgroup) kill() {
	if g.name == "" {
		return
	}
	fd, err := unix.Openat(g.parent, g.name+"/cgroup.kill", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return // it was empty, and has been removed
	}
	defer unix.Close(fd)
	_, _ = unix.Write(fd, []byte("1"))
}

// remove reports false if the cgroup still has processes.
func (g cgroup) remove() bool {
	return g.name == "" || !errors.Is(unix.Unlinkat(g.parent, g.name, unix.AT_REMOVEDIR), unix.EBUSY)
}
