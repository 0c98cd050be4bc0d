// Package cells serves E2B's code interpreter API for one isolate, from the node's agent.
//
// Each context is a session: a queue of cells in front of a kernel. A kernel has no process. It is an
// engine's saved pages, and a loop that has a worker run one turn at a time on them, for as long as it
// has events. Each turn is committed before its calls are made, and before its cell's end is sent.
// So the saved state is always that of a turn's end, and an idle context has no goroutine.
package cells

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/isolatestatepb"
)

// A Runner runs one context's turns. *workers.Context is the real one, and describes the methods.
type Runner interface {
	Run(ctx context.Context, turn *isolatepb.Turn, host workers.Host) (*isolatepb.TurnEnd, error)
	Forget()
}

// Files is an isolate's file system, whose changes go to the same state as the contexts'.
type Files interface {
	Serve(*isolatepb.FileRequest) *isolatepb.FileResponse
}

// Config describes an isolate.
type Config struct {
	State *state.State
	Files Files
	// Fetch is as fetch.Client.Do.
	Fetch     func(context.Context, *isolatepb.Fetch) (result *isolatepb.FetchResult, release func())
	NewRunner func(isolatepb.Engine) Runner
	// Language is the template's own: "javascript" or "python".
	Language string
	// MemoryBytes is what each context may allocate.
	MemoryBytes int64
	// Env has the sandbox's variables.
	Env map[string]string
}

// errClosed ends the kernels of a Service that is closed.
var errClosed = errors.New("the sandbox has ended")

// A Service is the interpreter of one isolate. It is safe for concurrent use.
type Service struct {
	cfg      Config
	language *language
	ctx      context.Context
	end      context.CancelCauseFunc

	gate       *gate
	background budget
	requests   booking.Share
	toolCalls  tools.Pending
	output     booking.Share
	toolBytes  booking.Share
	ranNanos   atomic.Int64
	savedBytes atomic.Int64
	importing  atomic.Bool

	mu       sync.Mutex
	sessions []*session // oldest first
}

// New returns the interpreter of an isolate that has run nothing. It does no I/O.
func New(cfg Config) *Service {
	s := newService(cfg)
	s.defaultSession(s.language)
	return s
}

func newService(cfg Config) *Service {
	s := &Service{cfg: cfg, language: cmp.Or(languageNamed(cfg.Language), javascript), gate: newGate()}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	return s
}

// Open returns the interpreter of a state that has been restored, or that an earlier agent has left.
// Each context gets fresh randomness before it runs again. A cell that was waiting is interrupted,
// and the calls that were waiting fail. Timers wait for Start.
func Open(cfg Config) (*Service, error) {
	s := newService(cfg)
	dropImport(cfg.State)
	for _, id := range savedContexts(cfg.State) {
		session, err := s.openSession(id)
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("opening context %s: %w", id, err)
		}
		s.sessions = append(s.sessions, session)
	}
	s.defaultSession(s.language)
	slices.SortFunc(s.sessions, func(a, b *session) int { return cmp.Compare(a.created, b.created) })
	s.measure()
	return s, nil
}

// Start lets the background work of an opened state go on.
func (s *Service) Start() {
	for _, session := range s.allSessions() {
		session.start()
	}
}

// Close interrupts all turns, and saves none of them. It does not wait.
func (s *Service) Close() { s.end(errClosed) }

// CPUTime returns for how long the contexts have run. It grows with every turn.
func (s *Service) CPUTime() time.Duration { return time.Duration(s.ranNanos.Load()) }

// MemoryBytes returns the size of the contexts' saved state.
func (s *Service) MemoryBytes() int64 { return s.savedBytes.Load() }

func (s *Service) measure() { s.savedBytes.Store(s.cfg.State.StoredBytes(KeyPrefix)) }

// Hold calls save at a moment when the state's memory and files agree. A turn that has changed no
// file runs on, and is not in what save sees. Hold waits for the end of one that has.
func (s *Service) Hold(ctx context.Context, save func() error) error { return s.gate.hold(ctx, save) }

// Pause returns once no turn runs, and all are saved. It interrupts those that take longer than a
// moment. No turn starts and no call is made until Resume, unless Pause fails.
func (s *Service) Pause(ctx context.Context) error { return s.gate.pause(ctx) }

// ExpectPause says that a pause may be behind a Hold. Until done is called, Hold interrupts the turns that
// it waits for, if they take longer than a moment.
func (s *Service) ExpectPause() (done func()) { return s.gate.expectPause() }

// Resume undoes Pause.
func (s *Service) Resume() { s.gate.resume() }

// Freeze keeps the contexts from having any effect until Thaw, and then their cells go on.
func (s *Service) Freeze() { s.gate.setFrozen(true) }

// Thaw undoes Freeze.
func (s *Service) Thaw() { s.gate.setFrozen(false) }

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
// Such a context is saved with its first turn.
func (s *Service) defaultSession(lang *language) *session {
	id := cellapi.DefaultContextID(lang.name)
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.sessionByID(id)
	if found == nil {
		found = &session{service: s, id: id, language: lang, cwd: home}
		if lang != s.language { // the template's own is listed first
			found.created = time.Now().UnixNano()
		}
		s.sessions = append(s.sessions, found)
	}
	return found
}

// addSession adds a context that a client has asked for.
func (s *Service) addSession(lang *language, cwd string) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if countAdded(s.sessions) >= cellapi.MaxContexts {
		return nil, cellapi.ErrTooManyContexts
	}
	added := &session{
		service: s, id: strings.ToLower(rand.Text()), language: lang, cwd: cwd, created: time.Now().UnixNano(),
	}
	if err := s.cfg.State.Commit(added.keys().putRecord(added.freshRecord())); err != nil {
		return nil, err
	}
	s.sessions = append(s.sessions, added)
	return added, nil
}

// countAdded leaves out the default contexts.
func countAdded(sessions []*session) (count int) {
	for _, session := range sessions {
		if !session.isDefault() {
			count++
		}
	}
	return count
}

// removeSession ends a context.
func (s *Service) removeSession(removed *session) error {
	s.mu.Lock()
	defer s.mu.Unlock() // so that a default context does not come back before its keys are gone
	if err := removed.close(); err != nil {
		return err
	}
	s.sessions = slices.DeleteFunc(s.sessions, func(other *session) bool { return other == removed })
	return nil
}

func (s *Service) openSession(id string) (*session, error) {
	record := new(isolatestatepb.Context)
	if err := keysOf(id).readRecord(s.cfg.State, record); err != nil {
		return nil, err
	}
	lang := languageNamed(record.Language)
	if lang == nil {
		return nil, fmt.Errorf("this release has no language %.100q", record.Language)
	}
	opened := &session{service: s, id: id, language: lang, cwd: record.Cwd, created: record.CreatedUnixNanos}
	opened.kernel = newKernel(opened, record)
	opened.kernel.recover()
	return opened, nil
}
