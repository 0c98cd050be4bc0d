package monty

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/engine/enginetest"
	"skerry.dev/skerry/proto/isolatepb"
)

// A sandbox plays the node and the worker for one context. It loads the saved state before every
// turn, so every test also shows that nothing is kept outside that.
type sandbox struct {
	t     testing.TB
	slot  engine.Slot
	saved []byte
	count int32

	memoryMB   int64
	timeLimit  time.Duration
	staysOpen  bool // the slot is not loaded again
	env        map[string]string
	files      func(*isolatepb.FileRequest) *isolatepb.FileResponse
	answerTool func(*isolatepb.ToolCall) *isolatepb.ToolResult
}

func newSandbox(t testing.TB) *sandbox {
	e, err := Open(enginetest.Dir(t))
	check(t, err)
	slot, err := e.NewSlot()
	check(t, err)
	t.Cleanup(slot.Close)
	return &sandbox{t: t, slot: slot, memoryMB: 64, timeLimit: time.Minute}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fork shares the slot, as a worker would.
func (s *sandbox) fork() *sandbox {
	child := *s
	child.turn(&outcome{}, &isolatepb.Event{Kind: &isolatepb.Event_NewCopy{NewCopy: &isolatepb.NewCopy{}}})
	return &child
}

// An outcome is all that some turns have done.
type outcome struct {
	stdout, stderr []string
	results        []*isolatepb.Result
	err            *isolatepb.CellError
	crash          error
	// calls are those of the last turn, and mostAtOnce is the most of any.
	calls      []*isolatepb.ToolCall
	mostAtOnce int
	timer      *int64
	hasEnded   bool
}

// String gives the prints, the results' texts and the error.
func (o *outcome) String() string {
	text := strings.Join(o.stdout, "")
	for _, result := range o.results {
		text += result.Formats["text/plain"]
	}
	if o.err != nil {
		text += o.err.Name + ": " + o.err.Value
	}
	if o.crash != nil {
		text += o.crash.Error()
	}
	return text
}

func (s *sandbox) turn(o *outcome, events ...*isolatepb.Event) {
	s.t.Helper()
	if !s.staysOpen {
		check(s.t, s.slot.Load(len(s.saved), func(state []byte) error { copy(state, s.saved); return nil }))
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), s.timeLimit)
	defer cancel()
	host := enginetest.NewHost(ctx)
	host.Files = s.files
	limits := &isolatepb.Limits{MemoryBytes: s.memoryMB << 20}
	waiting, err := s.slot.Run(&isolatepb.Turn{Events: events, Limits: limits}, host)
	var state []byte
	if err == nil {
		state, err = s.slot.State()
	}
	o.record(host.Effects)
	if err != nil {
		s.slot.Close()
		o.crash, o.hasEnded = err, true
		return
	}
	s.saved, o.timer = bytes.Clone(state), waiting.TimerNanos
}

func (o *outcome) record(effects []*isolatepb.Effect) {
	o.calls = nil
	for _, effect := range effects {
		switch kind := effect.Kind.(type) {
		case *isolatepb.Effect_Stdout:
			o.stdout = append(o.stdout, string(kind.Stdout))
		case *isolatepb.Effect_Stderr:
			o.stderr = append(o.stderr, string(kind.Stderr))
		case *isolatepb.Effect_Result:
			o.results = append(o.results, kind.Result)
		case *isolatepb.Effect_Error:
			o.err = kind.Error
		case *isolatepb.Effect_ToolCall:
			o.calls = append(o.calls, kind.ToolCall)
		case *isolatepb.Effect_CellEnd:
			o.hasEnded = true
		}
	}
	o.mostAtOnce = max(o.mostAtOnce, len(o.calls))
}

// start takes a cell's first turn.
func (s *sandbox) start(code string, tools ...string) *outcome {
	s.t.Helper()
	s.count++
	cell := &isolatepb.Cell{
		Code:       code,
		Count:      s.count,
		Cwd:        "/home/user",
		SandboxEnv: map[string]string{"HOME": "/home/user"},
		Env:        s.env,
	}
	for _, name := range tools {
		cell.Tools = append(cell.Tools, &isolatepb.Tool{Name: name, Description: "Tries.", Parameters: []string{"a", "b"}})
	}
	o := &outcome{}
	s.turn(o, &isolatepb.Event{Kind: &isolatepb.Event_Cell{Cell: cell}})
	return o
}

// run takes a cell to its end.
func (s *sandbox) run(code string, tools ...string) *outcome {
	s.t.Helper()
	o := s.start(code, tools...)
	for !o.hasEnded {
		var events []*isolatepb.Event
		for _, call := range o.calls {
			result := s.answerTool(call)
			result.Id = call.Id
			events = append(events, &isolatepb.Event{Kind: &isolatepb.Event_ToolResult{ToolResult: result}})
		}
		if len(events) == 0 && o.timer == nil {
			s.t.Fatalf("%s\nwaits for nothing, after %q", code, o)
		}
		if len(events) == 0 {
			time.Sleep(time.Duration(*o.timer))
			events = append(events, &isolatepb.Event{Kind: &isolatepb.Event_TimerDue{TimerDue: &isolatepb.TimerDue{}}})
		}
		s.turn(o, events...)
	}
	return o
}

// expect runs a cell, and compares its outcome as text.
func (s *sandbox) expect(code, want string, tools ...string) *outcome {
	s.t.Helper()
	o := s.run(code, tools...)
	if o.String() != want {
		s.t.Errorf("%.500s\ngave %.500q\nwant %q\n%s", code, o, want, o.err.GetTraceback())
	}
	return o
}

// expectPart is expect for an outcome that has all the parts.
func (s *sandbox) expectPart(code string, parts ...string) {
	s.t.Helper()
	o := s.run(code)
	for _, part := range parts {
		if !strings.Contains(o.String(), part) {
			s.t.Errorf("%.500s\ngave %.500q\nwant %q in it", code, o, part)
		}
	}
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func cancelCell() *isolatepb.Event {
	return &isolatepb.Event{Kind: &isolatepb.Event_CancelCell{CancelCell: &isolatepb.CancelCell{}}}
}

// killing kills a process at its first file request.
func killing(p *process) func(*isolatepb.FileRequest) *isolatepb.FileResponse {
	return func(*isolatepb.FileRequest) *isolatepb.FileResponse {
		p.kill()
		return &isolatepb.FileResponse{}
	}
}
