package node

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/host/hostmem"
	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/pool"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/region/membership/gossip"
)

const (
	sampleInterval = time.Second
	// minReportGap bounds how often changes are gossiped.
	minReportGap = 20 * time.Millisecond
)

// capacity is what the host could give to sandboxes when it was last measured.
type capacity struct {
	memoryMB      int64 // if the host ran nothing else
	usableMB      int64 // given what else it runs
	freeCPUMillis int64
	agentPeakMB   int64
	disk          diskspace.Disk

	// pressure says why the node takes no new sandboxes, or is empty.
	pressure string
	// forSuspendedMB is what a suspended sandbox may have on top of usableMB.
	forSuspendedMB int64
	toSuspend      []*nodepb.Copy
}

// A meter measures the host.
type meter struct {
	memoryMB    int64 // as configured, or zero
	host        *instance.Host
	hasCeiling  bool
	idle, total float64 // CPU seconds at the last reading
}

// readMemory also sets the ceiling on all machines, the first time.
func (m *meter) readMemory() (hostmem.Reading, error) {
	if !m.hasCeiling {
		if err := m.host.Memory().Limit(m.memoryMB); err != nil {
			return hostmem.Reading{}, err
		}
		m.hasCeiling = true
	}
	return m.host.Memory().Read()
}

// read measures the CPUs and the agent's process.
func (m *meter) read() (c capacity, err error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return c, err
	}
	stat, err := fs.Stat()
	if err != nil {
		return c, fmt.Errorf("measuring the host: %w", err)
	}
	if self, err := fs.Self(); err == nil {
		status, _ := self.NewStatus() // it is only for show
		c.agentPeakMB = int64(status.VmHWM >> 20)
	}

	cpu := stat.CPUTotal
	idle := cpu.Idle + cpu.Iowait
	total := idle + cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal
	if total > m.total {
		c.freeCPUMillis = int64(float64(runtime.NumCPU()) * 1000 * (idle - m.idle) / (total - m.total))
	}
	m.idle, m.total = idle, total
	return c, nil
}

// measure keeps the accounts true, and guests within what the host has, until the agent stops.
func (a *agent) measure(m *meter) {
	var brake sync.WaitGroup
	defer brake.Wait()
	brake.Go(func() { a.brake.Run(a.ctx, a.lookAtHost) })
	for a.sleep(sampleInterval) {
		a.trimCaches()
		if err := a.sample(m); err != nil {
			a.cfg.Logger.Error("keeping the last known capacity", "error", err)
		}
	}
}

// trimCaches keeps what is only cached from being the reason that a guest's write fails.
func (a *agent) trimCaches() {
	disk, _, err := a.host.Disk().Measure()
	if err != nil || disk.Free > 2*disk.Reserve()+disk.Size/diskspace.Share {
		return
	}
	var largest int64
	for _, in := range a.host.Working() {
		largest = max(largest, in.DiskBytes())
	}
	_ = a.host.Disk().MakeRoom(disk.Reserve() + largest/diskspace.Share) // the caches are then empty
}

func (a *agent) sample(m *meter) error {
	a.mu.Lock()
	use := make(map[*sandbox]int64, len(a.sandboxes))
	for _, s := range a.sandboxes {
		if s.instance != nil {
			use[s] = 0
		}
	}
	cachedMB := a.frozenMB + a.pool.MemoryMB()
	a.mu.Unlock()

	var runningMB int64
	for s := range use {
		use[s] = s.instance.MemoryMB()
		runningMB += use[s]
		a.keepLog(s)
	}
	c, hostErr := m.read()
	memory, memoryErr := m.readMemory()
	disk, _, diskErr := a.host.Disk().Measure()
	unmappedMB, unmappedErr := hostmem.UnmappedMB()
	if err := errors.Join(hostErr, memoryErr, diskErr, unmappedErr); err != nil {
		return err
	}
	memory.AvailableMB += cachedMB // the pool and the frozen give way first
	plan := a.planRelief(memory, use)

	c.disk = disk
	c.memoryMB = memory.TotalMB - memory.AdmitMB()
	// New sandboxes must not push the shared memory of busy ones out to the disk.
	spareMB := min(memory.AvailableMB, unmappedMB+cachedMB)
	c.usableMB = min(c.memoryMB, runningMB+spareMB-memory.AdmitMB())
	c.forSuspendedMB = plan.IdleMB + memory.AdmitMB() - memory.StallMB()
	for _, id := range plan.Suspend {
		c.toSuspend = append(c.toSuspend, &nodepb.Copy{SandboxId: id.sandbox, Epoch: id.epoch})
	}
	switch {
	case disk.Low():
		c.pressure = diskShortage(disk)
	case plan.Short:
		c.pressure = memoryShortage(memory)
	}
	a.pool.SetGrowth(a.cfg.poolGrowthMB(c.memoryMB))
	a.setCapacity(c, use)
	return nil
}

