package cells

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/cellapi/tools"
	"skerry.dev/skerry/node/isolate/booking"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/isolatepb"
)

// maxBatchBytes bounds the outcomes of one turn, unless the first alone is larger.
const maxBatchBytes = 8 << 20

// calls has a context's tool calls and fetches, from when they are made until a turn that got
// their outcome is saved. It is safe for concurrent use.
type calls struct {
	service *Service
	wake    func()
	ctx     context.Context
	cancel  context.CancelFunc

	mu       sync.Mutex
	waiting  int // with those whose outcome is here
	outcomes []outcome
	fetches  map[uint64]context.CancelFunc // those under way, by ID
}

type outcome struct {
	event   *isolatepb.Event
	release func() // gives back the memory that it has booked
}

func newCalls(k *kernel) *calls {
	c := &calls{service: k.service, wake: k.wake, fetches: map[uint64]context.CancelFunc{}}
	c.ctx, c.cancel = context.WithCancel(k.ctx)
	return c
}

func (c *calls) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiting
}

// close drops every call, and its outcome.
func (c *calls) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel()
	c.dropLocked(len(c.outcomes))
}

// ready returns the oldest outcomes, as many as one turn takes. They stay until drop.
func (c *calls) ready() (events []*isolatepb.Event) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := 0
	for _, o := range c.outcomes {
		if size += proto.Size(o.event); size > maxBatchBytes && len(events) > 0 {
			break
		}
		events = append(events, o.event)
	}
	return events
}

func (c *calls) drop(count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropLocked(count)
}

func (c *calls) dropLocked(count int) {
	for _, o := range c.outcomes[:count] {
		o.release()
	}
	c.outcomes = slices.Delete(c.outcomes, 0, count)
	c.waiting -= count
}

func (c *calls) finish(event *isolatepb.Event, release func()) {
	c.mu.Lock()
	if c.ctx.Err() == nil {
		c.outcomes = append(c.outcomes, outcome{event, release})
	} else {
		release()
	}
	c.mu.Unlock()
	c.wake()
}

// start makes the calls of a turn that has been saved. queue is nil if no cell has tools to call.
func (c *calls) start(effects []*isolatepb.Effect, queue *toolQueue) {
	c.mu.Lock()
	c.waiting += len(effects)
	c.mu.Unlock()
	for _, effect := range effects {
		switch call := effect.GetToolCall(); {
		case call == nil:
			c.startFetch(effect.GetFetch())
		case queue == nil:
			c.finishTool(call.Id, api.ToolResult{Error: tools.ErrNotSent})
		default:
			queue.add(c, call)
		}
	}
}

func (c *calls) startFetch(f *isolatepb.Fetch) {
	ctx, cancel := context.WithCancel(c.ctx)
	c.mu.Lock()
	c.fetches[f.Id] = cancel
	c.mu.Unlock()
	go func() {
		_ = c.service.gate.awaitOpen(ctx) // if ctx has ended, the fetch fails before it is sent
		result, release := c.service.cfg.Fetch(ctx, f)
		cancel()
		c.mu.Lock()
		delete(c.fetches, f.Id)
		c.mu.Unlock()
		c.finish(&isolatepb.Event{Kind: &isolatepb.Event_FetchResult{FetchResult: result}}, release)
	}()
}

func (c *calls) abortFetch(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.fetches[id]; cancel != nil {
		cancel()
	}
}

func (c *calls) finishTool(id uint64, answer api.ToolResult) {
	size := len(answer.Result)
	if answer.Error != nil {
		size += len(answer.Error.Name) + len(answer.Error.Message)
	}
	memory := toolsBudget.Book(&c.service.toolBytes)
	if err := memory.Add(size); err != nil && size > smallToolBytes {
		answer = api.ToolResult{Error: tooMuchHeld(err, "The tool has run")}
		memory.Release()
	}
	result := &isolatepb.ToolResult{Id: id, Result: answer.Result}
	if answer.Error != nil {
		result.Error = &isolatepb.Exception{Name: answer.Error.Name, Message: answer.Error.Message}
		result.Result = nil
	} else if len(result.Result) == 0 {
		result.Result = []byte("null")
	}
	c.finish(&isolatepb.Event{Kind: &isolatepb.Event_ToolResult{ToolResult: result}}, memory.Release)
}

// smallToolBytes is the size up to which an answer is not refused, so that an error always gets through.
const smallToolBytes = 1 << 10

