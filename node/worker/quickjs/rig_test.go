package quickjs_test

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/engine/enginetest"
	"skerry.dev/skerry/node/worker/quickjs"
	"skerry.dev/skerry/proto/isolatepb"
)

var shared struct {
	once   sync.Once
	engine *quickjs.Engine
	err    error
}

func TestMain(m *testing.M) {
	code := m.Run()
	if shared.engine != nil {
		shared.engine.Close()
	}
	os.Exit(code)
}

func sharedEngine(t testing.TB) *quickjs.Engine {
	t.Helper()
	dir := enginetest.Dir(t)
	shared.once.Do(func() { shared.engine, shared.err = quickjs.Open(dir) })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.engine
}

// A rig plays the worker and the node for one context.
type rig struct {
	t     testing.TB
	slot  engine.Slot
	saved []byte
	count int32
	wait  *int64

	language    string
	linger      time.Duration
	checks      int // after which a turn is at its time limit; zero is no limit
	memoryBytes int64
	files       map[string]string // a folder's path ends in a slash
	modified    map[string]int64
}

func newRig(t testing.TB) *rig {
	t.Helper()
	r := &rig{
		t:           t,
		language:    "javascript",
		linger:      time.Minute,
		memoryBytes: 32 << 20,
		files:       map[string]string{"/": "", "/home/": "", "/home/user/": ""},
		modified:    map[string]int64{},
	}
	r.saved = sharedEngine(t).Fresh()
	t.Cleanup(func() { r.slot.Close() })
	r.reload()
	r.turn(newCopy())
	return r
}

// reload puts the saved state into a new slot.
func (r *rig) reload() {
	r.t.Helper()
	if r.slot != nil {
		r.slot.Close()
	}
	r.slot, _ = sharedEngine(r.t).NewSlot()
	if err := load(r.slot, r.saved); err != nil {
		r.t.Fatal(err)
	}
}

func load(slot engine.Slot, state []byte) error {
	return slot.Load(len(state), func(into []byte) error {
		copy(into, state)
		return nil
	})
}

// fork returns a copy, which has been told that it is one.
func (r *rig) fork() (*rig, *outcome) {
	other := *r
	other.slot = nil
	r.t.Cleanup(func() { other.slot.Close() })
	other.reload()
	return &other, other.turn(newCopy())
}

// An outcome is what some turns have done.
type outcome struct {
	stdout, stderr string
	text, json     string
	error          *isolatepb.CellError
	ended          bool
	crashed        bool
	calls          []*isolatepb.ToolCall
	fetches        []*isolatepb.Fetch
	aborted        []uint64
}

// String gives the output, and then the result or the error.
func (o *outcome) String() string {
	if o.error != nil {
		return fmt.Sprintf("%s%s%s: %s", o.stdout, o.stderr, o.error.Name, o.error.Value)
	}
	return o.stdout + o.stderr + o.text
}

// A countingHost measures time in calls of Check, so that a busy machine changes nothing.
type countingHost struct {
	*enginetest.Host
	calls, limit int
}

func (h *countingHost) Check() isolatepb.Stop {
	h.calls++
	if h.limit > 0 && h.calls >= h.limit {
		return isolatepb.Stop_STOP_TIME_LIMIT
	}
	return isolatepb.Stop_STOP_NONE
}

func (r *rig) turn(events ...*isolatepb.Event) *outcome {
	r.t.Helper()
	return r.turnInto(&outcome{}, events...)
}

func (r *rig) turnInto(o *outcome, events ...*isolatepb.Event) *outcome {
	r.t.Helper()
	host := &countingHost{Host: enginetest.NewHost(context.Background()), limit: r.checks}
	host.Files = r.serveFile
	limits := &isolatepb.Limits{MemoryBytes: r.memoryBytes}
	waiting, err := r.slot.Run(&isolatepb.Turn{Events: events, Limits: limits}, host)
	for _, effect := range host.Effects {
		r.record(o, effect)
	}
	if err != nil {
		crash, ok := err.(*engine.Crash) //nolint:errorlint // users see only one that is not wrapped
		if !ok {
			r.t.Fatal(err)
		}
		o.error, o.ended, o.crashed = &isolatepb.CellError{Name: crash.Name, Value: crash.Message}, true, true
		r.reload()
		return o
	}
	state, _ := r.slot.State()
	r.saved, r.wait = slices.Clone(state), waiting.TimerNanos
	return o
}

