package pressure

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"skerry.dev/skerry/node/host/hostmem"
)

const (
	// MaxSuspend is how many sandboxes a node asks for at once.
	MaxSuspend = 8
	// A sandbox is idle once it has had no call for minIdle, and uses under idleCPU of one CPU.
	minIdle = 2 * time.Second
	idleCPU = 0.05
	// stallWait is how long a stalled sandbox waits for idle ones to be found.
	stallWait = 3 * time.Second
	// retryAfter is how long a sandbox is passed over after its pause has failed. One that
	// the leader has not begun to pause for as long counts as that too.
	retryAfter = 30 * time.Second
)

// A Sandbox is what a Planner sees of one, whose key is of type K.
type Sandbox[K comparable] struct {
	Key      K
	MemoryMB int64
	// InCall says that a call is in flight. LastCall is when one last ended, or zero.
	InCall   bool
	LastCall time.Time
	// Stalled says that it stands still for lack of memory.
	Stalled bool
	// FreesMemory says that its host gets memory back when one of its processes is killed.
	FreesMemory bool
	// Unsavable says that it cannot be suspended.
	Unsavable bool
	// CPUTime is called only when a shortage is near.
	CPUTime func() time.Duration
}

// A Plan is what to do about a node's memory.
type Plan[K comparable] struct {
	// Short says that the node must take no new sandboxes.
	Short bool
	// Suspend has at most MaxSuspend.
	Suspend []K
	// TooLarge are those that could not be resumed here. They are out of memory, whatever
	// their template allows. So is the largest that is stalled and unsavable.
	TooLarge []K
	// IdleMB is about what suspending all idle sandboxes would free.
	IdleMB int64
	// Exhausted says that memory is short, and nothing more can be suspended.
	Exhausted bool
}

// A Planner chooses which sandboxes to suspend. It is safe for concurrent use.
type Planner[K comparable] struct {
	mu       sync.Mutex
	short    bool
	wantedMB int64
	records  map[K]*record
}

// A record is what a Planner remembers of a sandbox.
type record struct {
	firstSeen, stalledSince, failedAt time.Time
	// askedSince is when the plans began to have it, or zero if the last did not.
	askedSince      time.Time
	chosen, pausing bool

	cpuAt   time.Time // zero unless cpuTime is from the last plan
	cpuTime time.Duration
}

// A candidate is a sandbox that could be suspended.
type candidate[K comparable] struct {
	Sandbox[K]
	*record
	lastActive time.Time
}

// Plan is to be called about once a second. memory counts the node's caches as available.
func (p *Planner[K]) Plan(now time.Time, memory hostmem.Reading, sandboxes []Sandbox[K]) Plan[K] {
	p.mu.Lock()
	defer p.mu.Unlock()
	spareMB := memory.AvailableMB - p.wantedMB
	// A shortage begins at one level and ends at a higher one, so that it does not flap.
	staysShort := p.short && spareMB < memory.AdmitMB()
	p.short = staysShort || spareMB < memory.SuspendMB()
	plan := Plan[K]{Short: p.short}

	var groups groups[K]
	candidates := p.update(now, sandboxes)
	for _, c := range candidates {
		if c.Unsavable {
			if c.Stalled && now.Sub(c.stalledSince) >= stallWait {
				groups.unsavable = append(groups.unsavable, c)
			}
			continue
		}
		hasNoCalls := !c.InCall && now.Sub(c.lastActive) >= minIdle
		isQuiet := c.measureCPU(now, hasNoCalls && spareMB < 2*memory.AdmitMB())
		if hasNoCalls && !c.Stalled {
			plan.IdleMB += c.MemoryMB
		}
		switch {
		case c.pausing:
			groups.pausingMB += c.MemoryMB
		case now.Sub(c.failedAt) < retryAfter:
		case c.Stalled && now.Sub(c.stalledSince) >= stallWait:
			groups.stalled = append(groups.stalled, c)
		case c.Stalled:
		case isQuiet:
			groups.idle = append(groups.idle, c)
		default:
			groups.busy = append(groups.busy, c)
		}
	}
	if p.short {
		plan.choose(groups, memory, spareMB)
	}
	for _, c := range candidates {
		c.noteAsked(now, slices.Contains(plan.Suspend, c.Key))
	}
	return plan
}

