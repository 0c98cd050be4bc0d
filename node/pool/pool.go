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

	mu        sync.Mutex
	shelves   map[string]*shelf
	budgetMB  int64
	waiting   int // users in Restore
	lastTaken time.Time
	untidy    bool // the disk may hold snapshots that no template needs
}

// A shelf is one template's part of the pool.
type shelf struct {
	template *directorypb.Template
	snapshot *instance.Snapshot   // nil until it is made
	warm     []*instance.Instance // oldest first
	shells   []*instance.Shell    // launched ahead for forks, resumes and users who miss the pool
	demand   demand
	filling  int
	failures int
	retryAt  time.Time
	problem  string // why the snapshot could not be made

	// These are for a tenant's own template.
	built   *nodepb.Built
	wanted  *request // nil unless somebody waits for the snapshot
	usedAt  time.Time
	setback time.Duration // between attempts at the snapshot
}

// New returns an empty Pool. Run fills it.
func New(cfg Config) *Pool {
	// Restores are bound by CPU. More at once would make all of them late.
	return &Pool{cfg: cfg, shelves: map[string]*shelf{}, wake: make(chan struct{}, 1), restores: make(chan struct{}, runtime.NumCPU()+1)}
}

// SetTemplates replaces the catalogue. Tenants' templates that it leaves out stay
// prepared for as long as they are used.
func (p *Pool) SetTemplates(templates []*directorypb.Template, pooled []*nodepb.Built) {
	p.mu.Lock()
	defer p.mu.Unlock()
	listed := map[string]bool{}
	for _, template := range templates {
		p.shelfFor(template).template, listed[template.Id] = template, true
	}
	for _, built := range pooled {
		s := p.shelfFor(built.Template)
		s.template, s.built, listed[built.Template.Id] = built.Template, built, true
	}
	for id, s := range p.shelves {
		if !listed[id] && s.built == nil {
			p.remove(s)
		} else if !listed[id] {
			s.template = &directorypb.Template{Id: id, Spec: s.template.Spec}
		}
	}
	p.nudge()
}

// shelfFor makes a new one unless the template has one of that shape. The caller holds mu.
func (p *Pool) shelfFor(template *directorypb.Template) *shelf {
	s := p.shelves[template.Id]
	if s != nil && proto.Equal(s.template.Spec, template.Spec) {
		return s
	}
	if s != nil {
		p.remove(s)
	}
	s, p.untidy = &shelf{template: template}, true
	p.shelves[template.Id] = s
	return s
}

// remove takes a shelf away. The caller holds mu.
func (p *Pool) remove(s *shelf) {
	s.clear()
	s.answer(errWithdrawn)
	delete(p.shelves, s.template.Id)
	p.untidy = true
}

// SetBudget says how much memory warm instances may take.
func (p *Pool) SetBudget(mb int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if mb != p.budgetMB {
		p.budgetMB = mb
		p.nudge()
	}
}

// Stock describes the templates that can be started now.
func (p *Pool) Stock() map[string]*nodepb.Stock {
	p.mu.Lock()
	defer p.mu.Unlock()
	stock := make(map[string]*nodepb.Stock, len(p.shelves))
	for id, s := range p.shelves {
		if s.snapshot != nil {
			stock[id] = &nodepb.Stock{Warm: uint32(len(s.warm)), CostMb: p.costMB(s)}
		}
	}
	return stock
}

// Problems says why templates could not be prepared.
func (p *Pool) Problems() map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	problems := map[string]string{}
	for id, s := range p.shelves {
		if s.problem != "" {
			problems[id] = s.problem
		}
	}
	return problems
}

func (p *Pool) costMB(s *shelf) int64 {
	return nodepb.CostMB(s.snapshot.MemoryMb, s.snapshot.Spec, p.cfg.ReserveMB)
}

// MemoryMB estimates what the warm instances really use.
func (p *Pool) MemoryMB() (total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		if s.snapshot != nil {
			total += int64(len(s.warm)) * s.snapshot.MemoryMb
		}
	}
	return total
}

