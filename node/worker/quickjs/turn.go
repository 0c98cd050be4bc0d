package quickjs

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
)

const (
	// stackLimit leaves room for the C code that does not check it. It allows about 3,800 nested calls.
	stackLimit = stackBytes - 128<<10

	// A context that has filled its memory gets spareBytes more in each turn, up to maxSpareBytes, so that
	// a later cell can still run, and free something.
	spareBytes    = 1 << 20
	maxSpareBytes = 8 << 20

	// grace bounds the work after a stop, in calls to the host and in jobs. A poll stands for 10,000 of QuickJS's steps.
	grace    = 200_000
	pollCost = 100

	// again is what Runtime.idle gives when it may have left jobs.
	again = -2
)

var errStuck = errors.New("the runtime has not stopped")

type phase int

const (
	running phase = iota
	// unwinding lasts from a stop until no job is left. Every call of JavaScript fails.
	unwinding
	// recovering is the rest of the turn, in which the runtime reports the stop.
	recovering
)

// A turn is one Run. Its methods, but for run, fail by a trap.
type turn struct {
	engine      *Engine
	in          *instance
	host        engine.Host
	memoryBytes int64

	phase     phase
	stop      isolatepb.Stop
	spent     int  // of the grace
	beganCell bool // and it has not ended
}

func (t *turn) run(events []*isolatepb.Event) (*isolatepb.Waiting, error) {
	var wait float64
	err := catch(func() {
		t.prepare()
		for i, event := range events {
			if !t.deliver(event) {
				wait = t.recoverAndWait(events[i+1:])
				return
			}
		}
		var ok bool
		wait, ok = t.settle()
		if !ok {
			wait = t.recoverAndWait(nil)
		}
	})
	if err != nil {
		return nil, t.crash(err)
	}
	waiting := &isolatepb.Waiting{}
	if wait >= 0 {
		waiting.TimerNanos = new(int64(min(wait, math.MaxInt32) * float64(time.Millisecond)))
	}
	return waiting, nil
}

// prepare sets all that a memory keeps and its host decides.
func (t *turn) prepare() {
	in := t.in
	in.memory.limit = uint64(min(stackBytes+isolatepb.MaxStateBytes(t.memoryBytes), math.MaxInt32))
	in.memory.refused = false
	in.call("qjs_set_interrupt_handler", 1)
	in.call("qjs_set_max_stack_size", stackLimit)
	t.limitMemory(maxSpareBytes)
	// With a new seed in every turn, no two copies can share one.
	seed := in.read(t.engine.layout.RandomStatePtr, 8)
	in.randomize(seed)
	seed[0] |= 1
}

func (t *turn) limitMemory(mostSpare int64) {
	allocated := int64(t.in.call("qjs_get_allocated_size"))
	limit := min(max(t.memoryBytes, allocated+spareBytes), t.memoryBytes+mostSpare, math.MaxInt32)
	t.in.call("qjs_set_memory_limit", uint32(limit))
}

// The methods that run JavaScript return false if something was thrown. The runtime catches all that can be caught, so
// that is a stop or a lack of memory.

func (t *turn) deliver(event *isolatepb.Event) bool {
	t.beganCell = t.beganCell || event.GetCell() != nil
	arguments := argumentsOf(t.in, event)
	if arguments == nil {
		return true
	}
	_, ok := t.callRuntime("event", arguments...)
	return ok && t.runJobs()
}

// settle runs timers and jobs until the context can only wait, and returns for how many milliseconds.
func (t *turn) settle() (float64, bool) {
	for {
		wait, ok := t.callRuntime("idle")
		if !ok || wait != again {
			return wait, ok
		}
		if t.hasToStop() || !t.runJobs() {
			return 0, false
		}
	}
}

func (t *turn) runJobs() bool {
	for t.phase == running {
		status := int32(t.in.call("qjs_execute_pending_job"))
		if status == 0 {
			return true
		}
		if (status < 0 && !t.ignoreCatchable()) || t.hasToStop() {
			return false
		}
	}
	return t.phase == recovering // whose jobs wait for the next turn
}

// ignoreCatchable drops what a job has thrown, unless no cell could have caught it. Such a job is no promise's: it
// is a FinalizationRegistry's callback, or the like.
func (t *turn) ignoreCatchable() bool {
	thrown := t.in.hold("qjs_get_exception")
	catchable := t.in.call("qjs_is_uncatchable_error", uint32(thrown)) == 0
	t.in.free(thrown)
	return catchable
}

