package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/tools/ops/dev"
)

// A world is a deployment that `skerry dev` runs on this host, so that its processes can be measured.
type world struct{ dir string }

// processes returns the processes that have one of the roles, and are in the region or, like the gateway, in none.
func (w world) processes(region string, roles ...identity.Role) ([]dev.Process, error) {
	all, err := dev.Processes(w.dir)
	return slices.DeleteFunc(all, func(p dev.Process) bool {
		elsewhere := p.Region != "" && p.Region != region
		return elsewhere || !slices.Contains(roles, p.Role)
	}), err
}

// sandboxPIDs returns the host processes of each sandbox.
func (w world) sandboxPIDs() (sandboxes [][]int, _ error) {
	processes, err := dev.Processes(w.dir)
	if err != nil {
		return nil, err
	}
	for _, p := range processes {
		if p.Role != identity.Node {
			continue
		}
		host := &nodepb.Host{}
		if err := stored.Read(filepath.Join(w.dir, p.Name, "host"), host, nodepb.Format); err != nil {
			return nil, err
		}
		lists, _ := filepath.Glob(filepath.Join(host.PidsCgroup, "*", "cgroup.procs")) // the pattern is valid
		for _, list := range lists {
			if pids := readPIDs(list); len(pids) > 0 {
				sandboxes = append(sandboxes, pids)
			}
		}
	}
	return sandboxes, nil
}

func readPIDs(path string) (pids []int) {
	text, _ := os.ReadFile(path) // the sandbox may have ended
	for field := range strings.FieldsSeq(string(text)) {
		pid, _ := strconv.Atoi(field) // the kernel wrote it
		pids = append(pids, pid)
	}
	return pids
}

// cpuTime returns what the world's processes and sandboxes have used so far.
// That includes their children that have ended, such as the runtime's commands.
func (w world) cpuTime() (used time.Duration, _ error) {
	processes, err := dev.Processes(w.dir)
	if err != nil {
		return 0, err
	}
	sandboxes, err := w.sandboxPIDs()
	if err != nil {
		return 0, err
	}
	pids := slices.Concat(sandboxes...)
	for _, p := range processes {
		pids = append(pids, p.PID)
	}
	for _, pid := range pids {
		used += CPUTime(pid) + childrenCPUTime(pid)
	}
	return used, nil
}

// coreShare returns how much of one core the world takes for a time, in percent.
func (w world) coreShare(ctx context.Context, d time.Duration) (float64, error) {
	before, err := w.cpuTime()
	if err != nil {
		return 0, err
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	after, err := w.cpuTime()
	return 100 * (after - before).Seconds() / d.Seconds(), err
}

// settledMemoryMB returns the host memory of all the world's sandboxes, once the deployment's pools are full.
//
// That is their PSS, in which a page of a file counts once however many map it, and their
// page tables. A memfd counts in full in place of its mapped pages, since its other pages
// cannot be reclaimed either. Page cache that no sandbox maps is left out.
func (w world) settledMemoryMB(ctx context.Context, d *deployment) (float64, error) {
	if err := d.awaitAllPools(ctx); err != nil {
		return 0, err
	}
	time.Sleep(settle)
	sandboxes, err := w.sandboxPIDs()
	if err != nil {
		return 0, fmt.Errorf("listing the sandboxes' processes: %w", err)
	}
	var total int64
	memfds := map[uint64]int64{}
	for _, pids := range sandboxes {
		for _, pid := range addressSpaces(pids) {
			rollup := procBytes(pid, "smaps_rollup")
			total += rollup["Pss"] - rollup["Pss_Shmem"] + procBytes(pid, "status")["VmPTE"]
			addMemfds(memfds, pid)
		}
	}
	for _, size := range memfds {
		total += size
	}
	return float64(total) / (1 << 20), nil
}
