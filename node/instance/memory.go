package instance

import (
	"context"
	"sync"
	"time"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/host/hostmem"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
)

const (
	// runtimeMemoryMB is allowed on top of a template's memory, for the runtime itself.
	runtimeMemoryMB = 64
	// pageTableShare is allowed too: one part in this many of that memory.
	pageTableShare = 64

	// headroomMB is what a machine can take beyond its limit, while its daemon is
	// finding a process to kill. At the end of that, the host ends all of it.
	headroomMB = 512
	// graceStepMB is left for commands in a machine that is over its limit through no fault
	// of a process. maxGraceMB bounds that excess.
	graceStepMB = 64
	maxGraceMB  = headroomMB / 2

	// A kernel's heap of under largeHeapMB is not worth shrinking, or booking memory to save.
	largeHeapMB   = 64
	shrinkTimeout = time.Minute
	// To save itself, gVisor takes about twice its heap again. The limit allows for far more.
	saveHeaps    = 2
	maxSaveHeaps = 5
	// saveWait is how long a save waits for that memory.
	saveWait = 20 * time.Second

	// What a machine writes is charged to it until it is on the disk, and cgroup v2 slows a writer
	// to the disk's speed once that is 15% of the room below its limit. So for a snapshot the limit
	// rises by this many times its size.
	unwrittenShare = 8
	// writeOutTime is how long a machine has that room afterwards. The kernel starts writing within 35 s.
	writeOutTime = time.Minute
	// Under littleUnwrittenMB needs no room of its own.
	littleUnwrittenMB = 32
)

// A memoryAccount measures one machine's memory, and sets its limits.
type memoryAccount struct {
	group *cgroup.Group
	// limitMB is where the largest process is killed: the template's memory, and the runtime's own.
	limitMB int64
	// ownMemory is as in machine.Info.
	ownMemory bool
	machine   machine.Machine // nil until it has started

	reading memoryReading
	leeway  leeway
}

// A leeway is how far an instance may go beyond its limit for now.
type leeway struct {
	mu      sync.Mutex
	graceMB int64 // before a process is killed
	// lifted says that the cgroup's limit may be above hardLimitMB, for a save or a restore.
	lifted bool
	inUse  bool  // that save or restore is under way
	heapMB int64 // the kernel's before it began
	// endedAt is when the last one ended.
	endedAt time.Time
}

func memoryLimitMB(spec *directorypb.MachineSpec) int64 {
	return int64(spec.MemoryMb + spec.MemoryMb/pageTableShare + runtimeMemoryMB)
}

// hardLimitMB is the cgroup's limit.
func (m *memoryAccount) hardLimitMB() int64 {
	if m.ownMemory {
		return m.limitMB
	}
	return m.limitMB + headroomMB
}

func (m *memoryAccount) privateMB() int64 { return m.reading.read(m.group, m.limitMB) }

func (m *memoryAccount) usedMB() int64 {
	return m.privateMB() + sharedBytes(m.machine, machine.Memory)>>20
}

func sharedBytes(m machine.Machine, of machine.Resource) int64 {
	if sharer, ok := m.(machine.Sharer); ok {
		return sharer.SharedBytes(of)
	}
	return 0
}

// heapMB is what the runtime's own kernel uses. The guest's memory is shared, and not counted.
func (m *memoryAccount) heapMB() int64 {
	used, _ := m.group.Memory() // zero once it is gone
	return used.Private >> 20
}

// makeRoomToSave sees to it that a snapshot of sizeMB does not run the instance or its host out of
// memory, and does not wait for the disk. Call done afterwards.
func (m *memoryAccount) makeRoomToSave(
	ctx context.Context, host *hostmem.Meter, sizeMB int64,
) (done func(), err error) {
	var heapMB int64
	if !m.ownMemory {
		heapMB = m.heapMB()
	}
	release := func() {}
	if heapMB >= largeHeapMB {
		ctx, cancel := context.WithTimeout(ctx, saveWait)
		defer cancel()
		release, err = host.Claim(ctx, hostmem.Claim{
			MB:      saveHeaps * heapMB,
			Keep:    hostmem.Reading.FloorMB,
			TakenMB: func() int64 { return m.heapMB() - heapMB },
		})
		if err != nil {
			return nil, err
		}
	}
	if err := m.lift(headroomMB+maxSaveHeaps*heapMB+unwrittenShare*sizeMB, heapMB); err != nil {
		release()
		return nil, err
	}
	return func() {
		release()
		m.settle(ctx, heapMB)
	}, nil
}