func (r *rig) record(o *outcome, effect *isolatepb.Effect) {
	r.t.Helper()
	o.stdout += string(effect.GetStdout())
	o.stderr += string(effect.GetStderr())
	switch kind := effect.Kind.(type) {
	case *isolatepb.Effect_Result:
		o.text, o.json = kind.Result.Formats["text/plain"], kind.Result.Formats["application/json"]
	case *isolatepb.Effect_Error:
		if o.error != nil {
			r.t.Errorf("a second error, %v, after %v", kind.Error, o.error)
		}
		o.error = kind.Error
	case *isolatepb.Effect_CellEnd:
		if o.ended {
			r.t.Error("the cell has ended twice")
		}
		o.ended = true
	case *isolatepb.Effect_ToolCall:
		o.calls = append(o.calls, kind.ToolCall)
	case *isolatepb.Effect_Fetch:
		o.fetches = append(o.fetches, kind.Fetch)
	case *isolatepb.Effect_AbortFetch:
		o.aborted = append(o.aborted, kind.AbortFetch.Id)
	}
}

// start runs a cell's first turn.
func (r *rig) start(code string, change ...func(*isolatepb.Cell)) *outcome {
	r.t.Helper()
	r.count++
	cell := &isolatepb.Cell{
		Code: code, Language: r.language, Cwd: "/home/user", Count: r.count, LingerNanos: int64(r.linger),
	}
	for _, each := range change {
		each(cell)
	}
	return r.turn(&isolatepb.Event{Kind: &isolatepb.Event_Cell{Cell: cell}})
}

// finish gives the cell its timers until it ends.
func (r *rig) finish(o *outcome) *outcome {
	r.t.Helper()
	for !o.ended {
		r.nextTimer(o)
	}
	return o
}

func (r *rig) nextTimer(o *outcome) *outcome {
	r.t.Helper()
	if r.wait == nil {
		r.t.Fatalf("no timer is set, after %q", o)
	}
	time.Sleep(time.Duration(*r.wait))
	return r.turnInto(o, &isolatepb.Event{Kind: &isolatepb.Event_TimerDue{}})
}

func (r *rig) run(code string, change ...func(*isolatepb.Cell)) *outcome {
	r.t.Helper()
	return r.finish(r.start(code, change...))
}

// expect runs cells, each of which is followed by what it should give. A want that ends in "…" is only the start.
func (r *rig) expect(pairs ...string) {
	r.t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		expectText(r.t, pair[0], r.run(pair[0]).String(), pair[1])
	}
}

func expectText(t testing.TB, what, got, want string) {
	t.Helper()
	if start, isStart := strings.CutSuffix(want, "…"); got != want && (!isStart || !strings.HasPrefix(got, start)) {
		t.Errorf("%.200s\ngives\n%.2000s\nand not\n%s", what, got, want)
	}
}

func newCopy() *isolatepb.Event    { return &isolatepb.Event{Kind: &isolatepb.Event_NewCopy{}} }
func cancelCell() *isolatepb.Event { return &isolatepb.Event{Kind: &isolatepb.Event_CancelCell{}} }

// write puts a file in the working directory, with its folders.
func (r *rig) write(name, text string) {
	full := path.Join("/home/user", name)
	r.makeFolders(path.Dir(full))
	r.files[full] = text
	r.modified[full] += int64(time.Millisecond)
}

func (r *rig) makeFolders(folder string) {
	for ; folder != "/"; folder = path.Dir(folder) {
		r.files[folder+"/"] = ""
	}
}

func (r *rig) entry(key string) *isolatepb.FileEntry {
	return &isolatepb.FileEntry{
		Name:              path.Base(key),
		IsDir:             strings.HasSuffix(key, "/"),
		Size:              int64(len(r.files[key])),
		ModifiedUnixNanos: r.modified[key],
		Mode:              0o644,
	}
}

func (r *rig) serveFile(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	key := request.Path
	if _, isFolder := r.files[key+"/"]; isFolder {
		key += "/"
	}
	text, exists := r.files[key]
	response := &isolatepb.FileResponse{}
	switch op := request.Op; {
	case op == isolatepb.FileRequest_OP_WRITE:
		r.files[key] = string(request.Data)
	case op == isolatepb.FileRequest_OP_APPEND:
		r.files[key] += string(request.Data)
	case op == isolatepb.FileRequest_OP_MAKE_DIR:
		r.makeFolders(request.Path)
	case !exists:
		response.Error = &isolatepb.Exception{Name: "ENOENT"}
	case op == isolatepb.FileRequest_OP_READ:
		rest := text[request.Offset:]
		response.Data = []byte(rest[:min(len(rest), isolatepb.MaxFileBytes)])
	case op == isolatepb.FileRequest_OP_STAT:
		response.Entries = append(response.Entries, r.entry(key))
	case op == isolatepb.FileRequest_OP_LIST:
		for other := range r.files {
			if other != key && path.Dir(strings.TrimSuffix(other, "/")) == request.Path {
				response.Entries = append(response.Entries, r.entry(other))
			}
		}
	case op == isolatepb.FileRequest_OP_RENAME:
		r.files[request.To] = text
		delete(r.files, key)
	default:
		delete(r.files, key)
	}
	return response
}