func (t *turn) callRuntime(method string, arguments ...value) (float64, bool) {
	result := t.in.callRuntime(method, arguments...)
	if t.in.isException(result) {
		t.in.free(result)
		if t.phase == running && t.ignoreCatchable() && !t.in.memory.refused {
			fail(fmt.Errorf("the runtime has thrown in %s", method))
		}
		return 0, false
	}
	number := t.in.number(result)
	t.in.free(result)
	return number, t.phase != unwinding
}

// hasToStop reports whether the JavaScript that runs has to end.
func (t *turn) hasToStop() bool {
	if t.phase == running {
		t.stop = t.host.Check()
		if t.stop != isolatepb.Stop_STOP_NONE {
			t.unwind()
		}
	}
	return t.phase == unwinding
}

func (t *turn) isUnwinding() bool { return t.phase == unwinding }

// unwind makes every call fail. QuickJS turns an interrupt in a promise's executor into a rejection, so the interrupt
// alone would not end a loop around one.
func (t *turn) unwind() {
	t.phase = unwinding
	t.in.call("qjs_set_max_stack_size", 1)
}

// poll answers QuickJS's question whether to stop.
func (t *turn) poll() bool {
	t.spend(pollCost)
	if int64(len(t.in.memory.bytes)) > t.memoryBytes/2 {
		t.collectBeforeLimit()
	}
	return t.hasToStop()
}

// collectBeforeLimit keeps cycles from filling the memory. QuickJS looks for them next at 1.5 times what was left
// the last time, even if that is over its limit.
func (t *turn) collectBeforeLimit() {
	allocated, next := t.in.call("qjs_get_allocated_size"), t.in.call("qjs_get_gc_threshold")
	if int64(next) > t.memoryBytes*7/8 && int64(allocated) < t.memoryBytes*3/4 {
		t.in.call("qjs_set_gc_threshold", uint32(t.memoryBytes*7/8))
	}
}

// spend bounds what a memory that ignores a stop can make the host do.
func (t *turn) spend(cost int) {
	if t.phase == running {
		return
	}
	t.spent += cost
	if t.spent > grace {
		fail(errStuck)
	}
}

// recoverAndWait follows a stop or a lack of memory, and returns what Runtime.wait gives.
func (t *turn) recoverAndWait(rest []*isolatepb.Event) float64 {
	in := t.in
	if t.stop == isolatepb.Stop_STOP_NONE && t.beganCell {
		// To go back to the start of the turn loses only this cell's work, and saves none of its garbage.
		fail(errOutOfMemory)
	}
	t.unwind()
	for in.call("qjs_execute_pending_job") != 0 {
		t.spend(1)
	}
	in.free(in.hold("qjs_get_exception"))

	t.phase = recovering
	in.call("qjs_set_max_stack_size", stackLimit)
	t.limitMemory(maxSpareBytes + spareBytes)
	reason := t.reason()
	_, ok := t.callRuntime("stop", in.newString(reason.Name), in.newString(reason.Message))
	for _, event := range rest {
		// A cell that was stopped before it began does not begin.
		ok = ok && event.GetCell() == nil && t.deliver(event)
	}
	wait, waited := t.callRuntime("wait")
	// The stop may have come before the runtime knew of the cell.
	if !ok || !waited || t.beganCell {
		fail(errStuck)
	}
	if len(rest) > 0 {
		return 0 // for the jobs that those have left
	}
	return wait
}

// reason says why the turn was stopped.
func (t *turn) reason() *engine.Crash {
	switch t.stop {
	case isolatepb.Stop_STOP_NONE:
		message := fmt.Sprintf("the context has run out of memory; its limit is %d MiB", t.memoryBytes>>20)
		return &engine.Crash{Name: "MemoryError", Message: message}
	case isolatepb.Stop_STOP_TIME_LIMIT:
		return &engine.Crash{Name: "TimeoutError", Message: "the code has reached its limit of CPU time"}
	default:
		return &engine.Crash{Name: "Interrupted", Message: "the cell was interrupted"}
	}
}

// crash words a trap for the user.
func (t *turn) crash(err error) *engine.Crash {
	if t.phase != running || t.in.memory.refused || errors.Is(err, errOutOfMemory) {
		return t.reason()
	}
	cause, _, _ := strings.Cut(err.Error(), "\n") // wazero adds the stack
	return engineFailure(cause)
}

func engineFailure(cause string) *engine.Crash {
	message := "the JavaScript engine has failed: " + cause + "; if this happens again, restart the context"
	return &engine.Crash{Name: "EngineError", Message: message}
}
