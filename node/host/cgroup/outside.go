package cgroup

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// lineage returns dir and all directories above it.
func lineage(dir string) (dirs []string) {
	for ; len(dir) > 1; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// beside returns the cgroups that this process is in, and the group is not. Their limits are
// meant for the group too, but the kernel does not apply them to it.
func (g *Group) beside() []string {
	above := lineage(g.memory)
	return slices.DeleteFunc(lineage(g.caller), func(dir string) bool { return slices.Contains(above, dir) })
}

// Outside returns the lowest memory limit on the group's ancestors and on this process, and the
// least that is unused of any of them. Both are math.MaxInt64 if there is no limit.
func (g *Group) Outside() (limit, unused int64) {
	limit, unused = math.MaxInt64, math.MaxInt64
	beside := g.beside()
	for _, dir := range slices.Concat(lineage(filepath.Dir(g.memory)), beside) {
		other := &Group{v2: g.v2, memory: dir}
		own, ok := other.MemoryLimit()
		if !ok {
			continue
		}
		used, _ := other.MemoryBytes() // its limit counts even so
		if slices.Contains(beside, dir) {
			ours, _ := g.MemoryBytes()
			used += ours
		}
		limit = min(limit, own)
		unused = min(unused, own-used)
	}
	if g.v2 {
		return limit, unused
	}
	// In a container, v1 hides the ancestors but shows their limit.
	stat, _ := readCounters(filepath.Dir(g.memory), "memory.stat")
	if inherited := stat["hierarchical_memory_limit"]; inherited > 0 && inherited < min(limit, noLimit) {
		limit = inherited
		unused = min(unused, inherited-stat["total_rss"]-stat["total_shmem"])
	}
	return limit, unused
}

// CPUQuota returns how many thousandths of a CPU the group and its ancestors allow, or math.MaxInt64.
func (g *Group) CPUQuota() (millis int64) { return g.lowestQuota(lineage(g.cpu)) }

func (g *Group) lowestQuota(dirs []string) (millis int64) {
	millis = math.MaxInt64
	for _, dir := range dirs {
		quota, period, _ := strings.Cut(readText(dir, "cpu.max"), " ")
		if !g.v2 {
			quota, period = readText(dir, "cpu.cfs_quota_us"), readText(dir, "cpu.cfs_period_us")
		}
		// No quota is "max" or -1, and a root has no such file.
		allowed, _ := strconv.ParseInt(quota, 10, 64)
		every, _ := strconv.ParseInt(period, 10, 64)
		if allowed > 0 && every > 0 {
			millis = min(millis, allowed*1000/every)
		}
	}
	return millis
}

// takeQuota gives a v2 group the quota of the cgroups beside it.
func (g *Group) takeQuota() error {
	const leastMillis = 10 // that the kernel accepts
	quota := "max"
	if millis := g.lowestQuota(g.beside()); millis != math.MaxInt64 {
		quota = strconv.FormatInt(max(millis, leastMillis)*cpuPeriod/1000, 10)
	}
	return write(g.cpu, "cpu.max", quota+" "+strconv.Itoa(cpuPeriod))
}

// CPUTime returns what the group and its children have used. It is zero under v1 if the
// controller cpuacct is mounted apart.
func (g *Group) CPUTime() time.Duration {
	if g.v2 {
		stat, _ := readCounters(g.cpu, "cpu.stat")
		return time.Duration(stat["usage_usec"]) * time.Microsecond
	}
	nanoseconds, _ := strconv.ParseInt(readText(g.cpu, "cpuacct.usage"), 10, 64)
	return time.Duration(nanoseconds)
}

// readText returns "" for a file that is missing.
func readText(dir, file string) string {
	text, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.TrimSpace(string(text))
}
