package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// settledMemoryMB returns the host memory of all the world's sandboxes, once its pools are full.
//
// That is their PSS, in which a page of a file counts once however many map it, and their
// page tables. A memfd counts in full in place of its mapped pages, since the others
// cannot be reclaimed either. Page cache that no sandbox maps is left out.
func (r *run) settledMemoryMB(ctx context.Context) (float64, error) {
	if err := r.awaitAllCalm(ctx); err != nil {
		return 0, err
	}
	time.Sleep(settle)
	groups, err := r.machines()
	var total int64
	memfds := map[uint64]int64{}
	for _, pids := range groups {
		for _, pid := range addressSpaces(pids) {
			rollup := procBytes(pid, "smaps_rollup")
			total += rollup["Pss"] - rollup["Pss_Shmem"] + procBytes(pid, "status")["VmPTE"]
			addMemfds(memfds, pid)
		}
	}
	for _, size := range memfds {
		total += size
	}
	return float64(total) / (1 << 20), err
}

// procBytes returns the sizes in one of a process's files in /proc, or none if it has ended.
func procBytes(pid int, file string) map[string]int64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	sizes := map[string]int64{}
	for line := range strings.Lines(string(text)) {
		fields := strings.Fields(line)
		if len(fields) == 3 && fields[2] == "kB" {
			kB, _ := strconv.ParseInt(fields[1], 10, 64) // the kernel wrote it
			sizes[strings.TrimSuffix(fields[0], ":")] = kB << 10
		}
	}
	return sizes
}

// addMemfds adds the bytes allocated to each memfd that a process has open, by its inode.
func addMemfds(sizes map[uint64]int64, pid int) {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is valid
	for _, path := range paths {
		target, _ := os.Readlink(path) // it may have been closed
		if !strings.HasPrefix(target, "/memfd:") {
			continue
		}
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err == nil {
			sizes[stat.Ino] = stat.Blocks * 512
		}
	}
}
