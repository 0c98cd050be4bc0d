package interp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/tools/test/need"
)

// waitTimeout bounds every wait in these tests.
const waitTimeout = 90 * time.Second

// hostProcess stands in for the guest daemon's reaper.
type hostProcess struct{ cmd *exec.Cmd }

func startOnHost(cmd *exec.Cmd) (Process, error) { return hostProcess{cmd}, cmd.Start() }

func (p hostProcess) Wait() syscall.WaitStatus {
	_ = p.cmd.Wait() // the status says all
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus)
}

func (hostProcess) Shortage() string { return "" }

func (p hostProcess) KillTree() { _ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }

// fixture is a Service behind a real HTTP server, running real kernels.
type fixture struct {
	testing.TB
	*Service
	server *httptest.Server
	home   string
	// language is that of start, and of all that use it. Nil means none is named.
	language any
}

func newFixture(t testing.TB, adjust ...func(*Config)) *fixture {
	t.Helper()
	python, err := filepath.Abs("../../../.tools/sdks/venv/bin/python")
	if err != nil {
		t.Fatal(err)
	}
	if override := os.Getenv("SKERRY_TEST_PYTHON"); override != "" {
		python = override
	}
	need.Built(t, python, "sdks")
	f := &fixture{TB: t, home: t.TempDir()}
	config := Config{
		Start:  startOnHost,
		User:   User{Name: "tester", Home: f.home, UID: uint32(os.Getuid()), GID: uint32(os.Getgid())},
		Env:    []string{"PATH=/usr/local/bin:/usr/bin:/bin", "LANG=C.UTF-8"},
		Python: python,
		// Long enough that a busy machine does not look like a stubborn cell.
		InterruptGrace: 30 * time.Second,
	}
	for _, fn := range adjust {
		fn(&config)
	}
	f.Service = New(config)
	f.lingerFor("0") // many tests leave jobs running
	f.server = httptest.NewServer(f.Service)
	t.Cleanup(func() {
		f.Close()
		f.server.Close()
	})
	return f
}

// newFixtureFor returns a fixture whose cells are in language.
func newFixtureFor(t *testing.T, language string, adjust ...func(*Config)) *fixture {
	t.Helper()
	t.Parallel()
	f := newFixture(t, append(adjust, func(c *Config) { c.Env = append(c.Env, "PATH="+os.Getenv("PATH")) })...)
	f.language = language
	return f
}

// toolchain returns the folder that `make languages` installs name in.
func toolchain(t *testing.T, name string) string {
	t.Helper()
	dir, err := filepath.Abs("../../../.tools/" + name)
	if err != nil {
		t.Fatal(err)
	}
	need.Built(t, dir, "languages")
	return dir
}

type object = map[string]any

// send makes a request. A string body goes as it is, any other as JSON.
func (f *fixture) send(method, path string, body any) *reply {
	f.Helper()
	text, isText := body.(string)
	if !isText {
		data, err := json.Marshal(body)
		f.must(err)
		text = string(data)
	}
	ctx, cancel := context.WithTimeout(f.Context(), waitTimeout)
	f.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, method, f.server.URL+path, strings.NewReader(text))
	f.must(err)
	res, err := f.server.Client().Do(req) //nolint:bodyclose // the reply closes it
	f.must(err)
	return &reply{f: f, status: res.StatusCode, body: res.Body, lines: bufio.NewReader(res.Body)}
}

// call makes a request that must get the given status, and returns the body.
func (f *fixture) call(method, path string, body any, status int) []byte {
	f.Helper()
	r := f.send(method, path, body)
	defer r.hangUp()
	data, err := io.ReadAll(r.lines)
	f.must(err)
	if r.status != status {
		f.Fatalf("%s %s: status %d, want %d: %s", method, path, r.status, status, data)
	}
	return data
}

// start returns once the cell has been accepted.
func (f *fixture) start(code string) *reply {
	f.Helper()
	return f.send("POST", "/execute", object{"code": code, "context_id": nil, "language": f.language, "env_vars": nil})
}

func (f *fixture) runWithEnv(code string, env object) execution {
	f.Helper()
	return f.send("POST", "/execute", object{"code": code, "language": f.language, "env_vars": env}).finish()
}

func (f *fixture) run(code string) execution {
	f.Helper()
	return f.start(code).finish()
}

