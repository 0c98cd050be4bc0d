// Package pool turns templates into instances. It snapshots each template once,
// and keeps restored copies ready so that a create does not have to wait for one.
// An instance that leaves the pool never comes back.
package pool

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	restoreTimeout = time.Minute
	// maxTurn keeps a copy whose guest does not answer from holding up the others.
	maxTurn = 10 * time.Second
	// After maxFailures restores in a row, the snapshot itself is suspected.
	maxFailures = 3
)

// Config describes a Pool.
type Config struct {
	Host *instance.Host
	// ReserveMB is the least that a sandbox counts for, up to its own limit.
	ReserveMB int64
	// GrowthMB is what all pools together may take beyond their sizes, after misses.
	GrowthMB int64
	// Changed is called when Stock has changed. It must not block.
	Changed func()
	Logger  *slog.Logger
}

// A Pool is safe for concurrent use.
type Pool struct {
	cfg      Config
	wake     chan struct{}
	restores chan struct{} // a token for each restore that a user waits for

	mu         sync.Mutex
	entries    map[string]*entry
	budgetMB   int64
	waiting    int // users in Restore
	lastTaken  time.Time
	needsPrune bool // the disk may hold snapshots that no template needs
}

// An entry is one template's part of the pool.
type entry struct {
	template   *directorypb.Template
	snapshot   *instance.Snapshot     // nil until it is made
	warm       []*instance.Instance   // oldest first
	prestarted []*instance.Prestarted // launched ahead for forks, resumes and users who miss the pool
	demand     demand
	filling    int
	failures   int
	retryAt    time.Time
	problem    string // why the snapshot could not be made

	// These are for a tenant's own template.
	built   *nodepb.Built
	wanted  *request // nil unless somebody waits for the snapshot
	holders int      // callers that are waiting to restore it
	usedAt  time.Time
	isStale bool          // too many others without a pool have been used since
	backoff time.Duration // between attempts at the snapshot
}

// New returns an empty Pool. Run fills it.
func New(cfg Config) *Pool {
	// Restores are bound by CPU. More at once would make all of them late.
	restores := make(chan struct{}, runtime.NumCPU()+1)
	return &Pool{cfg: cfg, entries: map[string]*entry{}, wake: make(chan struct{}, 1), restores: restores}
}

// SetTemplates replaces the catalogue. Tenants' templates that it leaves out stay
// prepared for as long as they are used.
func (p *Pool) SetTemplates(templates []*directorypb.Template, pooled []*nodepb.Built) {
	p.mu.Lock()
	defer p.mu.Unlock()
	listed := map[string]bool{}
	for _, template := range templates {
		p.entryFor(template).template = template
		listed[template.Id] = true
	}
	for _, built := range pooled {
		e := p.entryFor(built.Template)
		e.template = built.Template
		e.built = built
		listed[built.Template.Id] = true
	}
	for id, e := range p.entries {
		switch {
		case listed[id]:
		case e.built == nil:
			p.remove(e)
		default: // a tenant's loses its pool
			e.template = &directorypb.Template{Id: id, Spec: e.template.Spec}
		}
	}
	p.wakeRefiller()
}

// entryFor makes a new one unless the template has one of that spec. The caller holds mu.
func (p *Pool) entryFor(template *directorypb.Template) *entry {
	e := p.entries[template.Id]
	if e != nil && proto.Equal(e.template.Spec, template.Spec) {
		return e
	}
	if e != nil {
		p.remove(e)
	}
	e = &entry{template: template}
	p.needsPrune = true
	p.entries[template.Id] = e
	return e
}

// remove takes an entry away. The caller holds mu.
func (p *Pool) remove(e *entry) {
	e.clear()
	e.answer(errWithdrawn)
	delete(p.entries, e.template.Id)
	p.needsPrune = true
}

// SetBudget says how much memory warm instances may take.
func (p *Pool) SetBudget(mb int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if mb != p.budgetMB {
		p.budgetMB = mb
		p.wakeRefiller()
	}
}

// Stock describes the templates that can be started now.
func (p *Pool) Stock() map[string]*nodepb.Stock {
	p.mu.Lock()
	defer p.mu.Unlock()
	stock := make(map[string]*nodepb.Stock, len(p.entries))
	for id, e := range p.entries {
		if e.snapshot != nil {
			stock[id] = &nodepb.Stock{Warm: uint32(len(e.warm)), CostMb: p.costMB(e)}
		}
	}
	return stock
}

// Problems says why templates could not be prepared.
func (p *Pool) Problems() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	problems := map[string]string{}
	for id, e := range p.entries {
		if e.problem != "" {
			problems[id] = e.problem
		}
	}
	return problems
}

func (p *Pool) costMB(e *entry) int64 {
	return nodepb.CostMB(e.snapshot.MemoryMb, e.snapshot.Spec, p.cfg.ReserveMB)
}

