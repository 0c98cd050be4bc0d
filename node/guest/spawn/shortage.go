package spawn

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"skerry.dev/skerry/node/guest/fulldisk"
	"skerry.dev/skerry/proto/guestpb"
)

// counter finds a number in lines of "name number".
func counter(text []byte, name string) uint64 {
	for line := range bytes.Lines(text) {
		if value, ok := bytes.CutPrefix(line, []byte(name+" ")); ok {
			n, _ := strconv.ParseUint(string(bytes.TrimSpace(value)), 10, 64)
			return n
		}
	}
	return 0
}

// LimitFor limits processes to what that much memory can hold. Zero changes nothing.
func (s *Spawner) LimitFor(memoryMB uint32) error {
	if memoryMB == 0 || s.cgroups == nil {
		return nil
	}
	return s.cgroups.setLimit(guestpb.ProcessLimit(memoryMB))
}

// memoryKills counts the processes that have been killed for memory, by us or by the kernel.
func (s *Spawner) memoryKills() uint64 {
	if !s.kernelKills {
		return s.killed.Load()
	}
	text, _ := os.ReadFile("/proc/vmstat")
	return s.killed.Load() + counter(text, "oom_kill")
}

// shortageOf says what the sandbox ran out of during the life of a process that has just failed.
func (s *Spawner) shortageOf(p *Process) string {
	switch {
	case s.memoryKills() > p.memoryKills:
		return "the sandbox ran out of memory, and its largest process was killed"
	case p.cgroup.refusedFork():
		limit := s.cgroups.limit.Load()
		return fmt.Sprintf("the sandbox ran out of processes: it allows %d with their threads, and %d for each command",
			limit, limit/2)
	case s.cgroups != nil:
		return fulldisk.Cause()
	}
	return ""
}

// commandMemory is what the processes of one command use.
type commandMemory struct {
	cgroup       cgroup
	processes    int
	pages        uint64 // of them all
	largest      int
	largestPages uint64
}

// maxSampled is how many processes of a command are measured. More are taken to be alike.
const maxSampled = 64

func measure(g cgroup) commandMemory {
	pids := g.processes()
	used := commandMemory{cgroup: g, processes: len(pids)}
	sample := pids[:min(len(pids), maxSampled)]
	for _, pid := range sample {
		pages := residentPages(pid)
		used.pages += pages
		if pages > used.largestPages {
			used.largest, used.largestPages = pid, pages
		}
	}
	used.pages = used.pages * uint64(len(pids)) / uint64(max(len(sample), 1))
	return used
}

// ResidentBytes is the memory that the process and all that it has started use now.
func (p *Process) ResidentBytes() int64 {
	return int64(measure(p.cgroup).pages) * int64(os.Getpagesize())
}

// FreeMemory is KillLargest, unless use has fallen well below what the node has measured. A
// late request would otherwise end the next largest process, after the culprit.
func (s *Spawner) FreeMemory(ctx context.Context, measuredMB int64) error {
	const fallMB, freeingTime = 128, 2 * time.Second
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		var info syscall.Sysinfo_t
		if err := syscall.Sysinfo(&info); err != nil {
			return err
		}
		totalMB := int64(info.Totalram) * int64(info.Unit) >> 20
		usedMB := totalMB - int64(info.Freeram)*int64(info.Unit)>>20
		if usedMB+fallMB < min(measuredMB, totalMB) {
			return nil
		}
		// Memory that no process has may be that of a culprit which has only just ended.
		if s.residentMB() >= usedMB/4 || time.Since(began) > freeingTime {
			return s.KillLargest(ctx)
		}
	}
}

// residentMB is what all commands and containers use.
func (s *Spawner) residentMB() int64 {
	var pages uint64
	for _, g := range s.allCgroups() {
		pages += measure(g).pages
	}
	return int64(pages) * int64(os.Getpagesize()) >> 20
}

func (s *Spawner) allCgroups() []cgroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	groups := slices.Concat(s.lingering, s.delegatedCgroups())
	for _, p := range s.running {
		groups = append(groups, p.cgroup)
	}
	return groups
}

// KillLargest kills the largest process of the command that uses the most memory, and
// waits until that has ended. Of very many small ones, it kills all.
func (s *Spawner) KillLargest(ctx context.Context) error {
	var worst commandMemory
	for _, g := range s.allCgroups() {
		if used := measure(g); used.pages > worst.pages {
			worst = used
		}
	}
	if worst.largest == 0 {
		return errors.New("no process is left to kill")
	}
	s.killed.Add(1)
	if worst.processes > maxSampled && worst.largestPages < worst.pages/8 {
		worst.cgroup.kill()
	} else {
		_ = syscall.Kill(worst.largest, syscall.SIGKILL) // it may have just ended
	}
	for residentPages(worst.largest) > 0 && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}

func residentPages(pid int) uint64 {
	text, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/statm")
	if fields := bytes.Fields(text); len(fields) > 1 {
		pages, _ := strconv.ParseUint(string(fields[1]), 10, 64)
		return pages
	}
	return 0
}
