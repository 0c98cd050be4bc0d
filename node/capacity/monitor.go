// Package capacity measures a node's host, and keeps its guests within what that has. It tells
// the table of sandboxes how much it may admit, and acts on what package pressure decides.
package capacity

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/host/hostmem"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/node/pressure"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sandboxes"
	"skerry.dev/skerry/proto/nodepb"
)

const sampleInterval = time.Second

// Config describes a Monitor.
type Config struct {
	Host    *instance.Host
	Table   *sandboxes.Table
	Pool    *pool.Pool
	Planner *pressure.Planner[sandboxes.ID]
	Brake   *pressure.Brake

	// MemoryMB, if not zero, is used in place of the host's memory.
	MemoryMB int64
	// PoolGrowthMB is pool.DefaultGrowthMB if nil.
	PoolGrowthMB *int64
	// Changed is called when the leader should hear of a Reading soon. It must not block.
	Changed func()
	Logger  *slog.Logger
}

// A Reading is what the last sample found. The table of sandboxes knows how much is free.
type Reading struct {
	// IsShort says that the host is short of memory.
	IsShort bool
	// MemoryMB is what sandboxes could have if the host ran nothing else.
	MemoryMB      int64
	CPUMillis     int64
	FreeCPUMillis int64
	AgentPeakMB   int64
	Disk          diskspace.Disk
	// ToSuspend are the copies that the leader is asked to pause, to free memory.
	ToSuspend []*nodepb.Copy
}

// A Monitor samples the host. Only Last may be called while it runs.
type Monitor struct {
	cfg      Config
	cpu      cpuMeter
	pressure string // at the last sample
	last     atomic.Pointer[Reading]
}

// New returns a Monitor that has yet to Start.
func New(cfg Config) *Monitor {
	m := &Monitor{cfg: cfg}
	m.last.Store(&Reading{})
	return m
}

// Start sets the ceiling on all machines, and takes the first sample. It is called once those
// of an earlier agent have been adopted.
func (m *Monitor) Start(ctx context.Context) error {
	if err := m.cfg.Host.Memory().Limit(m.cfg.MemoryMB); err != nil {
		return err
	}
	return m.sample(ctx)
}

// Last returns the latest Reading, which must not be changed.
func (m *Monitor) Last() *Reading { return m.last.Load() }

// Run samples until ctx ends.
func (m *Monitor) Run(ctx context.Context) {
	var brake sync.WaitGroup
	defer brake.Wait()
	brake.Go(func() { m.cfg.Brake.Run(ctx, m.lookForBrake) })
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sampleInterval):
		}
		m.trimCaches()
		if err := m.sample(ctx); err != nil {
			m.cfg.Logger.Error("keeping the last known capacity", "error", err)
		}
	}
}

func (m *Monitor) lookForBrake() (host pressure.Host, err error) {
	if host.Memory, err = m.cfg.Host.Memory().Read(); err != nil {
		return host, err
	}
	for _, in := range m.cfg.Host.Working() {
		host.Machines = append(host.Machines, in)
	}
	host.Disk, host.DiskClaimed, err = m.cfg.Host.Disk().Measure()
	return host, err
}

// trimCaches keeps what is only cached from being the reason that a guest's write fails.
func (m *Monitor) trimCaches() {
	disk, _, err := m.cfg.Host.Disk().Measure()
	if err != nil || disk.Free > 2*disk.Reserve()+disk.Size/diskspace.Share {
		return
	}
	var largest int64
	for _, in := range m.cfg.Host.Working() {
		largest = max(largest, in.DiskBytes())
	}
	_ = m.cfg.Host.Disk().MakeRoom(disk.Reserve() + largest/diskspace.Share) // the caches are then empty
}

