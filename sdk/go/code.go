package skerry

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"net/http"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// A Cell is code to run in a context, which keeps its variables for later cells.
type Cell struct {
	Code string `json:"code"`
	// Language chooses that language's default context. With neither this nor ContextID, it is Python.
	Language  string `json:"language,omitempty"`
	ContextID string `json:"context_id,omitempty"`
	// Env lasts for this cell.
	Env map[string]string `json:"env_vars,omitempty"`
	// Tools are functions that this cell can call. If it is cut off, the error is an *InterruptedError.
	Tools []Tool `json:"-"`
	// ToolConcurrency is how many of its calls may run at once. Zero means 32.
	ToolConcurrency int `json:"-"`
}

// A Result is a value or a figure that a cell has shown, in each form that it has.
type Result struct {
	// Main marks the value of the cell's last expression.
	Main bool `json:"is_main_result"`

	Text       string `json:"text,omitempty"`
	HTML       string `json:"html,omitempty"`
	Markdown   string `json:"markdown,omitempty"`
	LaTeX      string `json:"latex,omitempty"`
	SVG        string `json:"svg,omitempty"`
	JavaScript string `json:"javascript,omitempty"`

	PNG  []byte `json:"png,omitempty"`
	JPEG []byte `json:"jpeg,omitempty"`
	PDF  []byte `json:"pdf,omitempty"`

	JSON json.RawMessage `json:"json,omitempty"`
	// Data holds a table's columns, and Chart what a figure plots.
	Data  json.RawMessage `json:"data,omitempty"`
	Chart json.RawMessage `json:"chart,omitempty"`
	// Extra has the other forms, by MIME type.
	Extra map[string]json.RawMessage `json:"extra,omitempty"`
}

// An Exception is what ended a cell early.
type Exception struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// Output is one piece of what a cell produces. One of its fields is set.
type Output struct {
	Stdout, Stderr string
	Result         *Result
	Exception      *Exception
	// Skipped is the size of a piece that was over the limit of WithMaxReplyBytes.
	Skipped int
}

// An Execution is all that a cell produced.
type Execution struct {
	Stdout, Stderr string
	// Value is the text of the cell's last expression, if it has one.
	Value string
	// Results has that value, and all that the cell showed, in order.
	Results []Result
	// Error is "Name: message" if the cell raised an exception.
	Error     string
	Exception *Exception
}

// RunCode runs a Python cell in the sandbox's default context.
func (s *Sandbox) RunCode(ctx context.Context, code string) (Execution, error) {
	return s.RunCell(ctx, Cell{Code: code})
}

// RunCell runs a cell, and gathers its output. The end of ctx interrupts it.
func (s *Sandbox) RunCell(ctx context.Context, cell Cell) (Execution, error) {
	var all Execution
	var stdout, stderr strings.Builder
	err := s.guest().execute(ctx, cell, int64(s.client.maxReply), func(out Output) bool {
		stdout.WriteString(out.Stdout)
		stderr.WriteString(out.Stderr)
		if r := out.Result; r != nil {
			all.Results = append(all.Results, *r)
			if r.Main {
				all.Value = r.Text
			}
		} else if e := out.Exception; e != nil {
			all.Exception = e
			all.Error = e.Name + ": " + e.Value
		}
		return true
	})
	if err != nil {
		return Execution{}, err
	}
	all.Stdout, all.Stderr = stdout.String(), stderr.String()
	return all, nil
}

// StreamCell runs a cell, each time that it is ranged over, and yields its output as that comes.
// An error ends it. Leaving the loop early, or the end of ctx, interrupts the cell.
func (s *Sandbox) StreamCell(ctx context.Context, cell Cell) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		if err := s.guest().execute(ctx, cell, math.MaxInt64, func(out Output) bool { return yield(out, nil) }); err != nil {
			yield(Output{}, err)
		}
	}
}

// execute reads at most maxBytes of output, and stops with no error if take returns false.
func (g guest) execute(ctx context.Context, cell Cell, maxBytes int64, take func(Output) bool) error {
	if ctx.Value(g.contextOf(cell)) != nil {
		return errors.New("a tool cannot run a cell in the context that is waiting for it; use another context")
	}
	declared, err := declare(cell)
	if err != nil {
		return err
	}
	path := "/execute"
	if len(cell.Tools) > 0 {
		path = api.ToolCellPath
	}
	body := struct {
		Cell
		api.CellTools
	}{cell, declared}

	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, g.contextOf(cell), true))
	defer cancel(nil)
	resp, err := g.client.send(ctx, http.MethodPost, path, g.header(api.InterpreterPort), body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	calls := newToolCalls(g, cell, cancel)
	err = g.readOutput(resp.Body, maxBytes, take, func(line []byte) error { return calls.start(ctx, line) })
	if err != nil && len(cell.Tools) > 0 {
		return &InterruptedError{ToolCalls: calls.started, Err: cmp.Or(context.Cause(ctx), err)}
	}
	return err
}

// readOutput passes the lines that call a tool to call. They do not count against maxBytes.
func (g guest) readOutput(body io.Reader, maxBytes int64, take func(Output) bool, call func([]byte) error) error {
	lines := bufio.NewReader(body)
	for left := maxBytes; ; {
		line, size, err := readLine(lines, g.client.maxReply, maxBytes)
		out, kind := Output{Skipped: size}, "skipped"
		if err == nil && line != nil {
			out, kind, err = parseOutput(line)
		}
		if kind == api.ToolCallType {
			err = call(line)
		} else {
			left -= int64(size)
		}
		switch {
		case left < 0:
			return fmt.Errorf("the cell's output is over %d bytes; read it with StreamCell", maxBytes)
		case errors.Is(err, io.EOF):
			return errors.New("the cell's output ended early")
		case err != nil:
			return fmt.Errorf("reading the cell's output: %w", err)
		case kind == "end_of_execution":
			_, _ = lines.Peek(1) // the end of the body, so that the connection is kept
			return nil
		case out != Output{} && !take(out):
			return nil
		}
	}
}

// readLine returns no line, but its size, if that is over the limit. It gives up beyond maxBytes.
func readLine(r *bufio.Reader, limit int, maxBytes int64) (line []byte, size int, _ error) {
	for {
		part, err := r.ReadSlice('\n')
		size += len(part)
		if size <= limit {
			line = append(line, part...)
		} else {
			line = nil
		}
		if !errors.Is(err, bufio.ErrBufferFull) || int64(size) > maxBytes {
			return line, size, err
		}
	}
}

func parseOutput(line []byte) (_ Output, kind string, _ error) {
	var piece struct {
		Type string
		Result
		Exception
	}
	// A cell's objects choose their own forms, and one of the wrong type must not spoil the rest.
	if err := json.Unmarshal(line, &piece); err != nil && piece.Type != "result" {
		return Output{}, "", err
	}
	var out Output
	switch piece.Type {
	case "stdout":
		out.Stdout = piece.Text
	case "stderr":
		out.Stderr = piece.Text
	case "result":
		out.Result = &piece.Result
	case "error":
		out.Exception = &piece.Exception
	}
	return out, piece.Type, nil
}
