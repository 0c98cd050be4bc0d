package recorder

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	// endWait is how long the end is awaited of a command that has been killed, or has reached its deadline.
	endWait = 2 * time.Second
	endPoll = 20 * time.Millisecond
)

// A command is a process whose end has no step yet. Its fields are guarded by its Recorder's mu.
type command struct {
	pid   uint32
	tag   string
	line  *excerpt
	began time.Time
	// start is the call that started it, until that has a step. startedIn is that step, if it is known.
	start     *Call
	startedIn uint64
	secrets   []string

	// typed is its input that has no step yet, or nil, and lastInput is that of the step before.
	typed     *Call
	lastInput *excerpt

	// The output comes from a client's stream or from a peek, whichever has it first. offset counts all so far.
	output *output
	offset uint64
	end    *processpb.Event_End

	// isWatched says that the guest has been asked to keep track of it.
	isWatched bool
	// hasFinalStep says that a step has its end.
	hasFinalStep bool
}

// take adds the output that starts at an offset, and returns where it ends.
func (c *command) take(offset uint64, data *processpb.Event_Data) uint64 {
	to, text := &c.output.stdout, data.GetStdout()
	if pty := data.GetPty(); pty != nil {
		text = pty
	} else if stderr := data.GetStderr(); stderr != nil {
		to, text = &c.output.stderr, stderr
	}
	if offset > c.offset { // there is no telling whose the bytes in between were
		c.output.stdout.skip(offset - c.offset)
		if len(c.output.stderr.head) > 0 || to == &c.output.stderr {
			c.output.stderr.skip(offset - c.offset)
		}
		c.offset = offset
	}
	end := offset + uint64(len(text))
	if end > c.offset {
		to.write(text[c.offset-offset:])
		c.offset = end
	}
	return end
}

// find returns nil if there is no such command. The caller holds mu.
func (r *Recorder) find(selector *processpb.Selector) *command {
	if tag := selector.GetTag(); tag != "" {
		for _, c := range r.commands {
			if c.tag == tag && c.end == nil {
				return c
			}
		}
	}
	return r.commands[selector.GetPid()]
}

func readStart(r *Recorder, req *request) (Exchange, error) {
	var message processpb.StartRequest
	if ok, err := req.readMessage(&message); !ok {
		return unrecorded{}, err
	}
	c := r.newCall(api.StepCommand, guestpb.CommandLine(message.GetProcess()))
	if message.Pty != nil {
		c.kind = api.StepTerminal
	}
	c.isStart = true
	c.cwd = message.GetProcess().GetCwd()
	c.setVariables(message.GetProcess().GetEnvs())
	e := &startExchange{Call: c, tag: message.GetTag()}
	if ms, err := strconv.ParseUint(req.Header.Get("Connect-Timeout-Ms"), 10, 32); err == nil {
		e.deadline = time.Now().Add(time.Duration(ms) * time.Millisecond)
	}
	return e, r.enter(req, c)
}

// A startExchange follows a command for as long as the client that started it does.
type startExchange struct {
	*Call
	tag      string
	deadline time.Time // zero if it has none

	header  http.Header // of the response
	started *command
	offset  uint64
	// isBehind says that a message could not be read, so that the rest has to be peeked at.
	isBehind bool
	isOver   bool
}

func (e *startExchange) Answered(resp *http.Response, err error) {
	if e.isAccepted(resp, err) {
		e.header = resp.Header
		parser := &frames{message: e.message, ended: e.ended, payload: buffer{budget: &e.recorder.held}}
		resp.Body = &tap{ReadCloser: resp.Body, parser: parser}
	}
}

func (e *startExchange) message(flags byte, data []byte) {
	if flags&^flagCompressed != 0 { // the stream's last frame, which has its error
		if flags&flagCompressed != 0 {
			data, _ = gunzip(data)
		}
		if e.started == nil {
			e.end(api.StepFailed, refusalIn(data, "the command was not started"))
		}
		e.ended()
		return
	}
	event := eventIn(e.header, flags, data)
	e.isBehind = e.isBehind || event == nil
	r := e.recorder
	r.mu.Lock()
	switch {
	case e.isOver:
	case e.started == nil && event.GetStart() != nil:
		e.started = r.started(e.Call, event.GetStart().Pid, e.tag)
	case e.started == nil || e.isBehind:
	case event.GetData() != nil:
		e.offset = e.started.take(e.offset, event.GetData())
	case event.GetEnd() != nil:
		e.started.end = event.GetEnd()
	}
	r.mu.Unlock()
	if event.GetEnd() != nil {
		e.ended()
	}
}

