package cells

import (
	"context"
	"errors"
	"sync"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/isolatestatepb"
)

var (
	errRestarted = stateLost("the context was restarted")
	errDeleted   = stateLost("the context was deleted")
)

// A session is what the API calls a context. It outlives its kernels.
type session struct {
	service  *Service
	id, cwd  string
	language *language
	created  int64 // in Unix nanoseconds
	queue    cellapi.Queue

	mu      sync.Mutex
	kernel  *kernel // nil until the next cell
	deleted bool
}

func (s *session) keys() keys { return keysOf(s.id) }

func (s *session) isDefault() bool { return s.id == cellapi.DefaultContextID(s.language.name) }

func (s *session) describe() cellapi.Context {
	return cellapi.Context{ID: s.id, Language: s.language.name, Cwd: s.cwd}
}

func (s *session) freshRecord() *isolatestatepb.Context {
	return &isolatestatepb.Context{Format: Format, Language: s.language.name, Cwd: s.cwd, CreatedUnixNanos: s.created}
}

func (s *session) start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kernel != nil {
		s.kernel.wake()
	}
}

// run writes a cell's output and its error to out. It reports false if the cell was cut off, because
// its client has left or the sandbox has ended. The caller is first in the queue.
func (s *session) run(ctx context.Context, c *cell, out *cellapi.Stream) (ended bool) {
	k, err := s.currentKernel()
	if err == nil {
		err = c.run(ctx, k, out)
	}
	if f, ok := errors.AsType[*failure](err); ok {
		out.Line(f.line())
		return true
	}
	return err == nil
}

func (s *session) currentKernel() (*kernel, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleted {
		return nil, errDeleted
	}
	if s.kernel == nil {
		s.kernel = newKernel(s, s.freshRecord())
	}
	return s.kernel, nil
}

// restart does not wait in the queue, so it also frees a context from a cell that never ends.
func (s *session) restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleted {
		return cellapi.NoSuchContext(s.id)
	}
	return s.dropKernel(errRestarted, s.keys().putRecord(s.freshRecord()))
}

func (s *session) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deleted {
		return cellapi.NoSuchContext(s.id)
	}
	err := s.dropKernel(errDeleted)
	s.deleted = err == nil
	return err
}

// dropKernel deletes all that is saved of the context, and makes more changes in the same commit.
// The caller holds mu.
func (s *session) dropKernel(cause *failure, more ...state.Change) error {
	changes := append(s.keys().deleteAll(), more...)
	defer s.service.measure()
	if s.kernel == nil {
		return s.service.cfg.State.Commit(changes...)
	}
	if err := s.kernel.endWith(cause, changes); err != nil {
		return err
	}
	s.kernel = nil
	return nil
}
