package recorder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/node/egress/journal"
	"skerry.dev/skerry/node/guest"
	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/guest/edits"
	"skerry.dev/skerry/node/guest/spawn"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/networkpb"
	"skerry.dev/skerry/proto/timelinepb"
	"skerry.dev/skerry/region/transport/relay"
	"skerry.dev/skerry/tools/test/need"
)

const (
	createSecret = "create-Secret-1"
	tenantSecret = "tenant-Secret-2"
	accessToken  = "acce55000123456789abcdef0123456789abcdef0123456789abcdef01234567"
)

var spawner = spawn.New(nil)

// A sandbox is the real daemon on the host, with a directory as its home and as the root that it tracks, behind
// a relay with a Recorder. It is that Recorder's Timeline and Network.
type sandbox struct {
	*testing.T
	home    string
	daemon  *httptest.Server
	node    *httptest.Server
	journal journal.Journal
	// refused is a procedure that the daemon is not asked, if set. reminders counts the calls of Remember.
	refused   atomic.Value
	reminders atomic.Int32
	isClone   atomic.Bool

	mu       sync.Mutex
	recorder *Recorder
	agent    *agent
	endCopy  context.CancelFunc
	steps    []*timelinepb.Step
	diffs    []string
}

func newSandbox(t *testing.T) *sandbox {
	need.Root(t)
	t.Parallel()
	s := &sandbox{T: t, home: t.TempDir()}
	etc := t.TempDir()
	s.check(os.WriteFile(etc+"/passwd", fmt.Appendf(nil, "user:x:0:0::%s:/bin/sh\n", s.home), 0o644))
	open := func(path string) int {
		f, err := os.Open(path)
		s.check(err)
		t.Cleanup(func() { f.Close() })
		return int(f.Fd())
	}
	handler, err := guest.NewHandler(guest.Config{
		Accounts: account.NewDatabase(etc), Spawner: spawner, Edits: edits.New(s.home, open(s.home), open(t.TempDir())),
	})
	s.check(err)
	mux := http.NewServeMux()
	mux.Handle("/", handler)
	mux.HandleFunc("POST /execute", s.runCell)
	s.daemon = httptest.NewServer(mux)
	s.daemon.Client().Transport.(*http.Transport).DisableCompression = true
	s.node = httptest.NewServer(http.HandlerFunc(s.relay))
	s.newCopy()
	t.Cleanup(s.close)
	return s
}

// runCell stands in for an interpreter. Its answer is the file "answer", sent a few bytes at a time.
func (s *sandbox) runCell(w http.ResponseWriter, _ *http.Request) {
	answer, _ := os.ReadFile(s.home + "/answer")
	for part := range slices.Chunk(answer, 7) {
		_, _ = w.Write(part)
		_ = http.NewResponseController(w).Flush()
	}
}

func (s *sandbox) close() {
	direct := processpb.NewProcessClient(s.daemon.Client(), s.daemon.URL)
	list, _ := direct.List(context.Background(), &processpb.ListRequest{})
	for _, c := range list.GetProcesses() {
		_, _ = direct.SendSignal(context.Background(), kill(c.Pid))
	}
	s.endCopy()
	for _, server := range []*httptest.Server{s.node, s.daemon} {
		server.CloseClientConnections()
		server.Close()
	}
}

// newCopy replaces the recorder, as a resume does.
func (s *sandbox) newCopy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.endCopy != nil {
		s.endCopy()
	}
	var ctx context.Context
	ctx, s.endCopy = context.WithCancel(context.Background())
	s.agent = &agent{sandbox: s}
	s.recorder = New(ctx, Config{Timeline: s.agent, Network: s, Guest: s, Env: map[string]string{"A": createSecret}})
}

// An agent is the Timeline of one Recorder.
type agent struct {
	*sandbox
	isKilled atomic.Bool
}

func (a *agent) Add(step *timelinepb.Step, diff *timelinepb.Diff) uint64 {
	if a.isKilled.Load() {
		return 0
	}
	return a.sandbox.Add(step, diff)
}

// killAgent ends the recorder, and loses the steps that it has yet to add.
func (s *sandbox) killAgent() {
	s.agent.isKilled.Store(true)
	s.endCopy()
}

func (s *sandbox) current() *Recorder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recorder
}

