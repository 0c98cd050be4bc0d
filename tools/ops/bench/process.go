package bench

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/tools/ops/dev"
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

// machines returns the processes of every sandbox of the world, by its cgroup.
func (r *run) machines() (map[string][]int, error) {
	world, err := dev.Processes(r.World)
	if err != nil {
		return nil, err
	}
	found := map[string][]int{}
	for _, p := range world {
		if p.Role != identity.Node {
			continue
		}
		host := &nodepb.Host{}
		if err := stored.Read(filepath.Join(r.World, p.Name, "host"), host, nodepb.Format); err != nil {
			return nil, err
		}
		lists, _ := filepath.Glob(filepath.Join(host.PidsCgroup, "*", "cgroup.procs")) // the pattern is valid
		for _, list := range lists {
			text, _ := os.ReadFile(list) // it may have ended
			for field := range strings.FieldsSeq(string(text)) {
				pid, _ := strconv.Atoi(field) // the kernel wrote it
				found[list] = append(found[list], pid)
			}
		}
	}
	return found, nil
}

// worldCPU returns what the world's processes and sandboxes have used so far.
// That includes their children that have ended, such as the runtime's commands.
func (r *run) worldCPU() (used time.Duration, _ error) {
	const tick = 10 * time.Millisecond // USER_HZ
	world, worldErr := dev.Processes(r.World)
	groups, groupsErr := r.machines()
	pids := slices.Concat(slices.Collect(maps.Values(groups))...)
	for _, p := range world {
		pids = append(pids, p.PID)
	}
	for _, pid := range pids {
		proc, err := procfs.NewProc(pid)
		if err != nil {
			continue // it has ended
		}
		stat, _ := proc.Stat()
		used += CPUTime(pid) + time.Duration(stat.CUTime+stat.CSTime)*tick
	}
	return used, errors.Join(worldErr, groupsErr)
}

// worldCoreShare returns how much of one core the world takes for a time, in percent.
func (r *run) worldCoreShare(ctx context.Context, d time.Duration) (float64, error) {
	before, err := r.worldCPU()
	if err != nil {
		return 0, err
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	after, err := r.worldCPU()
	return 100 * (after - before).Seconds() / d.Seconds(), err
}

func cpuOf(pids []int) (used time.Duration) {
	for _, pid := range pids {
		used += CPUTime(pid)
	}
	return used
}