// makeRoomToRestore is makeRoomToSave for the opposite. A copy takes about twice its heap at first.
func (m *memoryAccount) makeRoomToRestore(ctx context.Context, snapshot *Snapshot) (done func(), err error) {
	isSmall := !snapshot.DiskOnly && 3*snapshot.MemoryMb < m.limitMB
	if m.ownMemory || isSmall {
		return func() {}, nil
	}
	if err := m.lift(3*m.hardLimitMB(), 0); err != nil {
		return nil, err
	}
	return func() { m.settle(ctx, largeHeapMB) }, nil
}

// lift raises the cgroup's limit until settle.
func (m *memoryAccount) lift(extraMB, heapMB int64) error {
	l := &m.leeway
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := m.group.SetMemoryLimit((m.hardLimitMB() + extraMB) << 20); err != nil {
		return err
	}
	l.graceMB = maxGraceMB // the daemon lists a sandbox's files ahead of a snapshot
	l.lifted = true
	l.inUse = true
	l.heapMB = heapMB
	return nil
}

// settle takes back what a save or a restore has used. No process is killed for what remains.
func (m *memoryAccount) settle(ctx context.Context, heapBeforeMB int64) {
	if !m.ownMemory && m.heapMB() > heapBeforeMB+largeHeapMB/2 {
		m.shrink(ctx)
	}
	m.leeway.mu.Lock()
	m.leeway.inUse = false
	m.leeway.endedAt = time.Now()
	m.leeway.mu.Unlock()
	m.tighten(m.usedMB())
}

func (m *memoryAccount) shrink(ctx context.Context) {
	if kernel, ok := m.machine.(machine.Shrinker); ok {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shrinkTimeout)
		defer cancel()
		_ = kernel.Shrink(ctx) // the next measurement shows whether it worked
	}
}

// tighten takes away the leeway that is no longer used, and returns the limit for processes.
func (m *memoryAccount) tighten(usedMB int64) (limitMB int64) {
	l := &m.leeway
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.inUse { // processes may run again before the heap has shrunk
		return m.limitMB + l.graceMB + max(0, m.heapMB()-l.heapMB)
	}
	l.graceMB = max(0, min(l.graceMB, usedMB+graceStepMB-m.limitMB))
	limitMB = m.limitMB + l.graceMB
	if l.lifted && (m.ownMemory || usedMB <= limitMB) {
		l.lifted = !m.lower(time.Since(l.endedAt) < writeOutTime) // tried again at the next call
	}
	return limitMB
}

// lower takes the cgroup's limit toward hardLimitMB, and reports whether it is there. It leaves room
// for what is not yet on the disk: the kernel would wait for that, and then kill the machine.
func (m *memoryAccount) lower(atFullSpeed bool) bool {
	used, _ := m.group.Memory() // if it is gone, so is its limit
	roomMB := used.Unwritten >> 20
	if roomMB < littleUnwrittenMB {
		return m.group.SetMemoryLimit(m.hardLimitMB()<<20) == nil
	}
	if atFullSpeed {
		roomMB *= unwrittenShare
	}
	// Never upward, or a guest that keeps writing could raise its own limit.
	limit := (m.hardLimitMB() + roomMB) << 20
	if now, _ := m.group.MemoryLimit(); limit < now {
		_ = m.group.SetMemoryLimit(limit) // the next call tries again
	}
	return false
}

// tolerate lets an instance keep memory that killing processes has not freed.
func (m *memoryAccount) tolerate() {
	m.leeway.mu.Lock()
	defer m.leeway.mu.Unlock()
	m.leeway.graceMB = maxGraceMB // tighten cuts it to size
}

// A memoryReading spares an idle instance the kernel's full statistics, which a node would
// otherwise ask for three times a second.
type memoryReading struct {
	mu           sync.Mutex
	gauge        *cgroup.Gauge // nil until it is needed
	closed       bool
	chargedBytes int64
	usedMB       int64
}

func (r *memoryReading) read(group *cgroup.Group, limitMB int64) (usedMB int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	charged := r.readCharge(group)
	// Near a limit, use can grow at the page cache's cost.
	if charged == 0 || charged != r.chargedBytes || charged>>20 >= limitMB/2 {
		bytes, _ := group.MemoryBytes() // zero once it is gone
		r.chargedBytes = charged
		r.usedMB = bytes >> 20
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
