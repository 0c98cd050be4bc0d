package history

import (
	"sync"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
)

// An Overhead counts the CPU time that a machine spends on being saved. If that passed for
// work, the meter would wake the guest, and a durable one would then be saved again, for ever.
// The zero value is ready to use.
type Overhead struct {
	mu    sync.Mutex
	total time.Duration
	// While machine is not nil it is being saved, and had used so much before.
	machine Machine
	before  time.Duration
}

// Begin counts all that a machine uses until end is called. Calls must not overlap.
func (o *Overhead) Begin(m Machine) (end func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.machine = m
	o.before = cpuTimeOf(m)
	return func() {
		total := o.Total()
		o.mu.Lock()
		defer o.mu.Unlock()
		o.total = total
		o.machine = nil
	}
}

// Total includes what a save that is under way has used so far. It is zero for nil.
func (o *Overhead) Total() time.Duration {
	if o == nil {
		return 0
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.machine == nil {
		return o.total
	}
	return o.total + max(0, cpuTimeOf(o.machine)-o.before)
}

func cpuTimeOf(m Machine) time.Duration { return machine.TotalCPUTime(m.PIDs()) }
