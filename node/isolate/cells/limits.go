package cells

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/isolatepb"
)

// cpuLimit is for all the turns of a cell together. No clock runs while the cell waits.
var cpuLimit = cellapi.Setting{Variable: "SKERRY_CPU_SECONDS", Default: 30, Min: 0.01, Max: 300}

const (
	// maxOutputBytes bounds a cell's prints and results together.
	maxOutputBytes = 64 << 20
	maxResultBytes = 32 << 20
	// maxCalls bounds the tool calls and fetches that one context waits for.
	maxCalls = 10_000
	// maxCallBytes bounds the calls of one turn, and also the tools' values that are held for one isolate.
	maxCallBytes = 64 << 20
	// minTimerDelay keeps a chain of timers from making the agent spin.
	minTimerDelay = time.Millisecond
	// maxTimerDelay keeps a time from overflowing. An engine that is woken early asks again.
	maxTimerDelay = 365 * 24 * time.Hour
)

// Between cells, a turn may run for backgroundTurn. Once an isolate's turns have used that much, they
// get one part in backgroundShare of a CPU.
const (
	backgroundTurn  = 5 * time.Second
	backgroundShare = 10
)

// savingCost estimates the work around a turn, which its own clock leaves out: the worker compares the
// whole state, and the node writes what has changed.
func savingCost(stateBytes, changedBytes int64) time.Duration {
	return time.Millisecond * time.Duration(1+stateBytes/(8<<20)+changedBytes/(512<<10))
}

// maxSavedBytes bounds the saved state of all an isolate's contexts.
func maxSavedBytes(memoryBytes int64) int64 { return 2 * isolatepb.MaxStateBytes(memoryBytes) }

func (s *Service) limits(run time.Duration) *isolatepb.Limits {
	return &isolatepb.Limits{RunNanos: int64(run), MemoryBytes: s.cfg.MemoryBytes}
}

// A budget is a token bucket for the turns between cells. The zero value is full.
type budget struct {
	mu sync.Mutex
	// emptyUntil is when the debt is paid. The bucket fills from then on.
	emptyUntil time.Time
}

func (b *budget) charge(cost time.Duration, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if full := now.Add(-backgroundTurn * backgroundShare); b.emptyUntil.Before(full) {
		b.emptyUntil = full
	}
	b.emptyUntil = b.emptyUntil.Add(cost * backgroundShare)
}

// readyAt returns when the next turn may start.
func (b *budget) readyAt() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.emptyUntil
}

// A failure is why a cell did not run to its end. Clients get it as an error line.
type failure struct {
	name, value string
	traceback   string // may be empty
}

func (f *failure) Error() string { return f.name + ": " + f.value }

func (f *failure) line() []byte {
	if f.traceback == "" {
		return cellapi.ErrorLine(f.name, f.value, f.Error()+"\n")
	}
	return cellapi.ErrorLine(f.name, f.value, f.traceback)
}

// after returns f with the traceback of the engine's own error, which may be nil. That shows where
// the code was when it was stopped.
func (f *failure) after(engines *failure) *failure {
	if engines == nil || engines.traceback == "" {
		return f
	}
	return &failure{f.name, f.value, strings.Replace(engines.traceback, engines.Error(), f.Error(), 1)}
}

func failuref(name, format string, args ...any) *failure {
	return &failure{name: name, value: fmt.Sprintf(format, args...)}
}

// notSaved names the failure of a commit.
const notSaved = "StateNotSaved"

var (
	errPaused      = failuref("Interrupted", "the sandbox was being paused")
	errClientLeft  = failuref("Interrupted", "its client has left")
	errOutputLimit = failuref("OutputTooLarge",
		"the cell's output is over its limit of %d MiB; write it to a file and download that", maxOutputBytes>>20)
	errResultLimit = failuref("ResultTooLarge",
		"the result is over its limit of %d MiB; write it to a file and download that", maxResultBytes>>20)
	errCallLimit = failuref("TooManyCalls", "a context can wait for %d tool calls and fetches, and start %d MiB of them "+
		"at once; await some before you make more", maxCalls, maxCallBytes>>20)
	errBackgroundLimit = failuref("TimeoutError",
		"between cells, code may run for %v without waiting; await it in a cell", backgroundTurn)
)

func overCPULimit(limit time.Duration) *failure {
	return failuref("TimeoutError", "the cell has reached its limit of %v s of CPU time; set %s to up to %v, or use "+
		"the template %s, which has no such limit", limit.Seconds(), cpuLimit.Variable, cpuLimit.Max, api.TemplateInterpreter)
}

func overSavedLimit(limit int64) *failure {
	return failuref("MemoryError",
		"this sandbox's contexts together have reached their limit of %d MiB; restart or delete one", limit>>20)
}

func stateLost(cause string) *failure {
	return failuref("StateLost", "%s; the context's variables and imports are gone", cause)
}
