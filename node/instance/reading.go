package instance

import (
	"sync"

	"skerry.dev/skerry/node/host/cgroup"
)

// A memoryReading spares an idle instance the kernel's full statistics, which a node would
// otherwise ask for three times a second.
type memoryReading struct {
	mu              sync.Mutex
	gauge           *cgroup.Gauge // nil until it is needed
	closed          bool
	charged, usedMB int64 // the first is in bytes
}

// MemoryMB returns how much of the host's memory the instance holds now. The pages that it
// maps from snapshots are page cache, which the host can take back.
func (in *Instance) MemoryMB() int64 {
	r := &in.memory
	r.mu.Lock()
	defer r.mu.Unlock()
	charged := r.readCharge(in.group)
	// Near a limit, use can grow at the page cache's cost.
	if charged == 0 || charged != r.charged || charged>>20 >= in.limitMB()/2 {
		bytes, _ := in.group.MemoryBytes() // zero once it is gone
		r.charged, r.usedMB = charged, bytes>>20
	}
	return r.usedMB
}

// readCharge returns zero if it cannot tell.
func (r *memoryReading) readCharge(group *cgroup.Group) (bytes int64) {
	if r.gauge == nil && !r.closed {
		r.gauge, _ = group.OpenGauge()
	}
	if r.gauge != nil {
		bytes, _ = r.gauge.Bytes()
	}
	return bytes
}

func (r *memoryReading) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if r.gauge != nil {
		r.gauge.Close()
	}
}
