package raftlog

import (
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// maxRound is the longest that a round delays the next. A commit between regions takes longer
// than this, so their rounds overlap.
const maxRound = 20 * time.Millisecond

// rounds is a group commit. It hands entries to Raft one round at a time, and the entries that
// come during one round make up the next. An entry that finds no round under way does not wait.
//
// Raft batches too, but it writes whatever has come as soon as its disk is free, and so syncs
// twice as often under load. BenchmarkCommit compares the two. The zero value is ready to use.
type rounds struct {
	mu      sync.Mutex
	busy    bool
	waiting []*proposal
}

type proposal struct {
	data   []byte
	future raft.ApplyFuture
	err    error
	done   chan struct{}
}

type applier interface {
	Apply(data []byte, timeout time.Duration) raft.ApplyFuture
}

func (r *rounds) commit(log applier, data []byte) (raft.ApplyFuture, error) {
	p := &proposal{data: data, done: make(chan struct{})}
	r.mu.Lock()
	wasBusy := r.busy
	r.busy = true
	if wasBusy {
		r.waiting = append(r.waiting, p)
	}
	r.mu.Unlock()
	if !wasBusy {
		r.run(log, []*proposal{p})
	}
	<-p.done
	return p.future, p.err
}

// run returns once Raft has answered for each entry. It does that at the latest when it stops leading.
func (r *rounds) run(log applier, round []*proposal) {
	for _, p := range round {
		p.future = log.Apply(p.data, enqueueTimeout)
	}
	overdue := time.AfterFunc(maxRound, func() { r.startNext(log) })
	for _, p := range round {
		p.err = p.future.Error()
		close(p.done)
	}
	if overdue.Stop() {
		r.startNext(log)
	}
}

func (r *rounds) startNext(log applier) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.busy = len(r.waiting) > 0
	if r.busy {
		go r.run(log, r.waiting)
		r.waiting = nil
	}
}
