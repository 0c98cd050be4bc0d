// Package interp serves E2B's code interpreter API inside a sandbox.
//
// Each context is a session: a queue of cells in front of a kernel, which is a
// process that runs one language, and is spoken to by that language's driver.
// The goroutine of the request whose turn it is talks to the kernel itself, so
// a cell is never handed between goroutines, and an idle context has no timers.
package interp

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
)

// Process is a started kernel. The caller's reaper owns it.
type Process interface {
	// Wait blocks until the process has ended. It is called once.
	Wait() syscall.WaitStatus
	// Shortage says, after Wait, what the sandbox ran out of meanwhile, if anything.
	Shortage() string
	// KillTree kills the process and all that it started. It may be called
	// more than once, and just after Wait has returned.
	KillTree()
}

// Config configures a Service.
type Config struct {
	// Start starts cmd, whose stdio and extra files are all *os.File.
	Start func(cmd *exec.Cmd) (Process, error)
	User  User
	// Env is the base environment, as NAME=value.
	Env []string
	// Python is the interpreter's path. Empty means the one on PATH.
	Python string
	// InterruptGrace is how long an interrupted cell may go on before another
	// that waits for it gets its kernel killed. Zero means 5 seconds.
	InterruptGrace time.Duration
}

// Service is the interpreter of one sandbox.
type Service struct {
	config    Config
	mux       *http.ServeMux
	toolCalls tools.Pending

	mu       sync.Mutex
	sessions []*session        // oldest first
	env      map[string]string // the sandbox's variables; replaced, never changed
}

// New returns a Service with the default contexts of Python and JavaScript, which are not started.
func New(config Config) *Service {
	config.InterruptGrace = cmp.Or(config.InterruptGrace, 5*time.Second)
	s := &Service{config: config}
	s.mux = s.routes()
	for _, lang := range []*language{python, javascript} {
		s.defaultSession(lang)
	}
	return s
}

// Preload starts Python's default context and loads the data libraries into it,
// ahead of a template's snapshot.
func (s *Service) Preload(ctx context.Context) error {
	session := s.defaultSession(python)
	if err := session.queue.Enter(ctx); err != nil {
		return err
	}
	defer session.queue.Leave()
	// Python specializes code once it has run a few times.
	requests := append([]request{{Preload: true}}, slices.Repeat([]request{rehearsal}, 16)...)
	for _, req := range requests {
		session.needsReseed.Store(true) // every restore takes this path too
		if err := session.runUnseen(ctx, req); err != nil {
			return fmt.Errorf("preload the interpreter: %w", err)
		}
	}
	return nil
}

// Reseed gives every running context fresh random state, except for generators
// that the user seeded. A context that is busy gets it before its next cell.
func (s *Service) Reseed(ctx context.Context) error {
	var errs []error
	for _, session := range s.allSessions() {
		session.needsReseed.Store(true)
		if err := session.runIfIdle(ctx, request{}); err != nil {
			errs = append(errs, fmt.Errorf("reseed context %s: %w", session.id, err))
		}
	}
	return errors.Join(errs...)
}

// ReseedSoon is Reseed without the wait. It still comes before any later cell.
func (s *Service) ReseedSoon() {
	for _, session := range s.allSessions() {
		session.needsReseed.Store(true)
		// If this fails the kernel has ended, and the next cell says so.
		go func() { _ = session.runIfIdle(context.Background(), request{}) }()
	}
}

// WarmUp touches the memory that a first cell needs, and changes nothing. It does
// nothing unless Python's default context is running and idle.
func (s *Service) WarmUp(ctx context.Context) error {
	session, err := s.findSession(python.defaultContextID())
	if err != nil {
		return nil //nolint:nilerr // it was deleted
	}
	// One run does not reach all the pages that the allocators move on to.
	for range 3 {
		if err := session.runIfIdle(ctx, rehearsal); err != nil {
			return fmt.Errorf("warm up the interpreter: %w", err)
		}
	}
	return nil
}

// SetEnv adds variables to every context, running or future, from its next
// cell on. It skips those that no environment can hold.
func (s *Service) SetEnv(env map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	merged := make(map[string]string, len(s.env)+len(env))
	maps.Copy(merged, s.env)
	for name, value := range env {
		if cellapi.CheckVariable(name, value) == nil {
			merged[name] = value
		}
	}
	s.env = merged
}

// Close kills every kernel. The Service runs no cells afterwards.
func (s *Service) Close() {
	for _, session := range s.allSessions() {
		session.close("the interpreter was shut down")
	}
}

func (s *Service) sandboxEnv() map[string]string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.env
}

func (s *Service) newSession(id string, lang *language, cwd string, user User) *session {
	config := s.config
	config.User = user
	return &session{id: id, language: lang, cwd: cwd, config: &config, sandboxEnv: s.sandboxEnv}
}

func (s *Service) allSessions() []*session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.sessions)
}

func (s *Service) findSession(id string) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if session := s.sessionByID(id); session != nil {
		return session, nil
	}
	return nil, cellapi.NoSuchContext(id)
}

// sessionByID returns nil if there is none. The caller holds mu.
func (s *Service) sessionByID(id string) *session {
	for _, session := range s.sessions {
		if session.id == id {
			return session
		}
	}
	return nil
}

// defaultSession returns a language's default context, which it adds if there is none.
func (s *Service) defaultSession(lang *language) *session {
	s.mu.Lock()
	defer s.mu.Unlock()
	session := s.sessionByID(lang.defaultContextID())
	if session == nil {
		session = s.newSession(lang.defaultContextID(), lang, s.config.User.Home, s.config.User)
		s.sessions = append(s.sessions, session)
	}
	return session
}

// addSession adds a context that a client has asked for.
func (s *Service) addSession(lang *language, cwd string, user User) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := 0
	for _, session := range s.sessions {
		if session.id != session.language.defaultContextID() {
			count++
		}
	}
	if count >= cellapi.MaxContexts {
		return nil, cellapi.ErrTooManyContexts
	}
	session := s.newSession(strings.ToLower(rand.Text()), lang, cwd, user)
	s.sessions = append(s.sessions, session)
	return session, nil
}

// removeSession ends a context.
func (s *Service) removeSession(removed *session) {
	s.mu.Lock()
	s.sessions = slices.DeleteFunc(s.sessions, func(other *session) bool { return other == removed })
	s.mu.Unlock()
	removed.close("the context was deleted")
}
