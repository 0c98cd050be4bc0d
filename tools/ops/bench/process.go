package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// CPUTime returns what a process has used so far, or zero if it has ended.
func CPUTime(pid int) time.Duration {
	const processClock = 2 // as in clock_getcpuclockid
	var clock unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|processClock), &clock)
	return time.Duration(clock.Nano())
}

// childrenCPUTime returns what the ended children of a process have used, or zero if it has ended itself.
func childrenCPUTime(pid int) time.Duration {
	const tick = 10 * time.Millisecond // USER_HZ
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	stat, _ := proc.Stat()
	return time.Duration(stat.CUTime+stat.CSTime) * tick
}

func totalCPUTime(pids []int) (used time.Duration) {
	for _, pid := range pids {
		used += CPUTime(pid)
	}
	return used
}

// coreShares returns how much of one core each set of processes takes for a time, in percent.
func coreShares(ctx context.Context, d time.Duration, sets ...[]int) []float64 {
	before := make([]time.Duration, len(sets))
	for i, pids := range sets {
		before[i] = totalCPUTime(pids)
	}
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	shares := make([]float64, len(sets))
	for i, pids := range sets {
		shares[i] = 100 * (totalCPUTime(pids) - before[i]).Seconds() / d.Seconds()
	}
	return shares
}

// Resident returns the bytes of a process's memory that no file backs, or zero if it has ended.
func Resident(pid int) int64 {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0
	}
	status, _ := proc.NewStatus()
	return int64(status.RssAnon + status.RssShmem)
}

// availableMB returns the host's MemAvailable, or zero if it cannot tell.
func availableMB() float64 {
	return meminfoMB(func(m procfs.Meminfo) *uint64 { return m.MemAvailable })
}

// slabMB returns the size of the kernel's caches of objects, or zero if it cannot tell.
func slabMB() float64 { return meminfoMB(func(m procfs.Meminfo) *uint64 { return m.Slab }) }

func meminfoMB(field func(procfs.Meminfo) *uint64) float64 {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return 0
	}
	mem, err := fs.Meminfo()
	if err != nil || field(mem) == nil {
		return 0
	}
	return float64(*field(mem)) / 1024
}

// processMB returns the PSS and the page tables of a process, or zero if it has ended.
func processMB(pid int) float64 {
	return float64(procBytes(pid, "smaps_rollup")["Pss"]+procBytes(pid, "status")["VmPTE"]) / (1 << 20)
}

// A footprint is the memory of one sandbox's host processes.
type footprint struct{ pssMB, privateMB float64 }

// footprintOf leaves out processes that have ended.
func footprintOf(pids []int) (f footprint, _ error) {
	for _, pid := range addressSpaces(pids) {
		rollup, err := readRollup(pid)
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
			continue
		}
		if err != nil {
			return footprint{}, err
		}
		f.pssMB += float64(rollup.Pss) / (1 << 20)
		f.privateMB += float64(rollup.PrivateClean+rollup.PrivateDirty) / (1 << 20)
	}
	return f, nil
}

func readRollup(pid int) (procfs.ProcSMapsRollup, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcSMapsRollup{}, err
	}
	return proc.ProcSMapsRollup()
}

// addressSpaces returns one process for each address space, which several may share.
func addressSpaces(pids []int) (distinct []int) {
	const kcmpVM = 1
	for _, pid := range pids {
		isShared := slices.ContainsFunc(distinct, func(other int) bool {
			order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(pid), uintptr(other), kcmpVM, 0, 0, 0)
			return errno == 0 && order == 0
		})
		if !isShared {
			distinct = append(distinct, pid)
		}
	}
	return distinct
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
