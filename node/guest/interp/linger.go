package interp

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// A cell lingers after its last statement, for the output of the work that it has started. Python's
// and JavaScript's kernels wait for their own threads, tasks and timers. The daemon spends what is
// left of the time on processes.
const lingerPoll = 10 * time.Millisecond

// standingHelpers are in the command lines of processes that libraries keep for later use.
var standingHelpers = []string{"multiprocessing.resource_tracker", "multiprocessing.forkserver", ".loky."}

// A cellReport ends a cell in Python or JavaScript. Listing the processes would slow a
// trivial cell down, so these kernels say when there is a reason to.
type cellReport struct {
	Lingered float64 `json:"lingered"` // seconds
	Spawned  bool    `json:"spawned"`
	Before   []int   `json:"before"` // for cell.before, if the daemon has not listed them itself
}

// takeReport ignores an empty report, which is all that a request without a cell gets.
func (c *cell) takeReport(text string) {
	var report cellReport
	if c == nil || text == "" || json.Unmarshal([]byte(text), &report) != nil {
		return
	}
	c.Linger -= report.Lingered
	c.maySpawn = report.Spawned
	c.before = append(c.before, report.Before...)
}

// lingerWhile returns once busy is false, the cell's time is spent, or its client has left.
func (k *kernel) lingerWhile(ctx context.Context, c *cell, busy func() bool) {
	for last := time.Now(); c.Linger > 0 && ctx.Err() == nil && k.alive() && busy(); {
		time.Sleep(lingerPoll)
		c.Linger -= time.Since(last).Seconds()
		last = time.Now()
	}
}

// awaitProcesses lingers for the processes that a cell has started, and that can still print.
func (k *kernel) awaitProcesses(ctx context.Context, c *cell) {
	var silent []int
	someFound := false
	k.lingerWhile(ctx, c, func() bool {
		// One that has just ended may have left a child, so only a list with nothing new is the end.
		for range 10 {
			before := len(silent)
			k.processes = listProcesses()
			for _, pid := range k.processes {
				if slices.Contains(c.before, pid) || slices.Contains(silent, pid) {
					continue
				}
				someFound = true
				if k.canPrint(pid) && !k.isEarlierJobs(pid, c.before) && !isStandingHelper(pid) {
					return true
				}
				silent = append(silent, pid)
			}
			if len(silent) == before {
				break
			}
		}
		return false
	})
	if someFound {
		k.output.drain()
	}
}

// canPrint reports whether a process's stdout or stderr leads to the cell. That may be through
// a pipe which the kernel has put in place of its own, as ipykernel does.
func (k *kernel) canPrint(pid int) bool {
	ours := append(standardPipes(k.pid), k.output.pipeNames()...)
	return slices.ContainsFunc(standardPipes(pid), func(pipe string) bool { return slices.Contains(ours, pipe) })
}

// isEarlierJobs reports whether a new process is the work of one that an earlier cell started.
func (k *kernel) isEarlierJobs(pid int, before []int) bool {
	for depth := 0; pid != 0 && !slices.Contains(before, pid) && depth < 100; depth++ {
		pid = parentOf(pid)
	}
	return pid != k.pid && k.canPrint(pid)
}

func standardPipes(pid int) (names []string) {
	for fd := 1; fd <= 2; fd++ {
		if name, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); strings.HasPrefix(name, "pipe:") {
			names = append(names, name)
		}
	}
	return names
}

func isStandingHelper(pid int) bool {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // it may have ended
	return slices.ContainsFunc(standingHelpers, func(name string) bool { return bytes.Contains(command, []byte(name)) })
}
