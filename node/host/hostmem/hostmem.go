// Package hostmem measures the memory that a node's machines may still take, and sets a
// ceiling on all of them together.
package hostmem

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/node/host/cgroup"
)

const (
	// minStallMB is about what a fast guest takes between being measured and standing still.
	minStallMB = 256
	claimPoll  = 50 * time.Millisecond
)

// ErrShort means that the node cannot spare the memory for something.
var ErrShort = errors.New("the node is short of memory")

// A Reading is the node's memory at one moment.
type Reading struct {
	// TotalMB is the host's memory, or a lower limit that the node is under.
	TotalMB int64
	// AvailableMB is what is unused of that, less what has been claimed.
	AvailableMB int64
	// UnmappedMB is the host's available memory, less the files that processes have mapped. The
	// kernel could take those back, but they include all that sandboxes share with their snapshots.
	UnmappedMB int64
}

// AdmitMB is what a new sandbox has to leave available.
func (r Reading) AdmitMB() int64 { return r.TotalMB / 5 }

// SuspendMB is the level below which idle sandboxes are suspended.
func (r Reading) SuspendMB() int64 { return (r.AdmitMB() + r.StallMB()) / 2 }

// StallMB is the level below which growing machines are stopped.
func (r Reading) StallMB() int64 { return max(r.TotalMB/10, min(minStallMB, r.TotalMB/6)) }

// FloorMB is what has to stay available even when a sandbox is being saved.
func (r Reading) FloorMB() int64 { return r.StallMB() / 4 }

// A Meter is safe for concurrent use.
type Meter struct {
	group      *cgroup.Group
	machinesMB func() int64

	mu         sync.Mutex
	limitMB    int64
	isConfined bool // by a cgroup above the machines', at the last reading
	claims     map[*Claim]struct{}
}

// A Claim is memory that is about to be taken.
type Claim struct {
	MB int64
	// TakenMB returns how much of that is in use by now. It may be nil.
	TakenMB func() int64
	// Keep returns what has to stay available, such as Reading.FloorMB.
	Keep func(Reading) int64
}

// NewMeter measures the machines in group. machinesMB adds up their own figures, since the
// kernel's sum for a parent may be two seconds old.
func NewMeter(group *cgroup.Group, machinesMB func() int64) *Meter {
	return &Meter{group: group, machinesMB: machinesMB, claims: map[*Claim]struct{}{}}
}

// Limit has the kernel keep the machines within limitMB, and within what leaves a twentieth
// of the host to all else. Zero means no limit but that.
func (m *Meter) Limit(limitMB int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limitMB = limitMB
	host, err := m.readHost()
	if err != nil {
		return err
	}
	ceilingMB := host.TotalMB - host.TotalMB/20
	if limitMB > 0 {
		ceilingMB = min(ceilingMB, limitMB)
	}
	// Machines that an earlier agent has left must not be killed by a lower limit.
	ceilingMB = max(ceilingMB, m.machinesMB()+minStallMB)
	return m.group.SetMemoryLimit(ceilingMB << 20)
}

// Read measures the host.
func (m *Meter) Read() (Reading, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.read()
}

func (m *Meter) read() (Reading, error) {
	var usedMB int64
	if m.limitMB > 0 || m.isConfined {
		// Reading the cgroups from the bottom up also brings each parent's figures up to date.
		usedMB = m.machinesMB()
		_, _ = m.group.Memory()
	}
	r, err := m.readHost()
	if err != nil {
		return Reading{}, err
	}
	if m.limitMB > 0 {
		r.TotalMB = min(r.TotalMB, m.limitMB)
		r.AvailableMB = min(r.AvailableMB, m.limitMB-usedMB)
	}
	for c := range m.claims {
		restMB := c.MB
		if c.TakenMB != nil {
			restMB -= max(0, c.TakenMB())
		}
		r.AvailableMB -= max(0, restMB)
	}
	return r, nil
}

func (m *Meter) readHost() (Reading, error) {
	info, err := readMeminfo()
	if err != nil {
		return Reading{}, err
	}
	limit, unused := m.group.Outside()
	m.isConfined = limit>>10 < int64(*info.MemTotal)
	mappedFilesKB := max(0, int64(*info.Mapped)-int64(*info.Shmem))
	return Reading{
		TotalMB:     min(int64(*info.MemTotal>>10), limit>>20),
		AvailableMB: min(int64(*info.MemAvailable>>10), unused>>20),
		UnmappedMB:  (int64(*info.MemAvailable) - mappedFilesKB) >> 10,
	}, nil
}

func readMeminfo() (procfs.Meminfo, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return procfs.Meminfo{}, err
	}
	info, err := fs.Meminfo()
	if err != nil || slices.Contains([]*uint64{info.MemTotal, info.MemAvailable, info.Mapped, info.Shmem}, nil) {
		return info, fmt.Errorf("measuring the host: /proc/meminfo is unreadable: %w", err)
	}
	return info, nil
}

// Claim books memory until release is called. It waits for room, and returns an ErrShort
// if ctx ends first.
func (m *Meter) Claim(ctx context.Context, c Claim) (release func(), err error) {
	for {
		err := m.book(&c)
		if err == nil {
			return func() { m.release(&c) }, nil
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(claimPoll):
		}
	}
}

func (m *Meter) book(c *Claim) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.read()
	if err != nil {
		return err
	}
	spareMB := max(0, r.AvailableMB-c.Keep(r))
	if spareMB < c.MB {
		return fmt.Errorf("%w: %d MB more are needed, and it can spare %d; try again, or delete sandboxes",
			ErrShort, c.MB, spareMB)
	}
	m.claims[c] = struct{}{}
	return nil
}

func (m *Meter) release(c *Claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.claims, c)
}