func (c *Config) poolGrowthMB(memoryMB int64) int64 {
	if c.PoolGrowthMB == nil {
		return pool.DefaultGrowthMB(memoryMB)
	}
	return *c.PoolGrowthMB
}

func (a *agent) setCapacity(c capacity, use map[*sandbox]int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch before := a.capacity.pressure; {
	case before == "" && c.pressure != "":
		a.cfg.Logger.Warn("taking no new sandboxes", "cause", c.pressure)
	case before != "" && c.pressure == "":
		a.cfg.Logger.Info("taking sandboxes again")
	}
	if len(c.toSuspend) > 0 {
		a.reportSoon()
	}
	a.capacity = c
	var growthMB int64
	for s, realMB := range use {
		if a.holds(s) {
			growthMB += max(realMB, s.reserveMB) - s.countedMB
			s.countedMB = max(realMB, s.reserveMB)
		}
	}
	a.addUsed(growthMB)
}

// addUsed books memory, and leaves what remains to the pool and then to the frozen.
// The caller holds mu.
func (a *agent) addUsed(mb int64) {
	a.usedMB += mb
	a.pool.SetBudget(a.freeMB())
	a.trimFrozen()
}

// freeMB is what new sandboxes may take. The caller holds mu.
func (a *agent) freeMB() int64 { return max(0, a.capacity.usableMB-a.usedMB) }

// freeForSuspendedMB is what a suspended sandbox may take, once idle ones have made room. The
// caller holds mu.
func (a *agent) freeForSuspendedMB() int64 {
	return max(0, a.capacity.usableMB+a.capacity.forSuspendedMB-a.usedMB)
}

func (a *agent) report() *nodepb.Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sequence++
	versions, images := a.host.Kept()
	report := &nodepb.Report{
		Node: a.cfg.Credentials.Name, Address: a.cfg.Address, Platform: a.platform,
		Incarnation: a.incarnation, Sequence: a.sequence, IntervalMs: a.reportInterval.Load(),
		MemoryMb: a.capacity.memoryMB, FreeMemoryMb: a.freeMB(),
		CpuMillis: int64(runtime.NumCPU()) * 1000, FreeCpuMillis: a.capacity.freeCPUMillis,
		Sandboxes: uint32(len(a.sandboxes)), Starting: a.starting, Fingerprint: a.fingerprint,
		CatalogueVersion: a.catalogue, Templates: a.pool.Stock(), Problems: a.pool.Problems(),
		Release: release.Version(), DiskMb: a.capacity.disk.Size >> 20, FreeDiskMb: a.capacity.disk.Free >> 20,
		StoreId: a.storeID, StoreProblem: a.storeProblem, Versions: versions, Images: images,
		Architecture: runtime.GOARCH, SealKey: a.cfg.Credentials.NodeSealKey(), KeysVersion: a.cfg.Credentials.KeysVersion(),
		ReserveMb: a.cfg.ReserveMB, Frozen: uint32(len(a.frozen)), AgentPeakMb: a.capacity.agentPeakMB, Stopping: a.stopping,
		Pressure: a.capacity.pressure, ToPause: a.capacity.toSuspend, IdleMemoryMb: a.freeForSuspendedMB() - a.freeMB(),
	}
	a.completeReport(report)
	return report
}

// reportSoon is for changes that no reply to a command carries.
func (a *agent) reportSoon() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

// publish gossips reports until the agent stops.
func (a *agent) publish(member *gossip.Member) {
	for a.sleep(minReportGap) {
		interval := nodepb.ReportIntervalAmong(member.Size())
		a.reportInterval.Store(uint32(interval.Milliseconds()))
		member.Publish(a.report())
		select {
		case <-a.ctx.Done():
		case <-a.changed:
		case <-time.After(interval - minReportGap):
		}
	}
}

// sleep reports whether the agent is still running after d.
func (a *agent) sleep(d time.Duration) bool {
	select {
	case <-a.ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
