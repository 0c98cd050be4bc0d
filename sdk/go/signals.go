package skerry

import (
	"fmt"
	"slices"
)

// linuxSignals are what a sandbox calls the signals from 1 on. Other systems number and
// name them differently, so this host's own table will not do.
var linuxSignals = []string{
	"hangup", "interrupt", "quit", "illegal instruction", "trace/breakpoint trap",
	"aborted", "bus error", "floating point exception", "killed", "user defined signal 1",
	"segmentation fault", "user defined signal 2", "broken pipe", "alarm clock", "terminated",
	"stack fault", "child exited", "continued", "stopped (signal)", "stopped",
	"stopped (tty input)", "stopped (tty output)", "urgent I/O condition", "CPU time limit exceeded",
	"file size limit exceeded", "virtual timer expired", "profiling timer expired", "window changed",
	"I/O possible", "power failure", "bad system call",
}

// lastSignal is the highest that an exit code tells. Those after linuxSignals have no names.
const lastSignal = 63

// linuxSignal returns the number of the signal that an Exit describes, or 0.
func linuxSignal(description string) int {
	if i := slices.Index(linuxSignals, description); i >= 0 {
		return i + 1
	}
	for number := len(linuxSignals) + 1; number <= lastSignal; number++ {
		if description == fmt.Sprint("signal ", number) {
			return number
		}
	}
	return 0
}
