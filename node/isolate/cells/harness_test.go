package cells

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

var (
	check = storedtest.Check
	equal = storedtest.Equal
)

type object = map[string]any

// A fixture is an isolate whose engine is played by the test, turn by turn.
type fixture struct {
	*testing.T
	*Service
	dir     string
	state   *state.State
	mux     *http.ServeMux
	turns   chan *fakeTurn
	fetches chan *isolatepb.Fetch // each is answered once the test has taken it
}

// inBubble runs a test on a clock that moves only when all its goroutines wait.
func inBubble(t *testing.T, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		test(openFixture(t, dir, state.New(dir)))
	})
}

func openFixture(t *testing.T, dir string, s *state.State) *fixture {
	f := &fixture{T: t, dir: dir, state: s, turns: make(chan *fakeTurn), fetches: make(chan *isolatepb.Fetch)}
	var err error
	f.Service, err = Open(Config{
		State: s, Files: f, Fetch: f.fetch, NewRunner: func(isolatepb.Engine) Runner { return f },
		Language: "javascript", MemoryBytes: 1 << 20, Env: map[string]string{"A": "sandbox"},
	})
	check(t, err)
	f.mux = http.NewServeMux()
	Routes(f.mux, func(*http.Request) *Service { return f.Service })
	t.Cleanup(f.Close)
	f.Start()
	return f
}

// fork returns a copy.
func (f *fixture) fork() *fixture {
	snapshot, dir := f.TempDir(), f.TempDir()
	check(f.T, f.Hold(f.Context(), func() error { return f.state.Save(snapshot) }))
	s, err := state.Restore(snapshot, dir)
	check(f.T, err)
	return openFixture(f.T, dir, s)
}

// restartAgent returns what the next agent finds, if this one is killed now.
func (f *fixture) restartAgent() *fixture {
	f.state.Close()
	f.Close()
	s, err := state.Open(f.dir)
	check(f.T, err)
	return openFixture(f.T, f.dir, s)
}

// Serve has a directory at every path, but for those that end in "missing".
func (f *fixture) Serve(r *isolatepb.FileRequest) *isolatepb.FileResponse {
	if r.Op == isolatepb.FileRequest_OP_WRITE {
		check(f.T, f.state.Commit(state.Put("f"+r.Path, r.Data)))
	}
	return &isolatepb.FileResponse{Entries: []*isolatepb.FileEntry{{IsDir: !strings.HasSuffix(r.Path, "missing")}}}
}

func (f *fixture) fetch(ctx context.Context, request *isolatepb.Fetch) (*isolatepb.FetchResult, func()) {
	result := &isolatepb.FetchResult{Id: request.Id, Status: http.StatusOK}
	select {
	case f.fetches <- request:
	case <-ctx.Done():
		result.Status = 0
	}
	return result, func() {}
}

func (f *fixture) Forget() {}

func (f *fixture) Run(ctx context.Context, turn *isolatepb.Turn, host workers.Host) (*isolatepb.TurnEnd, error) {
	t := &fakeTurn{Turn: turn, Host: host, f: f, ctx: ctx, done: make(chan error)}
	t.end = &isolatepb.TurnEnd{StateBytes: host.StateBytes(), Waiting: &isolatepb.Waiting{}}
	select {
	case f.turns <- t:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case err := <-t.done:
		return t.end, err
	case <-f.ctx.Done():
		return nil, workers.ErrLost
	}
}

type fakeTurn struct {
	*isolatepb.Turn
	workers.Host
	f    *fixture
	ctx  context.Context
	end  *isolatepb.TurnEnd
	done chan error
}

// turn waits for the next, and checks the kinds of its events.
func (f *fixture) turn(kinds string) *fakeTurn {
	f.Helper()
	select {
	case t := <-f.turns:
		var got []string
		for _, e := range t.Events {
			m := e.ProtoReflect()
			got = append(got, string(m.WhichOneof(m.Descriptor().Oneofs().Get(0)).Name()))
		}
		if strings.Join(got, " ") != kinds {
			f.Fatalf("a turn has the events %v, and should have %s", got, kinds)
		}
		return t
	case <-time.After(time.Hour):
		f.Fatalf("no turn came with %s", kinds)
		return nil
	}
}

func (f *fixture) noTurn() {
	f.Helper()
	select {
	case t := <-f.turns:
		f.Fatalf("a turn came with %v", t.Events)
	case <-time.After(time.Minute):
	}
}

func (t *fakeTurn) emit(effect *isolatepb.Effect) *fakeTurn {
	check(t.f.T, t.Effect(effect))
	return t
}

func (t *fakeTurn) print(text string) *fakeTurn {
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stdout{Stdout: []byte(text)}})
}

func (t *fakeTurn) throw(name, value string) *fakeTurn {
	thrown := &isolatepb.CellError{Name: name, Value: value, Traceback: name + ": " + value + "\n at cell:1\n"}
	return t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Error{Error: thrown}})
}

func toolCall(id uint64, positional string) *isolatepb.Effect {
	call := &isolatepb.ToolCall{Id: id, Name: "echo", Positional: []byte(positional)}
	return &isolatepb.Effect{Kind: &isolatepb.Effect_ToolCall{ToolCall: call}}
}

func fetchCall(id uint64) *isolatepb.Effect {
	return &isolatepb.Effect{Kind: &isolatepb.Effect_Fetch{Fetch: &isolatepb.Fetch{Id: id}}}
}

func (t *fakeTurn) writeFile(path string) *fakeTurn {
	if t.AwaitFiles(true) == nil {
		t.File(&isolatepb.FileRequest{Op: isolatepb.FileRequest_OP_WRITE, Path: path})
	}
	return t
}

