// Package pressure keeps a node alive when its guests want more memory or disk than it has.
//
// A Planner chooses sandboxes for the region's leader to suspend, which frees their memory and
// loses nothing. That takes seconds, and a guest can fill gigabytes in one. So a Brake stalls
// the machines that grow, which freezes them where they are, until there is room again.
package pressure

import (
	"context"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/host/hostmem"
)

const (
	// These are how fast guests are expected to fill memory on each CPU, and to fill the disk.
	memoryMBPerSecond = 2048
	diskMBPerSecond   = 4096

	minMemoryInterval = 20 * time.Millisecond
	minDiskInterval   = 100 * time.Millisecond
	maxInterval       = time.Second

	// During a shortage a machine may grow by its share of what is left, within these bounds.
	// So one that runs a small command goes on.
	minGrowthMB, maxGrowthMB = 4, 48
	// diskGrowth is more than a write that was under way when the disk became short.
	diskGrowth = 32 << 20
)

// A Stallable is what a Brake knows a machine by.
type Stallable interface {
	Stalled() bool
}

// A Machine runs users' code.
type Machine interface {
	MemoryMB() int64
	DiskBytes() int64
	// Loading reports whether its disk grows because it is being restored.
	Loading() bool
	// Stall and Unstall may do nothing. Stalled tells.
	Stall(ctx context.Context) error
	Unstall(ctx context.Context) error
	Stallable
}

// A Host is what a Brake sees at one moment.
type Host struct {
	Memory hostmem.Reading
	Disk   diskspace.Disk
	// DiskClaimed is the part of the free space that writes under way will take.
	DiskClaimed int64
	Machines    []Machine
}

// A Cause is why a machine is stalled.
type Cause int

// The causes.
const (
	None Cause = iota
	Memory
	// Disk means that the reserve is in use.
	Disk
	// Claims means that it would be, by the time that the snapshots under way are written.
	Claims
)

func (c Cause) String() string {
	return [...]string{None: "nothing", Memory: "memory", Disk: "disk space", Claims: "disk space"}[c]
}

func (h Host) diskShortage() Cause {
	switch {
	case h.Disk.Free < h.Disk.Reserve():
		return Disk
	case h.Disk.Free-h.DiskClaimed < h.Disk.SaveFloor():
		return Claims
	}
	return None
}

// isOver reports whether a machine that was stalled for cause may go on.
func (h Host) isOver(cause Cause) bool {
	switch cause {
	case Memory:
		return h.Memory.AvailableMB >= h.Memory.SuspendMB()
	case Disk:
		return h.diskShortage() == None
	default:
		return h.diskShortage() == None || h.DiskClaimed == 0
	}
}

// interval returns how long it would take the fastest guests to cause a shortage.
func (h Host) interval() time.Duration {
	spareMB := h.Memory.AvailableMB - h.Memory.StallMB()
	memory := time.Duration(spareMB) * time.Second / time.Duration(memoryMBPerSecond*runtime.NumCPU())
	spareMB = (h.Disk.Free - h.DiskClaimed - h.Disk.Reserve()) >> 20
	disk := time.Duration(spareMB) * time.Second / diskMBPerSecond
	return min(maxInterval, max(memory, minMemoryInterval), max(disk, minDiskInterval))
}

// A Brake stalls the machines that grow during a shortage. It is safe for concurrent use.
type Brake struct {
	logger  *slog.Logger
	actions sync.WaitGroup

	mu     sync.Mutex
	tracks map[Stallable]*track // empty while no shortage is near
}

// A track is what is known of one machine.
type track struct {
	// memoryMB and diskBytes are the least that it has used during the shortage.
	memoryMB, diskBytes int64
	cause               Cause // of its last stall
	acting              bool  // a Stall or an Unstall is under way
}

// NewBrake returns one that Run puts to work.
func NewBrake(logger *slog.Logger) *Brake {
	return &Brake{logger: logger, tracks: map[Stallable]*track{}}
}

// Run returns when ctx ends. Machines that are stalled then stay so, for the next agent.
func (b *Brake) Run(ctx context.Context, look func() (Host, error)) {
	defer b.actions.Wait()
	for {
		wait := maxInterval
		host, err := look()
		if err != nil {
			b.logger.Error("watching the host's memory and disk", "error", err)
		} else {
			b.step(ctx, host)
			wait = host.interval()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (b *Brake) step(ctx context.Context, host Host) {
	b.mu.Lock()
	defer b.mu.Unlock()
	isNear := host.Memory.AvailableMB < 2*host.Memory.AdmitMB() || host.diskShortage() != None
	tracks := map[Stallable]*track{}
	for _, m := range host.Machines {
		t := b.tracks[m]
		isBraked := t != nil && (t.acting || m.Stalled())
		if !isNear && !isBraked {
			continue
		}
		if t == nil {
			t = &track{memoryMB: m.MemoryMB(), diskBytes: -1}
		}
		tracks[m] = t
		b.check(ctx, host, m, t)
	}
	b.tracks = tracks
}

// check stalls one machine or lets it go on. The caller holds mu.
func (b *Brake) check(ctx context.Context, host Host, m Machine, t *track) {
	if t.acting {
		return
	}
	if m.Stalled() {
		if host.isOver(t.cause) {
			t.memoryMB = m.MemoryMB()
			t.diskBytes = -1
			b.act(ctx, t, m.Unstall)
		}
		return
	}
	cause := t.diskGrowth(host, m)
	if t.grewInMemory(host, m) && cause == None {
		cause = Memory
	}
	if cause != None {
		t.cause = cause
		b.act(ctx, t, m.Stall)
	}
}

func (t *track) grewInMemory(host Host, m Machine) bool {
	usedMB := m.MemoryMB()
	if host.Memory.AvailableMB >= host.Memory.StallMB() || usedMB < t.memoryMB {
		t.memoryMB = usedMB
	}
	shareMB := host.Memory.AvailableMB / int64(2*len(host.Machines))
	return usedMB-t.memoryMB > min(max(shareMB, minGrowthMB), maxGrowthMB)
}

// diskGrowth returns None unless the machine is taking from the reserve. Under gVisor writes
// fail before that, so this is for microVMs, and for what is written through a mapping.
func (t *track) diskGrowth(host Host, m Machine) Cause {
	shortage := host.diskShortage()
	if shortage == None || m.Loading() {
		t.diskBytes = -1
		return None
	}
	bytes := m.DiskBytes()
	if t.diskBytes < 0 || bytes < t.diskBytes {
		t.diskBytes = bytes
	}
	hasGrace := bytes <= diskspace.Grace+diskGrowth && host.Disk.Free >= host.Disk.Floor()
	if hasGrace || bytes-t.diskBytes <= diskGrowth {
		return None
	}
	return shortage
}

// act does not wait, since one slow machine must not keep the others running. The caller holds mu.
func (b *Brake) act(ctx context.Context, t *track, action func(context.Context) error) {
	t.acting = true
	b.actions.Go(func() {
		if err := action(ctx); err != nil && ctx.Err() == nil {
			b.logger.Error("stalling a machine, or letting it go on", "error", err)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		t.acting = false
	})
}

// CauseOf returns why a machine is stalled, or None.
func (b *Brake) CauseOf(m Stallable) Cause {
	if !m.Stalled() {
		return None
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if t := b.tracks[m]; t != nil {
		return t.cause
	}
	return None
}
