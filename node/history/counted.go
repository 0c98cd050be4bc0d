package history

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/proto/guestpb"
)

// A Counter is a running copy that counts what it uses itself, as an isolate does. A node has so many
// that they share one loop, and that an idle one adds no samples.
type Counter interface {
	// CPUTime is asked at every interval, and Usage only after the copy has run or been called.
	CPUTime() time.Duration
	Usage() guestpb.Usage
}

// A countedCopy holds what was so at the last sample of a Counter.
type countedCopy struct {
	life    context.Context
	history *History
	counter Counter
	size    Size
	calls   func() uint64

	mu        sync.Mutex
	sampled   bool
	at        time.Time
	cpu       time.Duration
	lastCalls uint64
	usage     guestpb.Usage
	wasBusy   bool
}

// Count has Run sample a copy into its history until life ends. calls counts clients' calls so far.
func (r *Registry) Count(life context.Context, h *History, counter Counter, size Size, calls func() uint64) {
	c := &countedCopy{life: life, history: h, counter: counter, size: size, calls: calls, at: time.Now()}
	h.mu.Lock()
	h.measure = func() { c.sample(true) }
	h.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counted == nil {
		r.counted = map[*countedCopy]struct{}{}
	}
	r.counted[c] = struct{}{}
}

// Run samples the copies that were given to Count, until ctx ends.
func (r *Registry) Run(ctx context.Context) {
	for sleep(ctx, sampleInterval) {
		r.mu.Lock()
		maps.DeleteFunc(r.counted, func(c *countedCopy, _ struct{}) bool { return c.life.Err() != nil })
		running := slices.Collect(maps.Keys(r.counted))
		r.mu.Unlock()
		for _, c := range running {
			c.sample(false)
		}
	}
}

func (c *countedCopy) sample(onlyFirst bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sampled && onlyFirst {
		return
	}
	now, cpu, calls := time.Now(), c.counter.CPUTime(), c.calls()
	isBusy := !c.sampled || cpu != c.cpu || calls != c.lastCalls
	if isBusy || c.wasBusy { // a call is counted when it begins
		c.usage = c.counter.Usage()
		c.usage.Memory = within(c.usage.Memory, c.size.Memory)
		c.usage.Disk = within(c.usage.Disk, c.size.Disk)
	}
	share := (cpu - c.cpu).Seconds() / max(now.Sub(c.at), time.Millisecond).Seconds()
	c.history.addOrExtend(sample{
		unix: now.Unix(), cpuPct: math.Round(min(1, share)*1e4) / 100, size: c.size, Usage: c.usage,
	}, c.sampled)
	c.sampled, c.wasBusy = true, isBusy
	c.at, c.cpu, c.lastCalls = now, cpu, calls
}

// addOrExtend lets the last sample stand for this one too, if it may, and they say the same.
func (h *History) addOrExtend(s sample, mayExtend bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if mayExtend {
		last := &h.samples[len(h.samples)-1]
		if last.cpuPct == s.cpuPct && last.size == s.size && last.Usage == s.Usage {
			last.seconds = max(0, s.unix-last.unix)
			return
		}
	}
	h.addLocked(s)
}

// expand repeats each sample for as long as it has lasted. Long times get coarser, so that there are few.
func expand(samples []sample) (all []sample) {
	var total int64
	for _, s := range samples {
		total += s.seconds
	}
	step := max(int64(sampleInterval/time.Second), total/maxSamples)
	for _, s := range samples {
		all = append(all, s)
		first, repeats := s.unix, (s.seconds+step/2)/step
		if s.seconds > 0 {
			repeats = max(1, repeats) // so that the last is the latest
		}
		for i := range repeats {
			s.unix = first + s.seconds*(i+1)/repeats
			all = append(all, s)
		}
	}
	return all
}
