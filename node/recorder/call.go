package recorder

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/filesystempb"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

// A Call is one that has no step yet. Its fields are guarded by its Recorder's mu.
type Call struct {
	recorder *Recorder
	kind     string
	began    time.Time
	isStart  bool // it starts a command or a terminal

	input                        *excerpt
	language, context, user, cwd string
	variables, secrets           []string

	output  *output  // its command's, if it has one
	command *command // nil until the guest has named a process
	status  string   // empty until the call has ended
	failure excerpt

	startedIn uint64
	overlaps  []uint64
	// isShown says that Pending has returned it, and isOvertaken that a call which began later has a step.
	isShown, isOvertaken bool
	// inputs counts the calls of a step of input. isWholeInput says that the last can be acted on, as a line can.
	inputs       uint64
	isWholeInput bool

	// Once it has a step, recorded is closed. wasRunning says that the step does not have its end.
	recorded   chan struct{}
	number     uint64
	wasRunning bool
}

func (r *Recorder) newCall(kind, input string) *Call {
	return &Call{
		recorder: r, kind: kind, began: time.Now(),
		input: new(excerptOf(input)), output: &output{}, recorded: make(chan struct{}),
	}
}

func (c *Call) setVariables(variables map[string]string) {
	names := slices.Sorted(maps.Keys(variables))
	c.variables = slices.Clone(names[:min(len(names), maxVariables)])
	c.secrets = mask.InVariables(variables)
}

// commandEnd returns nil unless this call's step is the one to tell how its command has ended.
func (c *Call) commandEnd() *processpb.Event_End {
	if c.command == nil || c.kind == api.StepInput {
		return nil
	}
	return c.command.end
}

// overlap notes that another call has got its step while this one runs. The caller holds mu.
func (c *Call) overlap(other *Call) {
	if len(c.overlaps) < maxOverlaps {
		c.overlaps = append(c.overlaps, other.number)
	}
	if c.isStart && !c.isOvertaken && c.began.Before(other.began) {
		c.isOvertaken = true
		time.AfterFunc(backgroundAfter, c.recordIfStarted)
	}
}

// An Exchange follows one request and its answer.
type Exchange interface {
	// Answered takes what came of the request, and may replace the response's body with one that reads the same.
	Answered(*http.Response, error)
}

// readers make an Exchange of a request. They may replace its body with one that reads the same.
var readers = map[string]func(*Recorder, *request) (Exchange, error){
	"/files":                                readUpload,
	filesystempb.FilesystemMakeDirProcedure: readMakeDir,
	filesystempb.FilesystemMoveProcedure:    readMove,
	filesystempb.FilesystemRemoveProcedure:  readRemove,
	processpb.ProcessStartProcedure:         readStart,
	processpb.ProcessConnectProcedure:       readConnect,
	processpb.ProcessSendSignalProcedure:    readSignal,
	processpb.ProcessSendInputProcedure:     readInput,
	processpb.ProcessStreamInputProcedure:   readInputStream,
}

// unrecorded is the Exchange of a request that is no step: it changes nothing, or the guest cannot read it either.
type unrecorded struct{}

func (unrecorded) Answered(*http.Response, error) {}

// Begin returns once req may go to the guest, and the caller must then call Answered. tokens are the
// sandbox's own. An error is an *api.Error, or says that the request's context or the copy has ended.
func (r *Recorder) Begin(req *http.Request, tokens []string) (Exchange, error) {
	read, method := readers[req.URL.Path], http.MethodPost
	switch {
	case api.IsCell(req.URL.Path):
		read = readCell
	case req.URL.Path == api.IsolateSnapshotPath:
		read, method = readImport, http.MethodPut
	}
	if read == nil || req.Method != method {
		return unrecorded{}, nil
	}
	r.mu.Lock()
	for _, token := range tokens {
		if !slices.Contains(r.tokens, token) {
			r.tokens = append(r.tokens, token)
		}
	}
	r.mu.Unlock()

	held := &request{Request: req, budget: &r.held}
	exchange, err := read(r, held)
	if err != nil {
		held.release()
		return nil, err
	}
	return releasing{exchange, held}, nil
}

// releasing gives a request's memory back once the guest has answered.
type releasing struct {
	Exchange
	request *request
}

func (e releasing) Answered(resp *http.Response, err error) {
	e.request.release()
	e.Exchange.Answered(resp, err)
}

// enter opens a call, once the sandbox's state is that of the last step's checkpoint.
func (r *Recorder) enter(req *request, c *Call) error {
	if c.user == "" {
		c.user, _, _ = req.BasicAuth()
	}
	return r.afterEarlierCalls(req.Context(), func(earlier *Call) bool { return earlier.kind == api.StepInput }, func() {
		c.began = time.Now()
		r.open = append(r.open, c)
		r.secrets.Trim()
		r.secrets.Add(r.network.Secrets()...) // they may be replaced before the step ends
		r.secrets.Add(c.secrets...)
		r.unsent = guestpb.LatestSecrets(append(r.unsent, c.secrets...))
	})
}

// afterEarlierCalls ends the steps that a new call ends, waits for their checkpoints, and calls open with mu held.
// Those are the steps of commands in the background, and of the calls for which isDue is true.
func (r *Recorder) afterEarlierCalls(ctx context.Context, isDue func(*Call) bool, open func()) (err error) {
	turnErr := r.inTurn(ctx, func() {
		r.begin()
		r.recordAll(r.ctx, func(c *Call) bool { return isDue(c) || c.isInBackground() || c.status != "" })
		if err = r.timeline.Await(ctx); err == nil {
			err = r.ctx.Err()
		}
		if err != nil {
			return
		}
		r.isStepZero = false
		r.mu.Lock()
		open()
		r.mu.Unlock()
		r.remember(ctx) // before the guest has the call, which this agent may not outlast
	})
	if turnErr != nil {
		return turnErr
	}
	return err
}

// end records a call that is no command, or has started none.
func (c *Call) end(status, failure string) {
	r := c.recorder
	r.mu.Lock()
	isFirst := c.status == ""
	if isFirst {
		c.status = status
	}
	if isFirst && failure != "" {
		c.failure = excerptOf(failure)
	}
	r.mu.Unlock()
	if !isFirst {
		return
	}
	r.withTurn(func(ctx context.Context) {
		r.record(ctx, c)
		// A fork or a pause that failed has given it a step while it ran.
		r.mu.Lock()
		hasMore := c.wasRunning && status != api.StepInterrupted
		if hasMore {
			c.kind = api.StepExit
			c.startedIn = c.number
			c.recorded = make(chan struct{})
			r.open = append(r.open, c)
		}
		r.mu.Unlock()
		if hasMore {
			r.record(ctx, c)
		}
	})
}

// interrupt records a call whose answer has not come to its end.
func (c *Call) interrupt() {
	if c.recorder.ctx.Err() != nil {
		c.end(api.StepInterrupted, "the sandbox stopped during the call")
	} else {
		c.end(api.StepInterrupted, "the call was cut off before its end: its client left, or the sandbox did not answer")
	}
}

// isAccepted ends the call unless the guest has answered with success.
func (c *Call) isAccepted(resp *http.Response, err error) bool {
	if err != nil {
		c.interrupt()
		return false
	}
	if resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusNoContent {
		body, _ := readAhead(resp, maxRefusalBytes)
		c.end(api.StepFailed, strings.TrimSpace(refusalIn(body, resp.Status)))
		return false
	}
	return true
}