// groups are the sandboxes that could be suspended, by what that would cost their users.
type groups[K comparable] struct {
	idle, stalled, busy []candidate[K]
	// unsavable are stalled too, but can only have a process killed.
	unsavable []candidate[K]
	// pausingMB is used by those that are being paused already.
	pausingMB int64
}

// choose fills in a plan for a shortage. spareMB is what is available, less what is wanted.
func (plan *Plan[K]) choose(g groups[K], memory hostmem.Reading, spareMB int64) {
	idle, stalled, busy := g.idle, g.stalled, g.busy
	freedMB := g.pausingMB
	take := func(candidates []candidate[K], neededMB int64) {
		for _, c := range candidates {
			if freedMB < neededMB && len(plan.Suspend) < MaxSuspend {
				plan.Suspend = append(plan.Suspend, c.Key)
				freedMB += c.MemoryMB
			}
		}
	}
	slices.SortFunc(idle, func(a, b candidate[K]) int { return a.lastActive.Compare(b.lastActive) })
	take(idle, memory.AdmitMB()-spareMB)

	// Those that work are suspended only to let others go on, and not to make room for a resume.
	largestFirst := func(a, b candidate[K]) int { return cmp.Compare(b.MemoryMB, a.MemoryMB) }
	slices.SortFunc(stalled, largestFirst)
	var tooLarge []K
	stalled = slices.DeleteFunc(stalled, func(c candidate[K]) bool {
		isTooLarge := c.FreesMemory && c.MemoryMB >= memory.TotalMB/2
		if isTooLarge {
			tooLarge = append(tooLarge, c.Key)
		}
		return isTooLarge
	})
	take(stalled, memory.SuspendMB()-memory.AvailableMB)

	// Something else on the host is taking the last of it.
	slices.SortFunc(busy, largestFirst)
	if len(tooLarge) == 0 {
		take(busy, memory.FloorMB()-memory.AvailableMB)
	}

	plan.Exhausted = freedMB == 0 && memory.AvailableMB < memory.SuspendMB()
	if plan.Exhausted {
		plan.TooLarge = tooLarge
	}
	if plan.Exhausted && len(tooLarge) == 0 && len(g.unsavable) > 0 {
		plan.TooLarge = []K{slices.MinFunc(g.unsavable, largestFirst).Key}
	}
}

func (r *record) noteAsked(now time.Time, isAsked bool) {
	switch {
	case !isAsked:
		r.askedSince = time.Time{}
	case r.askedSince.IsZero():
		r.askedSince = now
		r.chosen = true
	case now.Sub(r.askedSince) >= retryAfter:
		r.failedAt = now
	}
}

// update forgets the sandboxes that have gone. The caller holds mu.
func (p *Planner[K]) update(now time.Time, sandboxes []Sandbox[K]) []candidate[K] {
	records := make(map[K]*record, len(sandboxes))
	candidates := make([]candidate[K], len(sandboxes))
	for i, s := range sandboxes {
		r := cmp.Or(p.records[s.Key], &record{firstSeen: now})
		if !s.Stalled {
			r.stalledSince = time.Time{}
		} else if r.stalledSince.IsZero() {
			r.stalledSince = now
		}
		records[s.Key] = r
		candidates[i] = candidate[K]{Sandbox: s, record: r, lastActive: cmp.Or(s.LastCall, r.firstSeen)}
	}
	p.records = records
	return candidates
}

// measureCPU reports whether the sandbox is known to have slept since the last plan.
func (c candidate[K]) measureCPU(now time.Time, isNeeded bool) bool {
	since, before := c.cpuAt, c.cpuTime
	if !isNeeded {
		c.cpuAt = time.Time{}
		return false
	}
	c.cpuAt, c.cpuTime = now, c.CPUTime()
	return !since.IsZero() && (c.cpuTime-before).Abs().Seconds() < idleCPU*now.Sub(since).Seconds()
}

// Want has idle sandboxes make room for one that is to be resumed, until done is called.
func (p *Planner[K]) Want(mb int64) (done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wantedMB += mb
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.wantedMB -= mb
	}
}

// BeginPause counts a sandbox's memory as about to be freed, whoever asked for its pause. It
// reports whether a plan has.
func (p *Planner[K]) BeginPause(key K) (chosen bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r := p.records[key]
	if r == nil {
		return false
	}
	r.pausing = true
	return r.chosen
}

// FailPause undoes BeginPause, and has the next plans choose others.
func (p *Planner[K]) FailPause(key K, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r := p.records[key]; r != nil {
		r.pausing = false
		r.failedAt = now
	}
}