// store makes text the whole state.
func (t *fakeTurn) store(text string) *fakeTurn {
	t.end.StateBytes = int64(len(text))
	var number uint32
	for part := range slices.Chunk([]byte(text), isolatepb.MaxPages*isolatepb.PageBytes) {
		pages := &isolatepb.Pages{Data: append(part, make([]byte, -len(part)&(isolatepb.PageBytes-1))...)}
		for range len(pages.Data) / isolatepb.PageBytes {
			pages.Numbers = append(pages.Numbers, number)
			number++
		}
		check(t.f.T, t.WritePages(pages))
	}
	return t
}

// load returns the saved state, with zeros for the pages that it lacks.
func (t *fakeTurn) load() string {
	all := make([]byte, t.StateBytes())
	check(t.f.T, t.ReadPages(func(pages *isolatepb.Pages) error {
		for i, number := range pages.Numbers {
			copy(all[number*isolatepb.PageBytes:], pages.Page(i))
		}
		return nil
	}))
	return string(all)
}

func (t *fakeTurn) setTimer(delay time.Duration) *fakeTurn {
	t.end.Waiting.TimerNanos = new(int64(delay))
	return t
}

func (t *fakeTurn) ran(d time.Duration) *fakeTurn {
	t.end.RanNanos = int64(d)
	return t
}

// fail ends the turn, and returns once the node has dealt with that.
func (t *fakeTurn) fail(err error) {
	t.done <- err
	synctest.Wait()
}

func (t *fakeTurn) wait() { t.fail(nil) }

func (t *fakeTurn) endCell() {
	t.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_CellEnd{CellEnd: &isolatepb.CellEnd{}}}).wait()
}

// call makes a request that needs no turn.
func (f *fixture) call(route string, body any) (status int, text string) {
	w := httptest.NewRecorder()
	f.mux.ServeHTTP(w, request(f.Context(), route, body))
	return w.Code, w.Body.String()
}

func request(ctx context.Context, route string, body any) *http.Request {
	method, path, _ := strings.Cut(route, " ")
	data, _ := json.Marshal(body)
	return httptest.NewRequestWithContext(ctx, method, path, bytes.NewReader(data))
}

type line struct {
	Type, Text, Name, Value, Traceback, ID string
	Count                                  int `json:"execution_count"`
	Arguments                              json.RawMessage
}

// A reply is a cell's response, as it arrives.
type reply struct {
	f     *fixture
	leave context.CancelFunc
	lines chan line
}

type pipeResponse struct{ io.Writer }

func (pipeResponse) Header() http.Header { return http.Header{} }
func (pipeResponse) WriteHeader(int)     {}
func (pipeResponse) Flush()              {}

func (f *fixture) start(body object) *reply {
	ctx, leave := context.WithCancel(f.Context())
	r := &reply{f: f, leave: leave, lines: make(chan line, 2*maxBacklogLines)}
	from, to := io.Pipe()
	go func() {
		defer to.Close()
		f.mux.ServeHTTP(pipeResponse{to}, request(ctx, "POST /tools/execute", body))
	}()
	go func() {
		defer close(r.lines)
		lines := bufio.NewScanner(from)
		for lines.Buffer(nil, 64<<20); lines.Scan(); {
			var l line
			if err := json.Unmarshal(lines.Bytes(), &l); err != nil {
				f.Error(err)
			}
			if l.Type != "keepalive" {
				r.lines <- l
			}
		}
	}()
	synctest.Wait()
	return r
}

func (f *fixture) cell() *reply { return f.start(object{"code": "code"}) }

func (f *fixture) cellWithTools(concurrency int) *reply {
	echo := object{"name": "echo", "timeout_seconds": 86400, "input_schema": object{"properties": object{"x": object{}}}}
	return f.start(object{"code": "code", "tools": []any{echo}, "tool_concurrency": concurrency})
}

// An execution is all that a client has been sent.
type execution struct {
	stdout, stderr string
	err            line
	count          int
	calls          []line
	ended          bool
}

// sofar returns what has come since the last call.
func (r *reply) sofar() (x execution) {
	time.Sleep(100 * time.Millisecond) // for the stream to be flushed
	synctest.Wait()
	for range len(r.lines) {
		switch l := <-r.lines; l.Type {
		case "stdout":
			x.stdout += l.Text
		case "stderr":
			x.stderr += l.Text
		case "error":
			x.err = l
		case "number_of_executions":
			x.count = l.Count
		case "tool_call":
			x.calls = append(x.calls, l)
		case "end_of_execution":
			x.ended = true
		}
	}
	return x
}

// failed checks that the cell has ended with an error, whose value has all those words.
func (r *reply) failed(name string, words ...string) execution {
	r.f.Helper()
	x := r.sofar()
	if !x.ended || x.err.Name != name {
		r.f.Fatalf("got %.500v, want an end with the error %q", x, name)
	}
	r.f.contains(x.err.Value, words...)
	return x
}

func (r *reply) succeeded() execution {
	r.f.Helper()
	return r.failed("")
}

func (f *fixture) contains(text string, words ...string) {
	f.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			f.Errorf("%.500q lacks %q", text, word)
		}
	}
}

// next runs a cell, and returns the state that it has found and its response.
func (f *fixture) next(kinds string) (saved string, _ execution) {
	f.Helper()
	r := f.cell()
	t := f.turn(kinds)
	saved = t.load()
	t.endCell()
	return saved, r.succeeded()
}
