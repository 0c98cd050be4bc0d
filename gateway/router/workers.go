package router

import (
	"context"
	"sync"
)

// workers run what may outlast the call that has started it, but not the Router.
type workers struct {
	ctx    context.Context // ends at stop
	cancel context.CancelFunc

	mu      sync.Mutex // keeps start apart from stop
	running sync.WaitGroup
}

func newWorkers() *workers {
	ctx, cancel := context.WithCancel(context.Background())
	return &workers{ctx: ctx, cancel: cancel}
}

// start runs work in a goroutine. After stop it does nothing.
func (w *workers) start(work func(context.Context)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() == nil {
		w.running.Go(func() { work(w.ctx) })
	}
}

func (w *workers) stop() {
	w.mu.Lock()
	w.cancel()
	w.mu.Unlock()
	w.running.Wait()
}