// MemoryMB estimates what the warm instances really use.
func (p *Pool) MemoryMB() (total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		if e.snapshot != nil {
			total += int64(len(e.warm)) * e.snapshot.MemoryMb
		}
	}
	return total
}

// Take returns a warm instance, or nil if there is none.
func (p *Pool) Take(template string) *instance.Instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[template]
	if e == nil {
		return nil
	}
	e.dropDead()
	if len(e.warm) == 0 {
		p.noteMiss(e, time.Now())
		return nil
	}
	in := e.warm[0]
	e.warm = slices.Delete(e.warm, 0, 1)
	p.lastTaken = time.Now()
	e.usedAt = p.lastTaken
	p.wakeRefiller()
	return in
}

// takeTurn waits until a user's restore may start, and delays refills until done.
func (p *Pool) takeTurn(ctx context.Context) (done func(), err error) {
	p.addWaiting(1)
	select {
	case p.restores <- struct{}{}:
		end := sync.OnceFunc(func() {
			<-p.restores
			p.addWaiting(-1)
		})
		overdue := time.AfterFunc(maxTurn, end)
		return func() {
			overdue.Stop()
			end()
		}, nil
	case <-ctx.Done():
		p.addWaiting(-1)
		return nil, ctx.Err()
	}
}

// RestoreSaved makes an instance of a user's snapshot, in turn with other restores.
func (p *Pool) RestoreSaved(
	ctx context.Context, snapshot *instance.Snapshot, purpose instance.Purpose,
) (*instance.Instance, error) {
	done, err := p.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout) // it may be far larger than a template's
	defer cancel()
	if prestarted := p.takePrestarted(snapshot); prestarted != nil {
		if in, err := prestarted.Restore(ctx, snapshot, purpose); err == nil {
			return in, nil
		}
	}
	return p.cfg.Host.Restore(ctx, snapshot, purpose)
}

// takePrestarted returns a template's prestarted runtime that fits a snapshot, or nil. It may have
// died while it waited.
func (p *Pool) takePrestarted(snapshot *instance.Snapshot) *instance.Prestarted {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		if len(e.prestarted) > 0 && e.prestarted[0].Fits(snapshot) {
			return e.takePrestarted()
		}
	}
	return nil
}

// Restore makes an instance for a user who is waiting, ahead of any refill.
func (p *Pool) Restore(ctx context.Context, template string) (*instance.Instance, error) {
	done, err := p.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()

	p.mu.Lock()
	e := p.entries[template]
	if e == nil || e.snapshot == nil {
		p.mu.Unlock()
		return nil, fmt.Errorf("template %s is being prepared again", template)
	}
	snapshot := e.snapshot
	prestarted := e.takePrestarted()
	p.mu.Unlock()
	if prestarted != nil {
		ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
		defer cancel()
		if in, err := prestarted.Restore(ctx, snapshot, instance.ForUser); err == nil {
			return in, nil
		}
		// It may have died while it waited.
	}
	return p.restore(ctx, e, snapshot, instance.ForUser)
}

func (p *Pool) addWaiting(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting += n
	p.wakeRefiller()
}

func (p *Pool) restore(
	ctx context.Context, e *entry, snapshot *instance.Snapshot, purpose instance.Purpose,
) (*instance.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	in, err := p.cfg.Host.Restore(ctx, snapshot, purpose)

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		e.failures = 0
	case ctx.Err() == nil: // a busy host or a caller who left says nothing of the snapshot
		p.cfg.Logger.Error("restoring a template", "template", e.template.Id, "error", err)
		e.retryAt = time.Now().Add(time.Second)
		e.failures++
		if e.failures >= maxFailures && e.snapshot == snapshot {
			e.clear()
			e.snapshot = nil
			e.failures = 0
			err = errors.Join(err, snapshot.Discard())
			p.cfg.Changed()
		}
	}
	return in, err
}

func (p *Pool) wakeRefiller() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (e *entry) clear() {
	e.trim(0)
	for _, prestarted := range e.prestarted {
		prestarted.Destroy()
	}
	e.prestarted = nil
}

// takePrestarted returns nil if the entry has none.
func (e *entry) takePrestarted() *instance.Prestarted {
	if len(e.prestarted) == 0 {
		return nil
	}
	prestarted := e.prestarted[0]
	e.prestarted = slices.Delete(e.prestarted, 0, 1)
	return prestarted
}

// trim destroys the warm instances beyond the first n.
func (e *entry) trim(n int) {
	for len(e.warm) > n {
		last := len(e.warm) - 1
		e.warm[last].Destroy()
		e.warm = slices.Delete(e.warm, last, last+1)
	}
}

func (e *entry) dropDead() {
	e.warm = slices.DeleteFunc(e.warm, func(in *instance.Instance) bool {
		select {
		case <-in.Done():
			in.Destroy()
			return true
		default:
			return false
		}
	})
}
