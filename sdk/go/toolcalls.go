package skerry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/proto/api"
)

const (
	// A sandbox takes each result at most once, so one can safely be sent again.
	resultAttempts = 3
	resultPause    = time.Second
	resultTimeout  = time.Minute
	// maxToolErrorBytes of an error's text reach the cell.
	maxToolErrorBytes = 64 << 10
)

// An InterruptedError says that a cell with tools was cut off before its end. Neither the cell
// nor any call is repeated, but to run the cell again would repeat the calls.
type InterruptedError struct {
	// ToolCalls counts, by name, the calls that had been started.
	ToolCalls map[string]int
	Err       error
}

func (e *InterruptedError) Error() string {
	if len(e.ToolCalls) == 0 {
		return fmt.Sprintf("%v; the cell had called no tool", e.Err)
	}
	var counts []string
	for _, name := range slices.Sorted(maps.Keys(e.ToolCalls)) {
		counts = append(counts, fmt.Sprintf("%s (%d)", name, e.ToolCalls[name]))
	}
	return fmt.Sprintf("%v; the cell had called %s, and running it again would repeat that",
		e.Err, strings.Join(counts, ", "))
}

func (e *InterruptedError) Unwrap() error { return e.Err }

// toolCalls runs the calls of one cell. Only the goroutine that reads the cell's output may call start.
type toolCalls struct {
	guest guest
	tools []Tool
	fail  context.CancelCauseFunc // ends the cell

	concurrency int
	// unanswered drops before a result is sent, since the next call may overtake the reply to that.
	unanswered atomic.Int32
	sending    chan struct{} // bounds the results that are on their way
	started    map[string]int
}

func newToolCalls(g guest, cell Cell, fail context.CancelCauseFunc) *toolCalls {
	concurrency := max(1, cmp.Or(cell.ToolConcurrency, api.DefaultToolConcurrency))
	return &toolCalls{
		guest:       g,
		tools:       cell.Tools,
		fail:        fail,
		concurrency: concurrency,
		sending:     make(chan struct{}, concurrency),
		started:     make(map[string]int),
	}
}

func declare(cell Cell) (api.CellTools, error) {
	declared := api.CellTools{Concurrency: cell.ToolConcurrency}
	for _, tool := range cell.Tools {
		if tool.Run == nil {
			return declared, fmt.Errorf("the tool %q has no Run", tool.Name)
		}
		declared.Tools = append(declared.Tools, api.Tool{
			Name:           tool.Name,
			Description:    tool.Description,
			InputSchema:    tool.InputSchema,
			TimeoutSeconds: tool.Timeout.Seconds(),
		})
	}
	return declared, nil
}

// start returns an error for a call that the sandbox's daemon would never make.
func (t *toolCalls) start(ctx context.Context, line []byte) error {
	var call api.ToolCall
	if err := json.Unmarshal(line, &call); err != nil {
		return err
	}
	i := slices.IndexFunc(t.tools, func(tool Tool) bool { return tool.Name == call.Name })
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case i < 0:
		return fmt.Errorf("the sandbox called %.100q, which is none of the cell's tools", call.Name)
	case len(call.Arguments) > 3*api.MaxToolValueBytes || !bytes.HasPrefix(call.Arguments, []byte("{")):
		return errors.New("the sandbox sent a malformed call") // its escapes can triple a value's size
	case int(t.unanswered.Add(1)) > t.concurrency:
		return fmt.Errorf("the sandbox made over %d calls at once", t.concurrency)
	}
	t.started[call.Name]++
	go t.answer(ctx, t.tools[i], call)
	return nil
}

func (t *toolCalls) answer(ctx context.Context, tool Tool, call api.ToolCall) {
	result := api.ToolResult{ID: call.ID}
	var err error
	if result.Result, err = runTool(ctx, tool, call.Arguments); err != nil {
		failure := &api.ToolError{Name: "Error", Message: err.Error()}
		errors.As(err, &failure)
		result.Error = &api.ToolError{Name: failure.Name, Message: fmt.Sprintf("%.*s", maxToolErrorBytes, failure.Message)}
	}
	t.sending <- struct{}{}
	defer func() { <-t.sending }()
	t.unanswered.Add(-1)
	if err := t.send(ctx, result); err != nil {
		t.fail(fmt.Errorf("sending the result of %s: %w", tool.Name, err))
	}
}

// runTool survives a panic, which the sandbox could otherwise cause with its arguments.
func runTool(ctx context.Context, tool Tool, arguments json.RawMessage) (text json.RawMessage, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = &api.ToolError{Name: "Panic", Message: fmt.Sprint(cause)}
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(tool.Timeout, api.DefaultToolTimeout))
	defer cancel()
	result, err := tool.Run(ctx, arguments)
	if err != nil {
		return nil, err
	}
	if text, err = json.Marshal(result); err != nil {
		return nil, &api.ToolError{Name: "TypeError", Message: "it has run, but its result is not JSON: " + err.Error()}
	}
	if len(text) > api.MaxToolValueBytes {
		const form = "it has run, but its result is over %d MiB as JSON; upload that as a file"
		return nil, &api.ToolError{Name: "TooLarge", Message: fmt.Sprintf(form, api.MaxToolValueBytes>>20)}
	}
	return text, nil
}

// send returns nil too if the call has stopped waiting, which its cell has been told.
func (t *toolCalls) send(ctx context.Context, result api.ToolResult) error {
	for attempt := 1; ctx.Err() == nil; attempt++ {
		// The cell often ends before this has its reply, and a cancellation would cost a connection.
		sendCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resultTimeout)
		header := t.guest.header(api.InterpreterPort)
		_, _, err := exchange[struct{}](sendCtx, t.guest.client, http.MethodPost, api.ToolResultPath, header, result)
		cancel()
		if err == nil || StatusOf(err) == http.StatusGone {
			return nil
		}
		if attempt == resultAttempts {
			return err
		}
		time.Sleep(resultPause)
	}
	return nil
}

// A busyContext is a key in the ctx of a tool, and names the context whose cell waits for that tool.
type busyContext struct{ sandbox, context string }

var languageAliases = map[string]string{"": "python", "py": "python", "js": "javascript", "ts": "typescript"}

func (g guest) contextOf(cell Cell) busyContext {
	language := strings.ToLower(cell.Language)
	return busyContext{g.sandboxID, cmp.Or(cell.ContextID, "default-"+cmp.Or(languageAliases[language], language))}
}