// What a call, and each argument once it is decoded, take beside their own bytes.
const (
	callOverhead     = 256
	argumentOverhead = 128
)

// toolsBudget is for the arguments and results that are held.
var toolsBudget = booking.Budget{
	MaxIsolateBytes: maxCallBytes,
	ErrIsolateFull: fmt.Errorf("the arguments and results of this sandbox's waiting calls are over %d MiB",
		maxCallBytes>>20),
	ErrAgentFull: errors.New("the sandbox's node is short of memory for tools' arguments and results"),
}

func tooMuchHeld(why error, hasItRun string) *api.ToolError {
	return &api.ToolError{Name: "TooLarge", Message: fmt.Sprintf("%v. %s", why, hasItRun)}
}

// A toolQueue sends a cell's calls to its client in the order in which they were made. Those that wait
// for their place have no goroutine.
type toolQueue struct {
	service *Service
	caller  *tools.Caller

	mu    sync.Mutex
	queue []queuedCall // the first is being sent
}

type queuedCall struct {
	*isolatepb.ToolCall
	owner  *calls
	memory *booking.Booking
}

func newToolQueue(c *cell, s *Service) *toolQueue {
	send := func(line []byte) {
		_ = s.gate.awaitOpen(c.ctx) // if ctx has ended, nothing is sent
		c.send(c.ctx, len(line), func(out *cellapi.Stream) {
			out.Line(line)
			out.Flush()
		})
	}
	return &toolQueue{service: s, caller: tools.NewCaller(c.ctx, c.toolSet, &s.toolCalls, send)}
}

func (q *toolQueue) add(owner *calls, call *isolatepb.ToolCall) {
	memory := toolsBudget.Book(&q.service.toolBytes)
	if err := memory.Add(callOverhead + proto.Size(call)); err != nil {
		memory.Release()
		owner.finishTool(call.Id, api.ToolResult{Error: tooMuchHeld(err, "The tool has not run")})
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, queuedCall{call, owner, memory})
	if len(q.queue) == 1 {
		go q.call(q.queue[0])
	}
}

func (q *toolQueue) startNext() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue[0] = queuedCall{}
	q.queue = q.queue[1:]
	if len(q.queue) > 0 {
		go q.call(q.queue[0])
	}
}

func (q *toolQueue) call(queued queuedCall) {
	sent := sync.OnceFunc(q.startNext)
	defer sent()
	call, refusal := decodeCall(queued.ToolCall, queued.memory)
	answer := api.ToolResult{Error: refusal}
	if refusal == nil {
		answer = q.caller.Call(call, sent)
	}
	queued.memory.Release()
	queued.owner.finishTool(queued.Id, answer)
}

// maxPositional bounds a call's arguments by position, since two bytes of JSON decode to dozens.
const maxPositional = 1 << 16

// A skipped value takes no memory.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

func decodeCall(given *isolatepb.ToolCall, memory *booking.Booking) (tools.Call, *api.ToolError) {
	call := tools.Call{Name: given.Name}
	var counted []skipped
	if len(given.Positional) > maxPositional && decodeIfAny(given.Positional, &counted) && len(counted) > maxPositional {
		return call, &api.ToolError{Name: "TypeError", Message: fmt.Sprintf("it was given %d arguments", len(counted))}
	}
	if !decodeIfAny(given.Positional, &call.Positional) {
		return call, errNotJSON
	}
	count := len(call.Positional) + countMembers(given.Named)
	if last := len(call.Positional) - 1; last >= 0 { // which may be taken for the named ones
		count += countMembers(call.Positional[last])
	}
	if err := memory.Add(count * argumentOverhead); err != nil {
		return call, tooMuchHeld(err, "The tool has not run")
	}
	if !decodeIfAny(given.Named, &call.Named) {
		return call, errNotJSON
	}
	return call, nil
}

var errNotJSON = &api.ToolError{Name: "TypeError", Message: "its arguments are not JSON"}

// countMembers returns how many a JSON object has, without keeping them. Any other text has none.
func countMembers(text []byte) (count int) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return 0
	}
	for ; decoder.More() && count <= maxCallBytes/argumentOverhead; count++ {
		if _, err := decoder.Token(); err != nil || decoder.Decode(&skipped{}) != nil {
			break
		}
	}
	return count
}

// decodeIfAny reports false for a text that is neither empty nor the right JSON.
func decodeIfAny(text []byte, into any) bool {
	return len(text) == 0 || json.Unmarshal(text, into) == nil
}