// Take returns a warm instance, or nil if there is none.
func (p *Pool) Take(template string) *instance.Instance {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shelves[template]
	if s == nil {
		return nil
	}
	s.dropDead()
	if len(s.warm) == 0 {
		p.noteMiss(s, time.Now())
		return nil
	}
	in := s.warm[0]
	s.warm = slices.Delete(s.warm, 0, 1)
	p.lastTaken, s.usedAt = time.Now(), time.Now()
	p.nudge()
	return in
}

// takeTurn waits until a user's restore may start, and holds refills back until done.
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
func (p *Pool) RestoreSaved(ctx context.Context, snapshot *instance.Snapshot, purpose instance.Purpose) (*instance.Instance, error) {
	done, err := p.takeTurn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout) // it may be far larger than a template's
	defer cancel()
	if shell := p.takeShell(snapshot); shell != nil {
		if in, err := shell.Restore(ctx, snapshot, purpose); err == nil {
			return in, nil
		}
	}
	return p.cfg.Host.Restore(ctx, snapshot, purpose)
}

// takeShell returns a template's shell that fits a snapshot, or nil. It may have
// died while it waited.
func (p *Pool) takeShell(snapshot *instance.Snapshot) *instance.Shell {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		if len(s.shells) > 0 && s.shells[0].Fits(snapshot) {
			return s.takeShell()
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
	s := p.shelves[template]
	if s == nil || s.snapshot == nil {
		p.mu.Unlock()
		return nil, fmt.Errorf("template %s is being prepared again", template)
	}
	snapshot, shell := s.snapshot, s.takeShell()
	p.mu.Unlock()
	if shell != nil {
		ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
		defer cancel()
		if in, err := shell.Restore(ctx, snapshot, instance.ForUser); err == nil {
			return in, nil
		}
		// The shell may have died while it waited.
	}
	return p.restore(ctx, s, snapshot, instance.ForUser)
}

func (p *Pool) addWaiting(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting += n
	p.nudge()
}

func (p *Pool) restore(ctx context.Context, s *shelf, snapshot *instance.Snapshot, purpose instance.Purpose) (*instance.Instance, error) {
	ctx, cancel := context.WithTimeout(ctx, restoreTimeout)
	defer cancel()
	in, err := p.cfg.Host.Restore(ctx, snapshot, purpose)

	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		s.failures = 0
	case ctx.Err() == nil: // a busy host or a caller who left says nothing of the snapshot
		p.cfg.Logger.Error("restoring a template", "template", s.template.Id, "error", err)
		s.retryAt = time.Now().Add(time.Second)
		s.failures++
		if s.failures >= maxFailures && s.snapshot == snapshot {
			s.clear()
			s.snapshot, s.failures = nil, 0
			err = errors.Join(err, snapshot.Discard())
			p.cfg.Changed()
		}
	}
	return in, err
}

func (p *Pool) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

func (s *shelf) clear() {
	s.trim(0)
	for _, shell := range s.shells {
		shell.Destroy()
	}
	s.shells = nil
}

// takeShell returns nil if the shelf has none.
func (s *shelf) takeShell() *instance.Shell {
	if len(s.shells) == 0 {
		return nil
	}
	shell := s.shells[0]
	s.shells = slices.Delete(s.shells, 0, 1)
	return shell
}

// trim destroys the warm instances beyond the first n.
func (s *shelf) trim(n int) {
	for len(s.warm) > n {
		last := len(s.warm) - 1
		s.warm[last].Destroy()
		s.warm = slices.Delete(s.warm, last, last+1)
	}
}

func (s *shelf) dropDead() {
	s.warm = slices.DeleteFunc(s.warm, func(in *instance.Instance) bool {
		select {
		case <-in.Done():
			in.Destroy()
			return true
		default:
			return false
		}
	})
}
