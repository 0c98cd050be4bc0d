package pool

import (
	"context"
	"runtime"
	"sync"
	"time"

	"skerry.dev/skerry/node/instance"
)

const (
	// A pool that is at least half full waits for a quiet moment before it refills, so
	// that a new sandbox's first call has the CPU to itself.
	quietTime = 50 * time.Millisecond
	// maxPrestarted is enough for a typical fork.
	maxPrestarted = 5
)

// Run prepares templates and refills the pool until ctx ends, and then empties it.
func (p *Pool) Run(ctx context.Context) {
	var jobs sync.WaitGroup
	r := &refiller{Pool: p, ctx: ctx, jobs: &jobs, preparing: map[string]bool{}}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			jobs.Wait()
			p.mu.Lock()
			defer p.mu.Unlock()
			for _, e := range p.entries {
				p.remove(e)
			}
			return
		case <-p.wake:
		case <-timer.C:
		}
		timer.Reset(r.step())
	}
}

// A refiller is the state of Pool.Run.
type refiller struct {
	*Pool
	ctx  context.Context
	jobs *sync.WaitGroup

	// Guarded by Pool.mu.
	preparing map[string]bool // by the snapshot's name; true if it is a tenant's
	pruning   bool
	removing  string // the name of the snapshot that is being pruned
	filling   int
}

// step starts what can be started, and says when to look again.
func (r *refiller) step() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.forgetUnused(now)
	spareMB := r.shrink(now)
	r.prepareNext(now)

	// Refills leave most CPUs, and all of them while a user waits for a restore.
	for r.waiting == 0 && r.filling < max(1, runtime.NumCPU()/4) {
		e := r.emptiest(now, spareMB)
		if e == nil {
			break
		}
		if wait := quietTime - now.Sub(r.lastTaken); wait > 0 && e.fullness() >= 0.5 {
			return wait
		}
		spareMB -= r.costMB(e)
		e.filling++
		r.filling++
		snapshot := e.snapshot
		r.jobs.Go(func() { r.fill(e, snapshot) })
	}
	for _, e := range r.entries {
		if r.waiting+r.filling == 0 && e.lacksPrestarted() && r.canAddTo(e, now, spareMB) {
			r.filling++
			snapshot := e.snapshot
			r.jobs.Go(func() { r.launch(e, snapshot) })
		}
	}
	return time.Second
}

// shrink brings the pool within its sizes and its budget, and returns what is
// left of the budget.
func (r *refiller) shrink(now time.Time) (spareMB int64) {
	spareMB = r.budgetMB
	for _, e := range r.entries {
		if e.snapshot != nil {
			e.dropDead()
			e.demand.age(len(e.warm), now)
			e.trim(e.size())
			spareMB -= int64(len(e.warm)+e.filling) * r.costMB(e)
		}
	}
	for _, e := range r.entries {
		for spareMB < 0 && len(e.warm) > 0 {
			e.trim(len(e.warm) - 1)
			spareMB += r.costMB(e)
		}
	}
	return spareMB
}

func (e *entry) fullness() float64 {
	if e.size() == 0 {
		return 1
	}
	return float64(len(e.warm)+e.filling) / float64(e.size())
}

// canAddTo reports whether a template is ready for one more instance, and that would fit.
func (r *refiller) canAddTo(e *entry, now time.Time, spareMB int64) bool {
	return e.snapshot != nil && now.After(e.retryAt) && r.costMB(e) <= spareMB
}

// emptiest returns the entry most in need of an instance that fits, or nil.
func (r *refiller) emptiest(now time.Time, spareMB int64) (found *entry) {
	for _, e := range r.entries {
		wanted := e.fullness() < 1 && r.canAddTo(e, now, spareMB)
		if wanted && (found == nil || e.fullness() < found.fullness()) {
			found = e
		}
	}
	return found
}

func (r *refiller) fill(e *entry, snapshot *instance.Snapshot) {
	in, err := r.restore(r.ctx, e, snapshot, instance.ForPool)
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.wakeRefiller()
	e.filling--
	r.filling--
	if err != nil {
		return
	}
	if r.entries[e.template.Id] != e || e.snapshot != snapshot {
		in.Destroy() // the template changed meanwhile
		return
	}
	e.warm = append(e.warm, in)
	r.cfg.Changed()
}

// lacksPrestarted gives a template as many as its pool's size, between one and maxPrestarted.
func (e *entry) lacksPrestarted() bool {
	return !e.isStale && len(e.prestarted) < min(max(1, int(e.template.PoolSize)), maxPrestarted)
}

// launch gives an entry another prestarted runtime.
func (r *refiller) launch(e *entry, snapshot *instance.Snapshot) {
	ctx, cancel := context.WithTimeout(r.ctx, restoreTimeout)
	defer cancel()
	prestarted, err := r.cfg.Host.Launch(ctx, snapshot, instance.ForPool)
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.wakeRefiller()
	r.filling--
	switch {
	case err != nil: // a restore meets the same error, and reports it
		e.retryAt = time.Now().Add(time.Second)
	case r.entries[e.template.Id] != e || e.snapshot != snapshot:
		prestarted.Destroy()
	default:
		e.prestarted = append(e.prestarted, prestarted)
	}
}
