package recorder

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
)

const (
	// inputQuiet is how long a command has to be silent for its input's step to end. Keys come one
	// call at a time, and a step for each would be of no use.
	inputQuiet = 500 * time.Millisecond
	// maxInputTime ends the step of a command that is never silent, or of a line that is never finished.
	maxInputTime = 30 * time.Second
)

func readInput(r *Recorder, req *request) (Exchange, error) {
	var message processpb.SendInputRequest
	if ok, err := req.readMessage(&message); !ok {
		return unrecorded{}, err
	}
	c, err := r.typeIn(req.Context(), message.Process, message.Input)
	if c == nil {
		return unrecorded{}, err
	}
	return inputExchange{c}, nil
}

// An inputExchange is one of the calls that make up a step of input.
type inputExchange struct{ *Call }

func (e inputExchange) Answered(resp *http.Response, err error) {
	if err == nil {
		e.isAccepted(resp, nil)
	}
}

func readInputStream(r *Recorder, req *request) (Exchange, error) {
	if req.Body == nil {
		return unrecorded{}, nil
	}
	var selector *processpb.Selector
	message := func(flags byte, data []byte) {
		var message processpb.StreamInputRequest
		switch {
		case decode(req.Header, data, flags&flagCompressed != 0, &message) != nil:
		case message.GetStart() != nil:
			selector = message.GetStart().Process
		case message.GetData() != nil:
			_, _ = r.typeIn(req.Context(), selector, message.GetData().Input) // if that fails, so does the call
		}
	}
	parser := &frames{message: message, ended: func() {}, payload: buffer{budget: &r.held}}
	req.Body = &tap{ReadCloser: req.Body, parser: parser}
	return unrecorded{}, nil
}

// typeIn adds to a command's open step of input, which it returns. That is nil if there is no such command.
func (r *Recorder) typeIn(ctx context.Context, selector *processpb.Selector, input *processpb.Input) (*Call, error) {
	var c *Call
	startsIt := func(earlier *Call) bool {
		return earlier.isStart && earlier.command != nil && earlier.command == r.find(selector)
	}
	err := r.afterEarlierCalls(ctx, startsIt, func() {
		cmd := r.find(selector)
		if cmd == nil || cmd.end != nil {
			return
		}
		if cmd.typed == nil {
			cmd.typed = r.laterCall(api.StepInput, cmd, new(cmp.Or(cmd.lastInput, &excerpt{}).next()))
			go r.endWhenQuiet(cmd.typed)
		}
		c = cmd.typed
		c.input.write(input.GetStdin())
		c.input.write(input.GetPty())
		c.inputs++
		// Return, Ctrl-C and Ctrl-D.
		c.isWholeInput = input.GetPty() == nil || bytes.LastIndexAny(input.GetPty(), "\r\n\x03\x04") >= 0
	})
	return c, err
}

// endWhenQuiet records a step of input, unless another call does so first.
func (r *Recorder) endWhenQuiet(c *Call) {
	type progress struct{ inputs, output uint64 }
	look := func() (_ progress, isWhole bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return progress{c.inputs, c.command.offset}, c.isWholeInput
	}
	for last, _ := look(); ; {
		select {
		case <-c.recorded:
			return
		case <-r.ctx.Done():
		case <-time.After(inputQuiet):
		}
		r.withTurn(func(ctx context.Context) {
			_ = r.peek(ctx, c.command) // a guest that does not answer is silent
			now, isWhole := look()
			if now == last && isWhole || time.Since(c.began) > maxInputTime || ctx.Err() != nil {
				r.record(ctx, c)
			}
			r.recordExit(ctx, c.command)
			last = now
		})
	}
}