// expect runs a cell that must succeed with the given last value, or "" for none.
func (f *fixture) expect(code, value string) execution {
	f.Helper()
	got := f.run(code)
	if got.err.Name != "" || got.value != value {
		f.Fatalf("%.200s\ngot %+v\nwant the value %q", code, got, value)
	}
	return got
}

// expectOutput runs a cell that must succeed and print just that.
func (f *fixture) expectOutput(code, stdout string) {
	f.Helper()
	if got := f.run(code); got.err.Name != "" || got.stdout != stdout || got.stderr != "" {
		f.Fatalf("%.200s\ngot %.500v\nwant the output %.200q", code, fmt.Sprintf("%+v", got), stdout)
	}
}

// expectError runs a cell that must fail with the given name, and a value that mentions detail.
func (f *fixture) expectError(code, name, detail string) execution {
	f.Helper()
	got := f.run(code)
	if got.err.Name != name || !strings.Contains(got.err.Value, detail) {
		f.Fatalf("%.200s\ngot %+v\nwant %s mentioning %q", code, got, name, detail)
	}
	return got
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) eventually(what string, isTrue func() bool) {
	f.Helper()
	for deadline := time.Now().Add(waitTimeout); !isTrue(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.Fatalf("gave up waiting until %s", what)
		}
	}
}

// touch creates a file in the default context's directory.
func (f *fixture) touch(name string) {
	f.Helper()
	f.write(name, "")
}

func (f *fixture) write(name, text string) {
	f.Helper()
	path := filepath.Join(f.home, name)
	f.must(os.MkdirAll(filepath.Dir(path), 0o755))
	f.must(os.WriteFile(path, []byte(text), 0o755))
}

func (f *fixture) exists(name string) bool {
	_, err := os.Stat(filepath.Join(f.home, name))
	return err == nil
}

// untilFile is Python that waits for touch(name).
func untilFile(name string) string {
	return "import os, time\nfor _i in range(9000):\n    if os.path.exists('" + name + "'): break\n    time.sleep(0.01)\n"
}

type event struct {
	Type, Text             string
	Name, Value, Traceback string
	Timestamp              int64
	IsMain                 bool `json:"is_main_result"`
	Count                  int  `json:"execution_count"`
	fields                 object
}

type execution struct {
	stdout, stderr, value string
	results               []object
	err                   event
	count                 int
	order                 []string // the types of the events
	messages              []string // the type and the text of each that has a text
}

type reply struct {
	f      *fixture
	status int
	body   io.Closer
	lines  *bufio.Reader
}

func (r *reply) hangUp() { r.body.Close() }

// next returns the next line, having checked that the SDKs can read it.
func (r *reply) next() event {
	r.f.Helper()
	line, err := r.lines.ReadBytes('\n')
	if err != nil || r.status != http.StatusOK {
		r.f.Fatalf("status %d, read %.200q: %v", r.status, line, err)
	}
	if bytes.ContainsFunc(line, func(r rune) bool { return r > 127 }) {
		r.f.Fatalf("line is not ASCII: %.200q", line)
	}
	var e event
	r.f.must(json.Unmarshal(line, &e))
	r.f.must(json.Unmarshal(line, &e.fields))
	return e
}

// until reads up to the first line of the given type.
func (r *reply) until(kind string) event {
	r.f.Helper()
	for {
		switch e := r.next(); e.Type {
		case kind:
			return e
		case "end_of_execution", "error":
			r.f.Fatalf("got %+v before any %s", e, kind)
		}
	}
}

// finish reads the rest, which must hold at most one error and exactly one end.
func (r *reply) finish() execution {
	r.f.Helper()
	defer r.hangUp()
	var x execution
	var stdout strings.Builder
	for e := r.next(); e.Type != "end_of_execution"; e = r.next() {
		x.order = append(x.order, e.Type)
		if e.Text != "" {
			x.messages = append(x.messages, e.Type+" "+e.Text)
		}
		switch e.Type {
		case "stdout":
			stdout.WriteString(e.Text)
		case "stderr":
			x.stderr += e.Text
		case "result":
			x.results = append(x.results, e.fields)
			if e.IsMain {
				x.value = e.Text
			}
		case "number_of_executions":
			x.count = e.Count
		case "error":
			if x.err.Name != "" {
				r.f.Fatalf("two errors: %+v and %+v", x.err, e)
			}
			x.err = e
		}
	}
	x.stdout = stdout.String()
	if rest, err := io.ReadAll(r.lines); err != nil || len(rest) > 0 {
		r.f.Fatalf("after the end: %q, %v", rest, err)
	}
	return x
}
