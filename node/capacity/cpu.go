package capacity

import (
	"fmt"
	"runtime"
	"time"

	"github.com/prometheus/procfs"
)

// A cpuMeter measures the host's CPUs between two readings.
type cpuMeter struct {
	idle, total float64 // CPU seconds at the last reading

	// machines is the CPU time that they had used at readAt.
	machines time.Duration
	readAt   time.Time
}

// within returns the node's CPUs in thousandths, and how many of them are free. Those are the
// host's, unless a cgroup's quota is less. used is all the CPU time that machines have had.
func (m *cpuMeter) within(quota, hostFree int64, used time.Duration, now time.Time) (all, free int64) {
	busy := int64(1000 * (used - m.machines).Seconds() / max(now.Sub(m.readAt), time.Millisecond).Seconds())
	m.machines, m.readAt = used, now
	return min(quota, int64(runtime.NumCPU())*1000), max(0, min(hostFree, quota-max(0, busy)))
}

// freeMillis returns how many thousandths of a CPU have been idle since the last call.
func (m *cpuMeter) freeMillis() (free int64, _ error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return 0, fmt.Errorf("measuring the host: %w", err)
	}
	cpu := stat.CPUTotal
	idle := cpu.Idle + cpu.Iowait
	total := idle + cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal
	if total > m.total {
		free = int64(float64(runtime.NumCPU()) * 1000 * (idle - m.idle) / (total - m.total))
	}
	m.idle, m.total = idle, total
	return free, nil
}

// agentPeakMB is the most memory that this process has had. It is only shown, so an error gives zero.
func agentPeakMB() int64 {
	self, err := procfs.Self()
	if err != nil {
		return 0
	}
	status, _ := self.NewStatus()
	return int64(status.VmHWM >> 20)
}
