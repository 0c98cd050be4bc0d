package leader

import (
	"context"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/statepb"
	"skerry.dev/skerry/region/consensus/raftlog"
	"skerry.dev/skerry/scheduler/state"
	"skerry.dev/skerry/scheduler/term"
)

// Terms starts a Leader for each term that a scheduler leads. It is safe for concurrent use.
type Terms struct {
	cfg     Config
	current atomic.Pointer[Leader] // nil unless this scheduler leads
	began   term.Signal
}

// NewTerms returns those of a scheduler that does not lead yet.
func NewTerms(cfg Config) *Terms { return &Terms{cfg: cfg, began: term.NewSignal()} }

// Current returns raftlog.ErrNotLeader unless this scheduler leads, as far as it knows.
func (ts *Terms) Current() (*Leader, error) {
	l := ts.current.Load()
	if l == nil {
		return nil, raftlog.ErrNotLeader
	}
	return l, nil
}

// Verified is Current, for a read. The record then has every acknowledged change.
func (ts *Terms) Verified() (*Leader, error) {
	l, err := ts.Current()
	if err != nil {
		return nil, err
	}
	return l, l.Term.Log.Verify()
}

// Lead does the leader's work for one term of Raft's, which lasts until ctx ends. That holds
// several of our terms if a quarantine begins or ends in it.
func (ts *Terms) Lead(ctx context.Context, raftTerm uint64) {
	for ctx.Err() == nil {
		ts.leadOnce(ctx, raftTerm)
	}
}

func (ts *Terms) leadOnce(ctx context.Context, raftTerm uint64) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	base := ts.cfg.Term.Record.OperatorState().TermBase
	t := term.Begin(ctx, base+raftTerm, ts.cfg.Term)
	t.Observe(func(entry *statepb.Entry, _ []*state.Sandbox) {
		if changed := entry.GetSetOperatorState(); changed != nil && changed.TermBase != base {
			end()
		}
	})
	l := newLeader(t, ts.cfg, func(ctx context.Context) (*term.Term, error) { return ts.awaitTermAfter(ctx, t) })
	if err := l.prepare(); err != nil {
		t.Logger.Warn("taking up the lead", "term", t.Number, "error", err)
		t.Sleep(term.Tick)
		return
	}

	t.Logger.Info("leading the region", "term", t.Number)
	ts.current.Store(l)
	ts.began.Send()
	for _, task := range l.tasks() {
		t.Go(task)
	}
	<-ctx.Done()
	ts.current.Store(nil)
	t.Wait()
	t.Logger.Info("no longer leading the region", "term", t.Number)
}

func (ts *Terms) awaitTermAfter(ctx context.Context, ended *term.Term) (*term.Term, error) {
	for {
		if l := ts.current.Load(); l != nil && l.Term.Number > ended.Number {
			return l.Term, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-ts.began:
		case <-time.After(term.Tick):
			if err := ended.Log.Verify(); err != nil {
				return nil, err
			}
		}
	}
}
