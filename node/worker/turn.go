package worker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/slots"
	"skerry.dev/skerry/proto/isolatepb"
)

var newCopy = &isolatepb.Event{Kind: &isolatepb.Event_NewCopy{NewCopy: &isolatepb.NewCopy{}}}

// A turn is the engine's host, from a Start until the message that ends it.
type turn struct {
	*clock
	conn  *isolatepb.Conn
	start *isolatepb.Start
	files *files

	pagesDue bool               // the node is sending pages, which have to be read before anything else
	outcome  *isolatepb.TurnEnd // has the time and the stop, once the engine has returned
}

func newTurn(conn *isolatepb.Conn, start *isolatepb.Start) *turn {
	clock := newClock(time.Duration(start.GetTurn().GetLimits().GetRunNanos()))
	return &turn{
		clock:    clock,
		files:    newFiles(conn, clock),
		conn:     conn,
		start:    start,
		pagesDue: start.HasPages,
		outcome:  &isolatepb.TurnEnd{},
	}
}

// run does all of a turn but send its last message.
func (t *turn) run(cache *slots.Cache) (_ *isolatepb.TurnEnd, err error) {
	slot := cache.Find(t.start.FromState)
	isLoaded := slot != nil && !t.start.HasPages
	if slot == nil {
		if slot, err = cache.Spare(); err != nil {
			return nil, err
		}
	}
	defer func() {
		if cause := recover(); cause != nil { // a hostile state must not end the other contexts' turns
			err = fmt.Errorf("%v", cause)
		}
		if err != nil {
			slot.Close()
		}
	}()
	if !isLoaded {
		t.pause(func() { err = slot.Load(int(t.start.StateBytes), t.readPages) })
	}
	if err == nil {
		err = t.runEngine(slot)
	}
	if err != nil {
		return nil, err
	}
	size, err := slot.Save(t.start.Turn.GetLimits(), t.start.Turn.GetAllPages(), t.queuePages)
	if err != nil {
		return nil, err
	}
	cache.Keep(t.start.ToState, slot) // before the node can start another turn from it
	t.outcome.StateBytes = int64(size)
	t.outcome.EngineVersion = cache.Version()
	return t.outcome, nil
}

func (t *turn) runEngine(slot *slots.Slot) (err error) {
	work := t.start.Turn
	if t.start.StateBytes == 0 { // every context starts from the same bytes, and so with the same seed
		work.Events = slices.Insert(work.Events, 0, newCopy)
	}
	t.outcome.Waiting, err = slot.Run(work, t)
	err = cmp.Or(t.files.settle(), err)
	t.outcome.RanNanos = int64(t.ran())
	t.outcome.Stop = t.Check()
	return err
}

// readPages gives put the saved pages, and asks for them first if it has to.
func (t *turn) readPages(put func(*isolatepb.Pages) error) error {
	if t.start.StateBytes > 0 && !t.pagesDue {
		need := &isolatepb.WorkerMessage_NeedPages{NeedPages: &isolatepb.NeedPages{}}
		if err := t.conn.Send(&isolatepb.WorkerMessage{Kind: need}); err != nil {
			return err
		}
		t.pagesDue = true
	}
	return t.receivePages(put)
}

func (t *turn) receivePages(put func(*isolatepb.Pages) error) error {
	for t.pagesDue {
		message := &isolatepb.NodeMessage{}
		if err := t.conn.Receive(message); err != nil {
			return err
		}
		if message.GetPages() != nil {
			if err := put(message.GetPages()); err != nil {
				return err
			}
			continue
		}
		t.pagesDue = false
		if end := message.GetEndOfPages(); end == nil || end.Incomplete {
			return errors.New("the node could not send the saved state")
		}
	}
	return nil
}

func (t *turn) queuePages(pages *isolatepb.Pages) error {
	return t.conn.Queue(&isolatepb.WorkerMessage{Kind: &isolatepb.WorkerMessage_Pages{Pages: pages}})
}

// Emit implements engine.Host.
func (t *turn) Emit(effect *isolatepb.Effect) (err error) {
	message := &isolatepb.WorkerMessage{Kind: &isolatepb.WorkerMessage_Effect{Effect: effect}}
	t.pause(func() { err = t.conn.Queue(message) })
	t.conn.FlushSoon() // a turn that ends sooner is answered in a single write
	return err
}

// File implements engine.Host.
func (t *turn) File(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	return t.files.do(request)
}

// fail ends a turn that leaves no state.
func (t *turn) fail(cause error) error {
	crash := &engine.Crash{Name: "EngineError", Message: cause.Error()}
	errors.As(cause, &crash)
	failure := &isolatepb.Failure{
		Error:    &isolatepb.CellError{Name: crash.Name, Value: strings.ToValidUTF8(crash.Message, "\uFFFD")},
		RanNanos: t.outcome.RanNanos,
		Stop:     t.outcome.Stop,
	}
	_ = t.files.settle() // after a panic, answers may still be due
	// If this fails, either the pages have ended or so has the connection.
	_ = t.receivePages(func(*isolatepb.Pages) error { return nil })
	return t.conn.Send(&isolatepb.WorkerMessage{Kind: &isolatepb.WorkerMessage_Failure{Failure: failure}})
}