func (s *sandbox) relay(w http.ResponseWriter, r *http.Request) {
	relay.Serve(w, r, func() *api.Error {
		req := relay.Request(r.Context(), r, "http", "guest")
		exchange, err := s.current().Begin(req, []string{accessToken})
		if err != nil {
			return api.Errorf(http.StatusServiceUnavailable, "%v", err)
		}
		resp, err := s.RoundTrip(req) //nolint:bodyclose // Respond closes it
		exchange.Answered(resp, err)
		if err != nil {
			return api.Errorf(http.StatusBadGateway, "%v", err)
		}
		relay.Respond(w, resp)
		return nil
	})
}

func (s *sandbox) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path == s.refused.Load() {
		return nil, errors.New("refused")
	}
	if req.URL.Path == guestpb.RecordingRememberProcedure {
		s.reminders.Add(1)
	}
	req = req.Clone(req.Context())
	req.URL.Host = s.daemon.Listener.Addr().String()
	return s.daemon.Client().Transport.RoundTrip(req)
}

func (s *sandbox) StartsAnew() bool                { return s.isClone.Load() }
func (s *sandbox) Await(ctx context.Context) error { return ctx.Err() }
func (s *sandbox) TakeContacts() *networkpb.Log    { return s.journal.TakeRecent() }
func (s *sandbox) Secrets() []string               { return []string{tenantSecret} }

func (s *sandbox) Add(step *timelinepb.Step, diff *timelinepb.Diff) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = append(s.steps, step)
	s.diffs = append(s.diffs, string(diff.GetPatch()))
	step.Number = uint64(len(s.steps))
	return step.Number
}

func (s *sandbox) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// summary has a line for each step so far.
func (s *sandbox) summary() (lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, step := range s.steps {
		line := fmt.Sprintf("%s %s %q %q", step.Kind, step.Status, step.Input, step.Stdout+step.Stderr)
		if step.GetExitCode() != 0 {
			line += fmt.Sprint(" exit ", step.GetExitCode())
		}
		for _, f := range step.Files {
			line += " " + f.Change + " " + f.Path
		}
		lines = append(lines, line+step.FilesError)
	}
	return lines
}

// expect does not wait: a client that has had its answer finds the step.
func (s *sandbox) expect(want ...string) {
	s.Helper()
	if got := s.summary(); !slices.Equal(got, want) {
		s.Fatalf("the steps are\n%.300q\nwant\n%q", got, want)
	}
}

func (s *sandbox) awaitSteps(n int) {
	s.Helper()
	for began := time.Now(); len(s.summary()) < n; time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			s.Fatalf("the steps are still %q", s.summary())
		}
	}
}

func (s *sandbox) step(number int) *timelinepb.Step {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.steps[number-1]
}

func (s *sandbox) process(options ...connect.ClientOption) processpb.ProcessClient {
	return processpb.NewProcessClient(s.node.Client(), s.node.URL, options...)
}

func shell(script string) *processpb.StartRequest {
	return &processpb.StartRequest{Process: &processpb.Config{Cmd: "/bin/sh", Args: []string{"-c", script}}}
}

func byPID(pid uint32) *processpb.Selector {
	return &processpb.Selector{By: &processpb.Selector_Pid{Pid: pid}}
}

func kill(pid uint32) *processpb.SendSignalRequest {
	return &processpb.SendSignalRequest{Process: byPID(pid), Signal: processpb.Signal_SIGNAL_SIGKILL}
}

type stream = connect.ServerStreamForClient[processpb.StartResponse]

func (s *sandbox) start(req *processpb.StartRequest, options ...connect.ClientOption) (*stream, uint32) {
	s.Helper()
	ctx, leave := context.WithCancel(s.Context())
	s.Cleanup(leave)
	events, err := s.process(options...).Start(ctx, req)
	s.check(err)
	if !events.Receive() {
		return events, 0
	}
	return events, events.Msg().Event.GetStart().GetPid()
}

// rest returns the output that a command's client gets, up to the event of its end.
func rest(events *stream) (stdout string) {
	for events.Receive() && events.Msg().Event.GetEnd() == nil {
		stdout += string(events.Msg().Event.GetData().GetStdout())
	}
	return stdout
}

func (s *sandbox) run(req *processpb.StartRequest, options ...connect.ClientOption) string {
	s.Helper()
	events, _ := s.start(req, options...)
	return rest(events)
}

func (s *sandbox) post(path, contentType, body string) {
	s.Helper()
	req, err := http.NewRequestWithContext(s.Context(), http.MethodPost, s.node.URL+path, strings.NewReader(body))
	s.check(err)
	req.Header.Set("Content-Type", contentType)
	resp, err := s.node.Client().Do(req)
	s.check(err)
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	s.check(err)
}
