package cgroup

import (
	"errors"
	"fmt"
	"math"
	"strconv"
)

// Memory is what a group uses and cannot be reclaimed, in bytes.
type Memory struct {
	// Private is the processes' heaps and stacks.
	Private int64
	// Shared is in memfds and tmpfs files.
	Shared int64
	// Unwritten is page cache that has yet to reach the disk.
	Unwritten int64
}

// Memory returns what the group and its children use.
func (g *Group) Memory() (Memory, error) {
	if g.tracker != nil {
		return g.tracker.memory(), nil
	}
	stat, err := readCounters(g.memory, "memory.stat")
	if g.v2 {
		unwritten := stat["file_dirty"] + stat["file_writeback"]
		return Memory{Private: stat["anon"], Shared: stat["shmem"], Unwritten: unwritten}, err
	}
	unwritten := stat["total_dirty"] + stat["total_writeback"]
	return Memory{Private: stat["total_rss"], Shared: stat["total_shmem"], Unwritten: unwritten}, err
}

// MemoryBytes returns the sum of Private and Shared.
func (g *Group) MemoryBytes() (int64, error) {
	used, err := g.Memory()
	return used.Private + used.Shared, err
}

// noLimit is less than what v1 shows for none, which depends on the page size.
const noLimit = math.MaxInt64 / 2

func (g *Group) memoryLimitFile() string {
	if g.v2 {
		return "memory.max"
	}
	return "memory.limit_in_bytes"
}

// MemoryLimit returns the group's own limit, if it has one.
func (g *Group) MemoryLimit() (limit int64, ok bool) {
	limit, err := strconv.ParseInt(readText(g.memory, g.memoryLimitFile()), 10, 64) // a root has none
	return limit, err == nil && limit < noLimit
}

// SetMemoryLimit changes the limit, and allows no swap. Under v2, a limit below what the
// group uses kills it.
func (g *Group) SetMemoryLimit(bytes int64) error {
	if g.tracker != nil {
		return nil
	}
	limit := strconv.FormatInt(bytes, 10)
	if g.v2 {
		return errors.Join(write(g.memory, "memory.max", limit), optional(write(g.memory, "memory.swap.max", "0")))
	}
	// The limit with swap may never be the lower of the two.
	files := []string{"memory.limit_in_bytes", "memory.memsw.limit_in_bytes"}
	if before, ok := g.MemoryLimit(); ok && bytes > before {
		files[0], files[1] = files[1], files[0]
	}
	for _, file := range files {
		if err := optional(write(g.memory, file, limit)); err != nil {
			return fmt.Errorf("limiting a cgroup's memory: %w", err)
		}
	}
	return nil
}

// OOMKilled reports whether the kernel has killed a process of the group for memory.
func (g *Group) OOMKilled() bool {
	file := "memory.oom_control"
	if g.v2 {
		file = "memory.events"
	}
	events, _ := readCounters(g.memory, file)
	return events["oom_kill"] > 0
}

// SetOOMScore sets oom_score_adj for the group's processes, whose children inherit it. The
// kernel kills those with the highest first.
func (g *Group) SetOOMScore(score int) {
	for _, pid := range g.PIDs() {
		setOOMScore(pid, score)
	}
}

func setOOMScore(pid, score int) {
	_ = write("/proc/"+strconv.Itoa(pid), "oom_score_adj", strconv.Itoa(score)) // it may have just ended
}

// OwnLimitReached reports whether the group has ever used all of its own limit. If not, what
// the kernel has killed there was for an ancestor's or the host's memory.
func (g *Group) OwnLimitReached() bool {
	if g.v2 {
		events, _ := readCounters(g.memory, "memory.events")
		return events["oom"] > 0
	}
	// Under v1 the page cache counts too, so this may be wrongly true.
	peak, _ := strconv.ParseInt(readText(g.memory, "memory.max_usage_in_bytes"), 10, 64)
	limit, _ := g.MemoryLimit()
	return peak >= limit-limit/64
}
