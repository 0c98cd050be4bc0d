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
	s := p.shelfFor(built.Template)
	s.built, s.usedAt = built, time.Now()
	if s.snapshot == nil && s.wanted == nil {
		s.wanted = &request{output: output, done: make(chan struct{})}
		p.nudge()
	}
	wanted := s.wanted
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

func (s *shelf) answer(err error) {
	if s.wanted != nil {
		s.wanted.err = err
		close(s.wanted.done)
		s.wanted = nil
	}
}

// DropImages lets go of the templates that boot from any of these.
func (p *Pool) DropImages(ids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.shelves {
		if image := s.template.Spec.GetImage(); image != nil && slices.Contains(ids, image.Id) {
			p.remove(s)
			p.nudge()
		}
	}
}

func (s *shelf) isUnpooled() bool { return s.built != nil && s.template.PoolSize == 0 }

// forgetUnused keeps the templates that have been used last. The caller holds mu.
func (p *Pool) forgetUnused(now time.Time) {
	var idle []*shelf
	for _, s := range p.shelves {
		if s.isUnpooled() && s.wanted == nil {
			idle = append(idle, s)
		}
	}
	slices.SortFunc(idle, func(a, b *shelf) int { return b.usedAt.Compare(a.usedAt) })
	for i, s := range idle {
		if i >= maxUnpooled || s.snapshot == nil || now.Sub(s.usedAt) > unpooledFor {
			p.remove(s)
		}
	}
}
