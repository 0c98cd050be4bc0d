package pool

import (
	"context"
	"runtime"
	"sync"
	"time"

	"skerry.dev/skerry/node/instance"
)

const (
	// A pool that is at least half full waits for calm before it refills, so
	// that a new sandbox's first call has the CPU to itself.
	calm = 50 * time.Millisecond
	// maxShells is enough for a typical fork.
	maxShells = 5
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
			for _, s := range p.shelves {
				p.remove(s)
			}
			return
		case <-p.wake:
		case <-timer.C:
		}
		timer.Reset(r.step())
	}
}

type refiller struct {
	*Pool
	ctx  context.Context
	jobs *sync.WaitGroup

	// Guarded by Pool.mu.
	preparing map[string]bool // by the snapshot's name; true if it is a tenant's
	pruning   bool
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
		s := r.emptiest(now, spareMB)
		if s == nil {
			break
		}
		if wait := calm - now.Sub(r.lastTaken); wait > 0 && s.fullness() >= 0.5 {
			return wait
		}
		spareMB -= r.costMB(s)
		s.filling++
		r.filling++
		snapshot := s.snapshot
		r.jobs.Go(func() { r.fill(s, snapshot) })
	}
	for _, s := range r.shelves {
		if r.waiting+r.filling == 0 && s.lacksShells() && s.snapshot != nil && now.After(s.retryAt) && r.costMB(s) <= spareMB {
			r.filling++
			snapshot := s.snapshot
			r.jobs.Go(func() { r.launch(s, snapshot) })
		}
	}
	return time.Second
}

// shrink brings the pool within its sizes and its budget, and returns what is
// left of the budget.
func (r *refiller) shrink(now time.Time) (spareMB int64) {
	spareMB = r.budgetMB
	for _, s := range r.shelves {
		if s.snapshot != nil {
			s.dropDead()
			s.demand.age(len(s.warm), now)
			s.trim(s.size())
			spareMB -= int64(len(s.warm)+s.filling) * r.costMB(s)
		}
	}
	for _, s := range r.shelves {
		for spareMB < 0 && len(s.warm) > 0 {
			s.trim(len(s.warm) - 1)
			spareMB += r.costMB(s)
		}
	}
	return spareMB
}

func (s *shelf) fullness() float64 {
	if s.size() == 0 {
		return 1
	}
	return float64(len(s.warm)+s.filling) / float64(s.size())
}

// emptiest returns the shelf most in need of an instance that fits, or nil.
func (r *refiller) emptiest(now time.Time, spareMB int64) (found *shelf) {
	for _, s := range r.shelves {
		wanted := s.snapshot != nil && s.fullness() < 1 && now.After(s.retryAt) && r.costMB(s) <= spareMB
		if wanted && (found == nil || s.fullness() < found.fullness()) {
			found = s
		}
	}
	return found
}

func (r *refiller) fill(s *shelf, snapshot *instance.Snapshot) {
	in, err := r.restore(r.ctx, s, snapshot, instance.ForPool)
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.nudge()
	s.filling--
	r.filling--
	if err != nil {
		return
	}
	if r.shelves[s.template.Id] != s || s.snapshot != snapshot {
		in.Destroy() // the template changed meanwhile
		return
	}
	s.warm = append(s.warm, in)
	r.cfg.Changed()
}

// lacksShells gives a template as many as its pool's size, between one and maxShells.
func (s *shelf) lacksShells() bool {
	return len(s.shells) < min(max(1, int(s.template.PoolSize)), maxShells)
}

// launch gives a shelf another shell.
func (r *refiller) launch(s *shelf, snapshot *instance.Snapshot) {
	ctx, cancel := context.WithTimeout(r.ctx, restoreTimeout)
	defer cancel()
	shell, err := r.cfg.Host.Launch(ctx, snapshot, instance.ForPool)
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.nudge()
	r.filling--
	switch {
	case err != nil: // a restore meets the same error, and reports it
		s.retryAt = time.Now().Add(time.Second)
	case r.shelves[s.template.Id] != s || s.snapshot != snapshot:
		shell.Destroy()
	default:
		s.shells = append(s.shells, shell)
	}
}
