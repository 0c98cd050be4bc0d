package pool

import (
	"fmt"
	"io"
	"testing"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

func holdBuilt(p *Pool, id string) *entry {
	e, _ := p.hold(&nodepb.Built{Template: &directorypb.Template{Id: id, Spec: &directorypb.MachineSpec{}}}, io.Discard)
	return e
}

func finishPreparing(e *entry) {
	e.snapshot = &instance.Snapshot{Snapshot: &nodepb.Snapshot{Spec: e.template.Spec}}
	e.answer(nil)
}

func TestANodeKeepsOnlyTheTemplatesThatItHasUsedLast(t *testing.T) {
	p := New(Config{})
	slow := holdBuilt(p, "slow")
	finishPreparing(slow)
	began := time.Now()
	for i := range 1000 {
		e := holdBuilt(p, fmt.Sprint(i))
		finishPreparing(e)
		p.release(e)
		e.usedAt = began.Add(time.Duration(i+1) * time.Millisecond)
		p.forgetUnused(e.usedAt)
	}
	prestarted := 0
	for _, e := range p.entries {
		if e.lacksPrestarted() {
			prestarted++
		}
	}
	stock := p.Stock()
	if len(stock) != maxUnpooled+1 || stock["999"] == nil || prestarted != maxRecent {
		t.Errorf("%d templates are kept, and %d get a prestarted runtime", len(stock), prestarted)
	}
	if stock["slow"] == nil {
		t.Error("a template was dropped while a create was waiting to restore it")
	}
}

func TestATemplateThatNobodyWaitsForIsNotPrepared(t *testing.T) {
	p := New(Config{})
	holdBuilt(p, "awaited")
	p.release(holdBuilt(p, "abandoned"))
	begun := holdBuilt(p, "begun")
	begun.wanted.isBegun = true
	p.release(begun)
	p.forgetUnused(time.Now().Add(2 * abandonedAfter))
	if len(p.entries) != 2 || p.entries["abandoned"] != nil {
		t.Error(p.entries)
	}
}
