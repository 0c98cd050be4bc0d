package pool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/nodepb"
)

// Tenants may have thousands of templates. Unless one has a pool, a node prepares it when it is
// first asked for, and keeps only those that have been used last.
const (
	maxUnpooled = 32
	unpooledFor = time.Hour
	// maxRecent of them have a prestarted runtime, which takes memory and keeps its image on the disk.
	maxRecent = 8
	// abandonedAfter is how long a snapshot stays wanted once all who asked for it have given up.
	abandonedAfter = time.Minute
)

var errWithdrawn = errors.New("the template has been withdrawn from this node")

// A request for a snapshot is shared by all who wait for that.
type request struct {
	output  io.Writer
	madeAt  time.Time
	isBegun bool
	done    chan struct{} // closed once err is set
	err     error
}

// Prepare returns once copies of a tenant's template can be restored. If its start
// command has to run for that, it writes to output. The work outlasts ctx.
func (p *Pool) Prepare(ctx context.Context, built *nodepb.Built, output io.Writer) error {
	e, wanted := p.hold(built, output)
	defer p.release(e)
	return wanted.await(ctx)
}

// RestoreBuilt is Prepare and then Restore. However many other templates are asked for meanwhile,
// this one is kept.
func (p *Pool) RestoreBuilt(ctx context.Context, built *nodepb.Built) (*instance.Instance, error) {
	e, wanted := p.hold(built, io.Discard)
	defer p.release(e)
	if err := wanted.await(ctx); err != nil {
		return nil, fmt.Errorf("preparing the template: %w", err)
	}
	return p.Restore(ctx, built.Template.Id)
}

// hold keeps a template until it is released. The request is nil if the template has its snapshot.
func (p *Pool) hold(built *nodepb.Built, output io.Writer) (*entry, *request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entryFor(built.Template)
	e.built = built
	e.holders++
	e.usedAt = time.Now()
	if e.snapshot == nil && e.wanted == nil {
		e.wanted = &request{output: output, madeAt: e.usedAt, done: make(chan struct{})}
		p.wakeRefiller()
	}
	return e, e.wanted
}

func (p *Pool) release(e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.holders--
	e.usedAt = time.Now()
}

func (r *request) await(ctx context.Context) error {
	if r == nil {
		return nil
	}
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (e *entry) answer(err error) {
	if e.wanted != nil {
		e.wanted.err = err
		close(e.wanted.done)
		e.wanted = nil
	}
}

// DropImages lets go of the templates that boot from any of these.
func (p *Pool) DropImages(ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		if image := e.template.Spec.GetImage(); image != nil && slices.Contains(ids, image.Id) {
			p.remove(e)
			p.wakeRefiller()
		}
	}
}

func (e *entry) isUnpooled() bool { return e.built != nil && e.template.PoolSize == 0 }

// forgetUnused keeps the templates that have been used last, and those that are held. The caller holds mu.
func (p *Pool) forgetUnused(now time.Time) {
	var ready []*entry
	for _, e := range p.entries {
		e.isStale = false
		switch {
		case !e.isUnpooled():
		case e.snapshot != nil:
			ready = append(ready, e)
		case e.holders > 0:
		case e.wanted == nil, !e.wanted.isBegun && now.Sub(e.usedAt) > abandonedAfter:
			p.remove(e)
		}
	}
	slices.SortFunc(ready, func(a, b *entry) int { return b.usedAt.Compare(a.usedAt) })
	for i, e := range ready {
		e.isStale = i >= maxRecent
		switch {
		case e.holders > 0:
		case i >= maxUnpooled || now.Sub(e.usedAt) > unpooledFor:
			p.remove(e)
		case e.isStale:
			e.clear()
		}
	}
}
