package tools

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/proto/api"
)

// interruptLead is how long calls go on waiting once their client has left. The cell's
// interrupt gets there first, so that code which catches errors does not go on to its next step.
const interruptLead = 500 * time.Millisecond

// The errors that a call gets from Skerry, and not from its tool.
var (
	ErrNotSent = &api.ToolError{Name: "CellEnded",
		Message: "its cell has ended or was interrupted, so the tool has not run"}
	errNotAnswered = &api.ToolError{Name: "CellEnded",
		Message: "its cell ended or was interrupted before the client answered. The tool may have run"}
	errTooLarge = &api.ToolError{Name: "TooLarge",
		Message: fmt.Sprintf("its arguments are over %d MiB as JSON; pass a file's path", api.MaxToolValueBytes>>20)}
)

// A Caller makes the calls of one cell. It is safe for concurrent use.
type Caller struct {
	set     *Set
	pending *Pending
	send    func(line []byte)
	// slots has an element for each call that the client has been sent, and has not answered.
	slots chan struct{}
	// cell ends when the client leaves, and open a moment later, or at Close.
	cell, open context.Context
	end        context.CancelFunc
}

// NewCaller returns a Caller that works until Close, or until ctx ends. It passes each call to
// send, as a line of ASCII JSON.
func NewCaller(ctx context.Context, set *Set, pending *Pending, send func(line []byte)) *Caller {
	c := &Caller{set: set, pending: pending, send: send, slots: make(chan struct{}, set.concurrency), cell: ctx}
	c.open, c.end = context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		select {
		case <-c.open.Done():
		case <-time.After(interruptLead):
			c.Close()
		}
	})
	return c
}

// Open returns a context that ends once the Caller is closed.
func (c *Caller) Open() context.Context { return c.open }

// Close fails the calls that wait, and all later ones.
func (c *Caller) Close() {
	c.end()
	c.pending.forget(c)
}

// Call sends a call to the client, at most once, and returns the answer without its ID. It calls
// sent once the client has been sent the call, if that happens.
func (c *Caller) Call(call Call, sent func()) api.ToolResult {
	result, err := c.call(call, sent)
	if err != nil {
		result.Error = &api.ToolError{Name: "TypeError", Message: err.Error()}
		errors.As(err, &result.Error)
	}
	return api.ToolResult{Result: result.Result, Error: result.Error}
}

func (c *Caller) call(call Call, sent func()) (api.ToolResult, error) {
	t, found := c.set.find(call.Name)
	if !found {
		return api.ToolResult{}, &api.ToolError{Name: "UnknownTool", Message: "this cell was given no such tool"}
	}
	bound, err := t.bind(call)
	if err != nil {
		return api.ToolResult{}, err
	}
	arguments := Encode(bound)
	if len(arguments) > api.MaxToolValueBytes {
		return api.ToolResult{}, errTooLarge
	}

	deadline := time.NewTimer(t.timeout)
	defer deadline.Stop()
	select {
	case c.slots <- struct{}{}:
	case <-c.open.Done():
	case <-deadline.C:
		return api.ToolResult{}, timedOut(t, "the client is still busy with earlier calls. The tool has not run")
	}
	if c.cell.Err() != nil || c.open.Err() != nil {
		<-c.open.Done()
		return api.ToolResult{}, ErrNotSent
	}

	id, answer := c.pending.add(c)
	line := Encode(api.ToolCall{Type: api.ToolCallType, ID: id, Name: t.Name, Arguments: arguments})
	c.send(cellapi.EscapeNonASCII(line))
	sent()
	select {
	case result := <-answer:
		return result, nil
	case <-c.open.Done():
	case <-deadline.C:
		if c.pending.giveUp(id) {
			return api.ToolResult{}, timedOut(t, "the client has not answered. The tool may have run, or may still")
		}
	}
	if len(answer) > 0 {
		return <-answer, nil
	}
	return api.ToolResult{}, errNotAnswered
}

func timedOut(t Tool, why string) error {
	return &api.ToolError{Name: "TimeoutError", Message: fmt.Sprintf("after %v, %s", t.timeout, why)}
}

// Encode returns one line without its end. Unlike json.Marshal, it lets no value grow.
func Encode(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // its parts have all been read as JSON
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}
