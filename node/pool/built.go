package pool

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"skerry.dev/skerry/proto/nodepb"
)

// Tenants may have thousands of templates. Unless one has a pool, a node prepares it
// when it is first asked for, and lets go of it when it has not been for a while.
const (
	maxUnpooled = 32
	unpooledFor = time.Hour
)

var errWithdrawn = errors.New("the template has been withdrawn from this node")

// A request for a snapshot is shared by all who wait for that.
type request struct {
	output io.Writer
	done   chan struct{} // closed once err is set
	err    error
}

// Prepare returns once copies of a tenant's template can be restored. If its start
// command has to run for that, it writes to output. The work outlasts ctx.
func (p *Pool) Prepare(ctx context.Context, built *nodepb.Built, output io.Writer) error {
	p.mu.Lock()
	e := p.entryFor(built.Template)
	e.built = built
	e.usedAt = time.Now()
	if e.snapshot == nil && e.wanted == nil {
		e.wanted = &request{output: output, done: make(chan struct{})}
		p.wakeRefiller()
	}
	wanted := e.wanted
	p.mu.Unlock()
	if wanted == nil {
		return nil
	}
	select {
	case <-wanted.done:
		return wanted.err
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

// forgetUnused keeps the templates that have been used last. The caller holds mu.
func (p *Pool) forgetUnused(now time.Time) {
	var idle []*entry
	for _, e := range p.entries {
		if e.isUnpooled() && e.wanted == nil {
			idle = append(idle, e)
		}
	}
	slices.SortFunc(idle, func(a, b *entry) int { return b.usedAt.Compare(a.usedAt) })
	for i, e := range idle {
		if i >= maxUnpooled || e.snapshot == nil || now.Sub(e.usedAt) > unpooledFor {
			p.remove(e)
		}
	}
}
