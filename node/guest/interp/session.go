package interp

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"skerry.dev/skerry/node/cellapi"
)

// failure is why a cell did not run to its end, for a reason other than an
// error in its code. Clients get it as an error line.
type failure struct {
	name, value string
}

func (f *failure) Error() string { return f.name + ": " + f.value }

func (f *failure) line() []byte { return cellapi.ErrorLine(f.name, f.value, f.Error()+"\n") }

func stateLost(cause, consequence string) *failure {
	value := fmt.Sprintf("%s; the context's variables and imports are gone, and %s", cause, consequence)
	return &failure{"StateLost", value}
}

// session is what the API calls a context. It outlives its kernels.
type session struct {
	id, cwd     string
	language    *language
	config      *Config
	sandboxEnv  func() map[string]string
	queue       cellapi.Queue
	needsReseed atomic.Bool

	mu sync.Mutex
	// kernel is nil before the first use. One that has ended stays here until
	// a client has been told, so that state is never lost in silence.
	kernel *kernel
	closed error // why the session takes no more cells
}

// run carries out req, starting a kernel if there is none. The caller has the turn.
func (s *session) run(ctx context.Context, req request, out sink) *failure {
	k, err := s.readyKernel(ctx)
	if err != nil {
		return &failure{"InterpreterUnavailable", err.Error()}
	}
	consequence := "this cell did not run; send it again to run it in a fresh interpreter"
	if k.alive() {
		withdrawTools, err := s.offerTools(ctx, k, req.Cell)
		if err != nil {
			return &failure{"InterpreterUnavailable", err.Error()}
		}
		defer withdrawTools()
		req.SetEnv = k.catchUpEnv(s.sandboxEnv())
		req.Reseed = s.needsReseed.Swap(false)
		if k.exchange(ctx, req, out) {
			return nil
		}
		consequence = "the next cell starts a fresh interpreter"
	} else if req.isUsers() {
		k.awaitExit()
		k.output.direct(out) // its last words may say why it ended
	}
	lost := stateLost(k.causeOfDeath(), consequence)
	if req.isUsers() && ctx.Err() == nil {
		s.forget(k)
	}
	return lost
}

// offerTools lets a cell call its tools, if there is a cell and it has any.
func (s *session) offerTools(ctx context.Context, k *kernel, c *cell) (withdraw func(), _ error) {
	if c == nil || c.tools == nil {
		return func() {}, nil
	}
	server, err := c.tools.serve(ctx, k, s.config.User)
	if err != nil {
		return nil, err
	}
	c.Offer = &server.Offer
	return func() { server.Close() }, nil
}

// runUnseen carries out a request that has no client. The caller has the turn.
func (s *session) runUnseen(ctx context.Context, req request) error {
	response := new(unseenResponse)
	ctx, out := cellapi.NewStream(ctx, response)
	failure := s.run(ctx, req, out)
	out.End()
	if failure != nil {
		return failure
	}
	return response.err
}

// runIfIdle is runUnseen if a live kernel has nothing to do, and otherwise does nothing.
func (s *session) runIfIdle(ctx context.Context, req request) error {
	if !s.queue.EnterIfEmpty() {
		return nil
	}
	defer s.queue.Leave()
	s.mu.Lock()
	k := s.kernel
	s.mu.Unlock()
	if k == nil || !k.alive() {
		return nil
	}
	return s.runUnseen(ctx, req)
}

// readyKernel returns a kernel that has started, though it may have ended since.
func (s *session) readyKernel(ctx context.Context) (*kernel, error) {
	k, err := s.currentKernel()
	if err != nil {
		return nil, err
	}
	select {
	case <-k.started:
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if k.startErr != nil {
		s.forget(k)
		return nil, k.startErr
	}
	return k, nil
}

func (s *session) currentKernel() (*kernel, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed != nil {
		return nil, s.closed
	}
	if s.kernel == nil {
		cwd := s.cwd
		if info, err := os.Stat(cwd); cwd == s.config.User.Home && (err != nil || !info.IsDir()) {
			cwd = "/" // the default has been removed
		}
		k, err := startKernel(s.config, s.language, cwd, s.sandboxEnv(), &s.queue)
		if err != nil {
			return nil, fmt.Errorf("cannot start %s in %s: %w", s.language.displayName, cwd, err)
		}
		s.kernel = k
	}
	return s.kernel, nil
}

func (s *session) forget(k *kernel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kernel == k {
		s.kernel = nil
	}
}

// restart replaces the kernel without waiting for a turn, so it also frees a
// context from a cell that never ends.
func (s *session) restart(ctx context.Context) error {
	s.dropKernel("the context was restarted")
	_, err := s.readyKernel(ctx)
	return err
}

func (s *session) close(reason string) {
	s.mu.Lock()
	s.closed = errors.New(reason)
	s.mu.Unlock()
	s.dropKernel(reason)
}

func (s *session) dropKernel(reason string) {
	s.mu.Lock()
	k := s.kernel
	s.kernel = nil
	s.mu.Unlock()
	if k != nil {
		k.kill(reason)
		k.awaitExit()
	}
}
