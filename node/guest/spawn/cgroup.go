package spawn

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/guestpb"
)

const cgroupsName = "skerry"

// Cgroups is the cgroup under which each process gets its own.
type Cgroups struct {
	dir   int // a descriptor, which still works if user code mounts over the path
	last  atomic.Uint64
	limit atomic.Uint32 // on processes
}

// MountCgroups mounts the cgroup v2 hierarchy on dir, unless it is there
// already, and makes a place in it for the sandbox's processes.
func MountCgroups(dir string) (*Cgroups, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil || stat.Type != unix.CGROUP2_SUPER_MAGIC {
		if err := unix.Mount("cgroup2", dir, "cgroup2", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
			return nil, fmt.Errorf(
				"mounting cgroup2 on %s (needs CAP_SYS_ADMIN, and under gVisor --in-sandbox-cgroup=v2): %w", dir, err)
		}
	}
	parent := filepath.Join(dir, cgroupsName)
	if err := os.Mkdir(parent, 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.Open(parent, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening %s: %w", parent, err)
	}
	c := &Cgroups{dir: fd}
	err = errors.Join(
		writeAt(fd, "../cgroup.subtree_control", "+pids"),
		writeAt(fd, "cgroup.subtree_control", "+pids"),
		c.setLimit(guestpb.MaxProcesses),
	)
	// All of them together then weigh no more than the daemon, where the kernel can tell.
	_ = writeAt(fd, "../cgroup.subtree_control", "+cpu")
	return c, err
}

func (c *Cgroups) setLimit(processes uint32) error {
	c.limit.Store(processes)
	return writeAt(c.dir, "pids.max", strconv.Itoa(int(processes)))
}

func writeAt(dir int, name, value string) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		_, err = unix.Write(fd, []byte(value))
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", name, err)
	}
	return nil
}

// freeze stops all the processes, or lets them go on.
func (c *Cgroups) freeze(frozen bool) error {
	if frozen {
		return writeAt(c.dir, "cgroup.freeze", "1")
	}
	return writeAt(c.dir, "cgroup.freeze", "0")
}

// CPUTime returns what all processes have used so far.
func (s *Spawner) CPUTime() (time.Duration, error) {
	if s.cgroups == nil {
		return 0, errors.New("there are no cgroups to measure")
	}
	stat := cgroup{parent: s.cgroups.dir, name: "."}.read("cpu.stat")
	if len(stat) == 0 {
		return 0, errors.New("cpu.stat cannot be read")
	}
	return time.Duration(counter(stat, "usage_usec")) * time.Microsecond, nil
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
	fd := -1
	err := writeAt(g.parent, g.name+"/pids.max", strconv.Itoa(int(c.limit.Load()/2)))
	if err == nil {
		fd, err = unix.Openat(g.parent, g.name, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		g.remove()
	}
	return g, fd, err
}

func (g cgroup) kill() {
	if g.name != "" {
		_ = writeAt(g.parent, g.name+"/cgroup.kill", "1") // it may have been empty, and removed
	}
}

// read returns nothing if the cgroup has been removed.
func (g cgroup) read(file string) []byte {
	if g.name == "" {
		return nil
	}
	fd, err := unix.Openat(g.parent, g.name+"/"+file, unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), file)
	defer f.Close()
	text, _ := io.ReadAll(f)
	return text
}

// refusedFork reports whether the cgroup has met a limit on processes.
func (g cgroup) refusedFork() bool { return counter(g.read("pids.events"), "max") > 0 }

func (g cgroup) processes() (pids []int) {
	for field := range bytes.FieldsSeq(g.read("cgroup.procs")) {
		if pid, err := strconv.Atoi(string(field)); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// remove reports false if the cgroup still has processes.
func (g cgroup) remove() bool {
	return g.name == "" || !errors.Is(unix.Unlinkat(g.parent, g.name, unix.AT_REMOVEDIR), unix.EBUSY)
}
