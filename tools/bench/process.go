package bench

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/region/identity"
	"skerry.dev/skerry/tools/dev"
)

// CPUTime returns what a process has used so far, or zero if it has ended.
func CPUTime(pid int) time.Duration {
	const processClock = 2 // as in clock_getcpuclockid
	var clock unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|processClock), &clock)
	return time.Duration(clock.Nano())
}

// Resident returns the bytes of a process's memory that no file holds, or zero if it has ended.
func Resident(pid int) int64 {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := proc.NewStatus()
	return int64(status.RssAnon + status.RssShmem)
}

type process = dev.Process

// processes returns those of the world that have one of the roles, and are in a region or in none.
func (r *run) processes(region string, roles ...identity.Role) ([]process, error) {
	all, err := dev.Processes(r.World)
	return slices.DeleteFunc(all, func(p process) bool { return p.Region != "" && p.Region != region || !slices.Contains(roles, p.Role) }), err
}

// machines returns the processes of every sandbox on this host, by its cgroup.
func machines() (map[string][]int, error) {
	all, err := procfs.AllProcs()
	found := map[string][]int{}
	for _, p := range all {
		groups, _ := p.Cgroups() // it may have ended
		for _, g := range groups {
			if strings.HasPrefix(path.Base(path.Dir(g.Path)), instance.GroupPrefix) {
				found[path.Base(g.Path)] = append(found[path.Base(g.Path)], p.PID)
				break
			}
		}
	}
	return found, err
}

func cpuOf(pids []int) (used time.Duration) {
	for _, pid := range pids {
		used += CPUTime(pid)
	}
	return used
}