// eventIn returns nil unless a frame has one. The messages of Start and Connect are alike.
func eventIn(header http.Header, flags byte, data []byte) *processpb.Event {
	var response processpb.StartResponse
	if flags&^flagCompressed != 0 || decode(header, data, flags == flagCompressed, &response) != nil {
		return nil
	}
	return response.Event
}

// ended gives the command a step, whether or not it goes on without its client.
func (e *startExchange) ended() {
	if e.isOver {
		return
	}
	e.isOver = true
	if e.started == nil {
		e.interrupt()
		return
	}
	r := e.recorder
	r.withTurn(func(ctx context.Context) {
		// The client gives up at the deadline, which is just before the guest kills the command.
		if !e.deadline.IsZero() && time.Until(e.deadline) < endWait/2 {
			r.pollForEnd(ctx, e.started)
		}
		r.record(ctx, e.Call)
		r.recordExit(ctx, e.started)
	})
}

// started notes the process of a call. The caller holds mu.
func (r *Recorder) started(c *Call, pid uint32, tag string) *command {
	c.command = &command{
		pid: pid, tag: tag, line: c.input, began: c.began, start: c, secrets: c.secrets,
		output: c.output,
	}
	if len(r.commands) < maxCommands {
		r.commands[pid] = c.command
	}
	// It goes behind those that Pending may have returned.
	if i := slices.Index(r.open, c); i >= 0 {
		r.open = append(slices.Delete(r.open, i, i+1), c)
	}
	return c.command
}

func (r *Recorder) pollForEnd(ctx context.Context, c *command) {
	for began := time.Now(); time.Since(began) < endWait; time.Sleep(endPoll) {
		if r.hasEnded(c) || r.peek(ctx, c) != nil || r.hasEnded(c) {
			return
		}
	}
}

func (r *Recorder) hasEnded(c *command) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return c.end != nil
}

// A laterExchange is another call about a command, whose client may learn from it that the command has ended.
type laterExchange struct {
	recorder *Recorder
	command  *command
	isKill   bool
}

func readConnect(r *Recorder, req *request) (Exchange, error) {
	var message processpb.ConnectRequest
	if ok, err := req.readMessage(&message); !ok {
		return unrecorded{}, err
	}
	return r.about(req, message.Process, false)
}

func readSignal(r *Recorder, req *request) (Exchange, error) {
	var message processpb.SendSignalRequest
	if ok, err := req.readMessage(&message); !ok {
		return unrecorded{}, err
	}
	return r.about(req, message.Process, message.Signal == processpb.Signal_SIGNAL_SIGKILL)
}

func (r *Recorder) about(req *request, selector *processpb.Selector, isKill bool) (Exchange, error) {
	// The last step's checkpoint has to be from before a signal.
	var awaitErr error
	err := r.inTurn(req.Context(), func() {
		r.begin()
		awaitErr = r.timeline.Await(req.Context())
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.find(selector); c != nil {
		return laterExchange{r, c, isKill}, cmp.Or(err, awaitErr)
	}
	return unrecorded{}, cmp.Or(err, awaitErr)
}

func (e laterExchange) Answered(resp *http.Response, err error) {
	switch {
	case err != nil || resp.StatusCode != http.StatusOK:
	case e.isKill:
		e.awaitFinalStep()
	case isFramed(resp.Header):
		message := func(flags byte, data []byte) {
			if eventIn(resp.Header, flags, data).GetEnd() != nil {
				e.awaitFinalStep()
			}
		}
		parser := &frames{message: message, ended: func() {}, payload: buffer{budget: &e.recorder.held}}
		resp.Body = &tap{ReadCloser: resp.Body, parser: parser}
	}
}

func (e laterExchange) awaitFinalStep() {
	r := e.recorder
	r.withTurn(func(ctx context.Context) {
		r.pollForEnd(ctx, e.command)
		r.recordExit(ctx, e.command)
	})
}
