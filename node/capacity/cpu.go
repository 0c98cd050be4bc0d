package capacity

import (
	"fmt"
	"runtime"

	"github.com/prometheus/procfs"
)

// A cpuMeter measures the host's CPUs between two readings.
type cpuMeter struct {
	idle, total float64 // CPU seconds at the last reading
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
