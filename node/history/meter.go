package history

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"net/http"
	"sync"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	sampleInterval = 5 * time.Second
	// idleShare of one CPU is more than a kernel takes while its processes sleep.
	idleShare  = 0.01
	askTimeout = time.Second
)

// Size is a sandbox's limits, in bytes.
type Size struct {
	CPUs         uint32
	Memory, Disk int64
}

// A Machine is a running copy of a sandbox.
type Machine interface {
	PIDs() []int
	UsedMB() int64
	Guest() http.RoundTripper
	// MayBeFrozen reports whether its guest may be unable to answer.
	MayBeFrozen() bool
}

// A Subject is what Measure needs.
type Subject struct {
	Machine
	Size
	// OwnMemory says that the host cannot tell which of the machine's memory is in use.
	OwnMemory bool
	// Calls counts clients' calls so far.
	Calls func() uint64
	// Overhead is left out of its use of the CPU. It may be nil.
	Overhead *Overhead
}

type sample struct {
	unix int64
	// seconds is how long it has stayed the same since. Only a Counter's is not zero.
	seconds int64
	cpuPct  float64
	size    Size // a rollback may change it
	guestpb.Usage
}

// A meter holds what was so at the last sample.
type meter struct {
	subject  Subject
	at       time.Time
	cpu      map[int]time.Duration // by host process
	overhead time.Duration
	calls    uint64
	usage    guestpb.Usage
	// stale says that usage may have changed since the guest gave it.
	stale bool
}

// Measure samples a copy until ctx ends. It returns at once, and does nothing on the
// caller's time.
func (h *History) Measure(ctx context.Context, subject Subject) {
	m := &meter{subject: subject, stale: true}
	begin := sync.OnceFunc(func() { m.cpuShare() })
	take := func() {
		s := m.take(ctx)
		if ctx.Err() == nil {
			h.add(s)
		}
	}
	first := sync.OnceFunc(func() {
		begin()
		time.Sleep(time.Until(m.at.Add(sampleInterval / 50))) // a share of less time means little
		take()
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.measure = first

	go func() {
		if !sleep(ctx, machine.PollInterval) { // a new sandbox's first call has the CPU meanwhile
			return
		}
		begin()
		for next := first; sleep(ctx, sampleInterval+machine.PollInterval/2); next = take {
			next()
		}
	}()
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(machine.AlignPoll(d)):
		return true
	}
}

func (m *meter) take(ctx context.Context) sample {
	share := m.cpuShare()
	calls := m.subject.Calls()
	// An idle guest is asked once more, for what it did last, and then left to sleep.
	busy := share > idleShare || calls != m.calls
	m.calls = calls
	if busy || m.stale {
		answered := !m.subject.MayBeFrozen() && m.ask(ctx) == nil
		m.stale = busy || !answered
	}
	cpuPct := math.Round(min(1, share/float64(m.subject.CPUs))*1e4) / 100
	s := sample{unix: m.at.Unix(), cpuPct: cpuPct, size: m.subject.Size, Usage: m.usage}
	if !m.subject.OwnMemory {
		s.Memory = m.subject.UsedMB() << 20
	}
	s.Memory = within(s.Memory, m.subject.Memory)
	s.Cache = within(s.Cache, m.subject.Memory)
	s.Disk = within(s.Disk, m.subject.Disk)
	return s
}

func within(n, most int64) int64 { return max(0, min(n, most)) }

// cpuShare returns how many CPUs the machine has kept busy since the last call. It adds
// up processes, since cgroup v1 may count no time where it sets limits.
func (m *meter) cpuShare() float64 {
	now := time.Now()
	if m.hasSlept() {
		m.at = now
		return 0
	}
	var used time.Duration
	cpu := make(map[int]time.Duration, len(m.cpu))
	for _, pid := range m.subject.PIDs() {
		if total, ok := machine.CPUTime(pid); ok {
			cpu[pid] = total
			used += max(0, total-m.cpu[pid])
		}
	}
	overhead := m.subject.Overhead.Total()
	share := max(0, used-(overhead-m.overhead)).Seconds() / now.Sub(m.at).Seconds()
	m.at = now
	m.cpu = cpu
	m.overhead = overhead
	return share
}

// hasSlept spares an idle machine the listing of its processes: if none has run, none is new.
func (m *meter) hasSlept() bool {
	for pid, before := range m.cpu {
		if total, ok := machine.CPUTime(pid); !ok || total != before {
			return false
		}
	}
	return len(m.cpu) > 0
}

func (m *meter) ask(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://guest"+guestpb.UsagePath, nil)
	if err != nil {
		return err
	}
	resp, err := m.subject.Guest().RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
	if err != nil || resp.StatusCode == http.StatusNotFound { // an older daemon will never say
		return err
	}
	return json.Unmarshal(body, &m.usage)
}