func (m *Monitor) sample(ctx context.Context) error {
	running, startingMB, cachedMB := m.cfg.Table.Running()
	use := machineUse{startingMB: startingMB, cachedMB: cachedMB}
	usedMB := map[*sandboxes.Copy]int64{} // of machines only, since to suspend an isolate would free nothing
	for _, c := range running {
		if in, ok := c.Machine(); ok {
			usedMB[c] = in.MemoryMB()
			use.runningMB += usedMB[c]
		}
		c.StoreEgressLog(m.cfg.Logger) // this is the one loop that visits each copy every second
	}
	use.totalMB, use.endingMB = m.cfg.Host.MachinesMB()
	hostFreeMillis, cpuErr := m.cpu.freeMillis()
	quotaMillis, cpuTime := m.cfg.Host.CPU()
	cpuMillis, freeCPUMillis := m.cpu.within(quotaMillis, hostFreeMillis, cpuTime, time.Now())
	memory, memoryErr := m.cfg.Host.Memory().Read()
	disk, _, diskErr := m.cfg.Host.Disk().Measure()
	if err := errors.Join(cpuErr, memoryErr, diskErr); err != nil {
		return err
	}
	memory.AvailableMB += cachedMB // the pool and the frozen give way first
	plan := m.plan(memory, usedMB)
	if plan.Exhausted {
		m.killUnsuspendable(ctx, memory, running, plan.TooLarge)
	}

	reading := &Reading{
		MemoryMB:      memory.TotalMB - memory.AdmitMB(),
		CPUMillis:     cpuMillis,
		FreeCPUMillis: freeCPUMillis,
		AgentPeakMB:   agentPeakMB(),
		Disk:          disk,
		IsShort:       plan.Short,
	}
	for _, id := range plan.Suspend {
		reading.ToSuspend = append(reading.ToSuspend, &nodepb.Copy{SandboxId: id.Sandbox, Epoch: id.Epoch})
	}
	// New sandboxes must not push the shared memory of busy ones out to the disk.
	spareMB := min(memory.AvailableMB, memory.UnmappedMB+cachedMB)
	m.publish(reading, usedMB, sandboxes.Capacity{
		UsableMB:       min(reading.MemoryMB, use.sandboxesMB()+spareMB-memory.AdmitMB()),
		ForSuspendedMB: plan.IdleMB + memory.AdmitMB() - memory.StallMB(),
		Pressure:       describePressure(disk, memory, plan.Short),
	})
	return nil
}

func (m *Monitor) publish(reading *Reading, usedMB map[*sandboxes.Copy]int64, room sandboxes.Capacity) {
	switch {
	case m.pressure == "" && room.Pressure != "":
		m.cfg.Logger.Warn("taking no new sandboxes", "cause", room.Pressure)
	case m.pressure != "" && room.Pressure == "":
		m.cfg.Logger.Info("taking sandboxes again")
	}
	m.pressure = room.Pressure

	growthMB := pool.DefaultGrowthMB(reading.MemoryMB)
	if m.cfg.PoolGrowthMB != nil {
		growthMB = *m.cfg.PoolGrowthMB
	}
	m.cfg.Pool.SetGrowth(growthMB)
	m.cfg.Table.SetCapacity(room, usedMB)
	m.last.Store(reading)
	if len(reading.ToSuspend) > 0 {
		m.cfg.Changed()
	}
}

// plan decides which of the running copies, whose real use is given, have to give way.
func (m *Monitor) plan(memory hostmem.Reading, usedMB map[*sandboxes.Copy]int64) pressure.Plan[sandboxes.ID] {
	candidates := make([]pressure.Sandbox[sandboxes.ID], 0, len(usedMB))
	for c, memoryMB := range usedMB {
		in, _ := c.Machine()
		lastCall, inCall := c.Calls.Last()
		candidates = append(candidates, pressure.Sandbox[sandboxes.ID]{
			Key:         c.ID(),
			MemoryMB:    memoryMB,
			InCall:      inCall,
			LastCall:    lastCall,
			CPUTime:     func() time.Duration { return machine.TotalCPUTime(in.PIDs()) },
			Stalled:     m.cfg.Brake.CauseOf(in) == pressure.Memory,
			FreesMemory: !in.OwnMemory(),
			Unsavable:   c.Place.Gpus > 0,
		})
	}
	return m.cfg.Planner.Plan(time.Now(), memory, candidates)
}

// killUnsuspendable is the last resort. It kills the largest process of each sandbox that is too
// large to be suspended. A build cannot be suspended at all, and would wait for ever.
func (m *Monitor) killUnsuspendable(
	ctx context.Context, memory hostmem.Reading, running []*sandboxes.Copy, tooLarge []sandboxes.ID,
) {
	copies := map[sandboxes.Instance]sandboxes.ID{}
	for _, c := range running {
		copies[c.Instance()] = c.ID()
	}
	for _, in := range m.cfg.Host.Working() {
		id, isSandbox := copies[in]
		isStuck := slices.Contains(tooLarge, id)
		if !isSandbox {
			isStuck = m.cfg.Brake.CauseOf(in) == pressure.Memory && in.MemoryMB() >= memory.TotalMB/2
		}
		if isStuck {
			m.cfg.Logger.Warn("a machine needs more memory than the node has; killing its largest process",
				"sandbox", id.Sandbox)
			go in.KillStalled(ctx)
		}
	}
}

// describePressure says why the node takes no new sandboxes, or returns "".
func describePressure(disk diskspace.Disk, memory hostmem.Reading, isShortOfMemory bool) string {
	switch {
	case disk.Low():
		return fmt.Sprintf("%v: %d MB are free, and it keeps %d in reserve; "+
			"delete sandboxes, snapshots or volumes, or add space", diskspace.ErrFull, disk.Free>>20, disk.Reserve()>>20)
	case isShortOfMemory:
		return fmt.Sprintf("the node is short of memory: %d of %d MB are available, so it suspends idle sandboxes",
			max(0, memory.AvailableMB), memory.TotalMB)
	}
	return ""
}
