package monty

import (
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

// A turn is one call of Run.
type turn struct {
	*slot
	host   engine.Host
	output output
}

func (t *turn) run(events []*isolatepb.Event) (*isolatepb.Waiting, error) {
	isNewCopy := slices.ContainsFunc(events, func(e *isolatepb.Event) bool { return e.GetNewCopy() != nil })
	if isNewCopy {
		t.becomeCopy()
	}
	if !t.isOpen && len(t.dump) > 0 {
		if err := t.restore(); err != nil {
			return nil, err
		}
	}
	for _, event := range events {
		if err := t.handle(event); err != nil {
			return nil, err
		}
	}
	if t.state.Cell != nil {
		if err := t.continueCell(t.waitsAt); err != nil {
			return nil, err
		}
	}
	return t.waiting(), t.output.flush()
}

func (t *turn) handle(event *isolatepb.Event) error {
	switch kind := event.Kind.(type) {
	case *isolatepb.Event_Cell:
		return t.startCell(kind.Cell)
	case *isolatepb.Event_ToolResult:
		t.takeToolResult(kind.ToolResult)
	case *isolatepb.Event_CancelCell:
		if t.state.Cell != nil {
			return t.stopCell()
		}
	}
	return nil // sleeps go by the clock, in any turn
}

// becomeCopy has to come before any code runs.
func (t *turn) becomeCopy() {
	if reseed(t.dump, t.state.Seeding) {
		t.isOpen = false
	}
	if t.state.Cell == nil {
		return
	}
	for _, w := range t.state.Cell.Waits {
		if w.Tool != "" && !w.isOver(0) {
			w.Error = &toolError{cellEnded, "the sandbox was copied or restored during the call, which may have run"}
		}
	}
}

// restore opens the session from the context's dump.
func (t *turn) restore() error {
	if err := t.process.open(nil, &montypb.Dump{State: t.dump}); err != nil {
		return err
	}
	event, err := t.process.receive()
	if err != nil {
		return err
	}
	if event.GetFailure() != nil || (event.GetOk() == nil) != (t.state.Cell != nil) {
		return unexpected(event)
	}
	t.isOpen, t.waitsAt = true, event
	return nil
}

// feed gives Monty some code, and returns the first event that is not a print.
func (t *turn) feed(feed *montypb.Feed) (event *montypb.Event, err error) {
	if t.isOpen {
		err = t.process.send(&montypb.Request{Kind: &montypb.Request_Feed{Feed: feed}})
	} else {
		t.isOpen = true
		err = t.process.open(feed, nil)
	}
	if err != nil {
		return nil, err
	}
	event, err = t.receive()
	// Code that nests too deeply is refused before it gets a number, and so a file.
	frames := event.GetFailure().GetException().GetFrames()
	if len(frames) != 1 || frames[0].File != "" {
		t.state.Feeds++
	}
	return event, err
}

// ask returns the first event after a request that is not a print.
func (t *turn) ask(request *montypb.Request) (*montypb.Event, error) {
	if err := t.process.send(request); err != nil {
		return nil, err
	}
	return t.receive()
}

func (t *turn) receive() (*montypb.Event, error) {
	for {
		event, err := t.process.receive()
		if err != nil {
			_ = t.output.flush() // the crash matters more
			return nil, err
		}
		// What the code has allocated is still there, and would make every later cell fail too.
		if e := event.GetFailure().GetException(); e.GetClass() == memoryError && strings.HasPrefix(e.Message, overLimit) {
			_ = t.output.flush()
			return nil, outOfMemory(t.process.memoryBytes)
		}
		if event.GetPrint() == nil {
			return event, nil
		}
		if err := t.output.print(event.GetPrint()); err != nil {
			return nil, err
		}
	}
}

// serve answers the code's calls, from event on. It returns the event at which the feed has ended or has to wait.
func (t *turn) serve(event *montypb.Event) (*montypb.Event, error) {
	for !hasEnded(event) {
		if t.host.Check() != isolatepb.Stop_STOP_NONE {
			return t.abort()
		}
		request, mustWait, err := t.answer(event)
		if mustWait || err != nil {
			return event, err
		}
		if event, err = t.ask(request); err != nil {
			return nil, err
		}
	}
	return event, nil
}

func hasEnded(event *montypb.Event) bool { return event.GetDone() != nil || event.GetFailure() != nil }

// abort ends the feed that waits.
func (t *turn) abort() (*montypb.Event, error) {
	interrupt := &montypb.Failure{Exception: &montypb.Exception{Class: "KeyboardInterrupt"}}
	return t.ask(&montypb.Request{Kind: &montypb.Request_Abort{Abort: interrupt}})
}

func (t *turn) answer(event *montypb.Event) (_ *montypb.Request, mustWait bool, _ error) {
	var r reply
	switch kind := event.Kind.(type) {
	case *montypb.Event_Name:
		undefined := &montypb.NameAnswer{Undefined: &montypb.Empty{}}
		return &montypb.Request{Kind: &montypb.Request_NameAnswer{NameAnswer: undefined}}, false, nil
	case *montypb.Event_Awaiting:
		answers := t.settle(kind.Awaiting.Ids)
		return &montypb.Request{Kind: &montypb.Request_FutureAnswers{FutureAnswers: answers}}, len(answers.Answers) == 0, nil
	case *montypb.Event_SystemCall:
		outcome := t.systemCall(kind.SystemCall, &r)
		return r.toCall(kind.SystemCall.Id, outcome), outcome == later, nil
	case *montypb.Event_Call:
		outcome, err := t.call(kind.Call, &r)
		return r.toCall(kind.Call.Id, outcome), outcome == later, err
	}
	return nil, false, unexpected(event)
}

// later is the outcome of a call that has none yet, and holds up all the code.
var later = &montypb.Outcome{}

// outcomeOf ends a wait if it is over.
func (t *turn) outcomeOf(id uint32, r *reply) *montypb.Outcome {
	w := t.state.Cell.Waits[id]
	if w == nil || !w.isOver(time.Now().UnixNano()) {
		return later
	}
	delete(t.state.Cell.Waits, id)
	switch {
	case w.Error != nil:
		return t.toolFailure(w.Tool, w.Error)
	case w.Result != nil:
		result, err := r.json(w.Result)
		if err != nil {
			return t.toolFailure(w.Tool, &toolError{typeError, "it has run, but its result is not JSON: " + err.Error()})
		}
		return returns(result)
	}
	return returns(r.none())
}

// settle answers those futures whose waits are over.
func (t *turn) settle(ids []uint32) *montypb.FutureAnswers {
	// After a late turn, the tasks still have to wake in the order of their sleeps' ends.
	waits := t.state.Cell.Waits
	ids = slices.DeleteFunc(slices.Clone(ids), func(id uint32) bool { return waits[id] == nil })
	slices.SortStableFunc(ids, func(a, b uint32) int { return int(waits[a].WakeAt - waits[b].WakeAt) })
	var r reply
	answers := &montypb.FutureAnswers{Values: &r.values}
	for _, id := range ids {
		if outcome := t.outcomeOf(id, &r); outcome != later {
			answers.Answers = append(answers.Answers, &montypb.FutureAnswers_Answer{Id: id, Outcome: outcome})
		}
	}
	return answers
}

// waiting asks for a timer at the end of the first sleep that the code can wake from.
func (t *turn) waiting() *isolatepb.Waiting {
	waiting := &isolatepb.Waiting{}
	if t.state.Cell == nil {
		return waiting
	}
	ids := t.waitsAt.GetAwaiting().GetIds()
	if call := t.waitsAt.GetSystemCall(); call != nil {
		ids = []uint32{call.Id}
	}
	for _, id := range ids {
		w := t.state.Cell.Waits[id]
		if w == nil || w.Tool != "" {
			continue
		}
		if left := max(0, w.WakeAt-time.Now().UnixNano()); waiting.TimerNanos == nil || left < *waiting.TimerNanos {
			waiting.TimerNanos = &left
		}
	}
	return waiting
}
