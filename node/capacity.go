package node

import (
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/release"
	"skerry.dev/skerry/region/gossip"
)

const (
	sampleInterval = time.Second
	// minReportGap bounds how often changes are gossiped.
	minReportGap = 20 * time.Millisecond
	// A node keeps one part in freeShare of its memory free.
	freeShare = 5
)

// capacity is what the host could give to sandboxes when it was last measured.
type capacity struct {
	memoryMB      int64 // if the host ran nothing else
	usableMB      int64 // given what else it runs
	freeCPUMillis int64
	agentPeakMB   int64
	disk          disk
}

// A meter measures the host.
type meter struct {
	memoryMB    int64 // as configured, or zero
	host        *instance.Host
	idle, total float64 // CPU seconds at the last reading
}

// read is told how much of the host's used memory is sandboxes', warm and frozen ones included.
func (m *meter) read(sandboxMB int64) (capacity, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return capacity{}, err
	}
	mem, memErr := fs.Meminfo()
	stat, statErr := fs.Stat()
	if err := errors.Join(memErr, statErr); err != nil || mem.MemTotal == nil || mem.MemAvailable == nil {
		return capacity{}, fmt.Errorf("measuring the host: /proc/meminfo or /proc/stat is unreadable: %w", err)
	}
	hostMB, availableMB := int64(*mem.MemTotal>>10), int64(*mem.MemAvailable>>10)
	totalMB := hostMB
	if limit, ok := m.host.MemoryLimit(); ok {
		totalMB = min(totalMB, limit>>20)
	}
	if m.memoryMB > 0 {
		totalMB = min(totalMB, m.memoryMB)
	}
	c := capacity{memoryMB: totalMB - totalMB/freeShare}
	c.usableMB = min(c.memoryMB, sandboxMB+availableMB-totalMB/freeShare)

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

// measure keeps the accounts true until the agent stops.
func (a *agent) measure(m *meter) {
	for a.sleep(sampleInterval) {
		if err := a.sample(m); err != nil {
			a.cfg.Logger.Error("keeping the last known capacity", "error", err)
		}
	}
}

func (a *agent) sample(m *meter) error {
	a.mu.Lock()
	use := make(map[*sandbox]int64, len(a.sandboxes))
	for _, s := range a.sandboxes {
		if s.instance != nil {
			use[s] = 0
		}
	}
	sandboxMB := a.frozenMB + a.pool.MemoryMB()
	a.mu.Unlock()

	for s := range use {
		use[s] = s.instance.MemoryMB()
		sandboxMB += use[s]
		a.keepLog(s)
	}
	capacity, err := m.read(sandboxMB)
	if err != nil {
		return err
	}
	capacity.disk = measureDisk(a.cfg.Dir)

	a.mu.Lock()
	defer a.mu.Unlock()
	a.capacity = capacity
	var growthMB int64
	for s, realMB := range use {
		if a.holds(s) {
			growthMB += max(realMB, s.reserveMB) - s.countedMB
			s.countedMB = max(realMB, s.reserveMB)
		}
	}
	a.addUsed(growthMB)
	return nil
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

func (a *agent) report() *nodepb.Report {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.sequence++
	versions, images := a.host.Kept()
	return &nodepb.Report{
		Node: a.cfg.Credentials.Name, Address: a.cfg.Address, Platform: a.platform,
		Incarnation: a.incarnation, Sequence: a.sequence, IntervalMs: a.reportInterval.Load(),
		MemoryMb: a.capacity.memoryMB, FreeMemoryMb: a.freeMB(),
		CpuMillis: int64(runtime.NumCPU()) * 1000, FreeCpuMillis: a.capacity.freeCPUMillis,
		Sandboxes: uint32(len(a.sandboxes)), Starting: a.starting, Fingerprint: a.fingerprint,
		CatalogueVersion: a.catalogue, Templates: a.pool.Stock(), Problems: a.pool.Problems(),
		Release: release.Version(), DiskMb: a.capacity.disk.sizeMB, FreeDiskMb: a.capacity.disk.freeMB,
		StoreId: a.storeID, StoreProblem: a.storeProblem, Versions: versions, Images: images,
		ReserveMb: a.cfg.ReserveMB, Frozen: uint32(len(a.frozen)), AgentPeakMb: a.capacity.agentPeakMB, Stopping: a.stopping,
	}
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
