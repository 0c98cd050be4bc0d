package cells

import (
	"cmp"
	"context"
	"errors"
	"time"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/isolate/workers"
	"skerry.dev/skerry/proto/isolatepb"
)

// retryDelay is how long background work waits after a fault of the node's.
const retryDelay = 5 * time.Second

// A turn is one run of a context, from its events to its commit. It is the workers.Host of that run.
type turn struct {
	pages
	events []*isolatepb.Event
	// cell is nil for a turn between cells.
	cell                    *cell
	beginsCell, cancelsCell bool
	outcomes                int // how many of the events are the oldest of kernel.calls

	ctx       context.Context
	interrupt context.CancelCauseFunc

	// What it has done so far.
	cellEnded   bool
	calls       []*isolatepb.Effect
	callBytes   int
	output      backlog
	changedFile bool // it has a unit of gate.writers; set with gate.mu held
}

func newTurn(k *kernel, c *cell, events []*isolatepb.Event) *turn {
	t := &turn{pages: pages{kernel: k}, cell: c, events: events}
	t.ctx, t.interrupt = context.WithCancelCause(k.ctx)
	return t
}

// take runs the turn and saves it. Only then does it make the turn's calls, and end its cell.
func (t *turn) take() {
	k, gate := t.kernel, t.kernel.service.gate
	defer t.interrupt(nil)
	if t.cell != nil {
		defer context.AfterFunc(t.cell.ctx, func() { t.interrupt(errClientLeft) })()
	}
	if gate.enter(k.ctx, t) != nil {
		return
	}
	var ended *cell
	if err := t.runAndSave(); err != nil {
		ended = t.goBack(err)
	} else if t.cellEnded {
		ended = t.cell
	}
	if t.changedFile {
		gate.writers.Release(1)
	}
	gate.leave(t)
	if ended == nil {
		return
	}
	k.cell = nil
	// The client of a cell that a pause has interrupted is cut off, as it would be from any sandbox.
	// It hears of the interrupt only if the pause fails.
	awaitGate := gate.awaitThawed
	if t.wasPaused() {
		awaitGate = gate.awaitOpen
	}
	if awaitGate(k.ctx) == nil {
		ended.ended <- ended.failure
	}
}

func (t *turn) wasPaused() bool { return errors.Is(context.Cause(t.ctx), errPaused) }

func (t *turn) runLimit() time.Duration {
	if t.cell == nil {
		return backgroundTurn
	}
	return t.cell.cpuLimit - t.cell.ran
}

func (t *turn) runAndSave() error {
	k := t.kernel
	if t.beginsCell {
		if err := t.beginCell(); err != nil {
			return err
		}
	}
	end, err := k.runner.Run(t.ctx, &isolatepb.Turn{Events: t.events, Limits: k.service.limits(t.runLimit())}, t)
	if err != nil {
		t.charge(t.ranBefore(err))
		return err
	}
	t.charge(time.Duration(end.RanNanos))
	if err = k.service.gate.awaitThawed(k.ctx); err == nil {
		err = t.save(end)
	}
	if err != nil {
		k.runner.Forget()
	}
	return err
}

// beginCell gives the cell's client the output from between cells, and its count.
func (t *turn) beginCell() error {
	k := t.kernel
	earlier, err := readBacklog(k.service.cfg.State, k.keys.backlog, k.record)
	if err != nil {
		return err
	}
	k.noteFilesAhead(earlier)
	k.record = k.nextRecord()
	k.record.Count++
	k.record.DroppedMessages = 0
	count := k.record.Count
	t.cell.event.Count = count
	hasEarlier := len(earlier.lines) > 0
	if hasEarlier && t.cell.isNodeShortOf(len(earlier.lines)) { // this turn would wait outside any worker
		earlier.leaveOut()
	}
	t.cell.send(t.ctx, len(earlier.lines), func(out *cellapi.Stream) {
		earlier.writeTo(out)
		out.Line(cellapi.CountLine(int(count)))
	})
	if !hasEarlier {
		return nil
	}
	return k.commit(state.Delete(k.keys.backlog), k.keys.putRecord(k.record))
}

// ranBefore returns what a turn that has failed is to be charged.
func (t *turn) ranBefore(err error) time.Duration {
	if failed, ok := errors.AsType[workers.Failure](err); ok {
		return time.Duration(failed.GetRanNanos())
	}
	if errors.Is(err, workers.ErrStuck) && t.ctx.Err() == nil {
		return t.runLimit()
	}
	return 0
}

func (t *turn) charge(ran time.Duration) {
	ran = min(max(ran, time.Microsecond), 2*t.runLimit()+time.Second) // a worker may say anything
	s := t.kernel.service
	s.ranNanos.Add(int64(ran))
	if t.cell != nil {
		t.cell.ran += ran
	} else {
		s.background.charge(ran+savingCost(t.StateBytes(), t.total), time.Now())
	}
}

// save commits a turn that has run to its end, and acts on it.
func (t *turn) save(end *isolatepb.TurnEnd) error {
	k := t.kernel
	if err := t.checkRoom(end.StateBytes); err != nil {
		return err
	}
	record := k.nextRecord()
	record.CellWaiting = t.cell != nil && !t.cellEnded
	record.CallsWaiting = k.calls.count()-t.outcomes+len(t.calls) > 0
	record.TimerUnixNanos = 0
	if waiting := end.GetWaiting(); waiting != nil && waiting.TimerNanos != nil {
		delay := min(max(time.Duration(*waiting.TimerNanos), minTimerDelay), maxTimerDelay)
		record.TimerUnixNanos = time.Now().Add(delay).UnixNano()
	}
	if err := k.save(record, &t.output, t.changes(end.StateBytes)...); err != nil {
		return err
	}
	k.isNewCopy = false
	k.calls.drop(t.outcomes)
	var queue *toolQueue
	if t.cell != nil {
		t.applyStop(end.Stop)
		if !t.cellEnded {
			queue = t.cell.tools
		}
	}
	k.calls.start(t.calls, queue)
	return nil
}

// applyStop ends a cell that has reached a limit or was interrupted, and says why in the node's own words.
// If its engine has not ended it, the next turn cancels it.
func (t *turn) applyStop(stop isolatepb.Stop) {
	c := t.cell
	if !t.cellEnded && c.ran >= c.cpuLimit {
		stop = isolatepb.Stop_STOP_TIME_LIMIT
	}
	why := t.whyStopped(stop)
	hasLostOutput := errors.Is(why, errOutputLimit) || errors.Is(why, errResultLimit)
	finishedAnyway := t.cellEnded && (c.failure == nil || stop == isolatepb.Stop_STOP_NONE)
	if why == nil || finishedAnyway && !hasLostOutput {
		return
	}
	c.failure = why.after(c.failure)
	t.cellEnded = true
}

// whyStopped returns nil if the turn was not told to stop.
func (t *turn) whyStopped(stop isolatepb.Stop) *failure {
	if why, ok := errors.AsType[*failure](context.Cause(t.ctx)); ok {
		return why
	}
	switch {
	case stop != isolatepb.Stop_STOP_TIME_LIMIT:
		return nil
	case t.cell == nil:
		return errBackgroundLimit
	}
	return overCPULimit(t.cell.cpuLimit)
}

// goBack deals with a turn that has left no new state. It returns the cell that this ends, if any.
func (t *turn) goBack(err error) *cell {
	k := t.kernel
	why, isNodesFault := t.explain(err)
	hasRun := !errors.Is(err, workers.ErrNoWorker) && !errors.Is(err, context.Canceled)
	if hasRun {
		why = &failure{why.name, why.value + ". " + t.describeState(), why.traceback}
	}
	record := k.nextRecord()
	if hasRun && t.outcomes > 0 { // they may be what it failed on
		k.dropCalls()
	}
	switch {
	case isNodesFault:
		k.restUntil = time.Now().Add(retryDelay)
	case t.cell == nil && hasRun && !t.wasPaused():
		// It would fail again, and each time might cost the tenant's other isolates their worker.
		k.restUntil = time.Now().Add(maxTimerDelay)
		k.dropCalls()
		record.TimerUnixNanos = 0
		why.value += ". Its timers wait for the next cell; if this happens again, restart the context"
	}

	ended := t.cell
	if t.cancelsCell && (hasRun || isNodesFault) {
		ended = k.takeOffered() // which would otherwise wait for ever
	}
	if hasRun && (!ended.hasClient() || t.wasPaused()) {
		t.output.notice("Earlier code was stopped. %v", why)
	}
	// If the disk has no room even for this, the cell's error says so, and the next turn saves the record.
	_ = k.save(record, &t.output, state.Delete(k.keys.staged))
	k.record = record
	if ended != nil {
		ended.failure = why
	}
	return ended
}

// explain words the error of a turn that has failed, and reports whether the code was not to blame.
func (t *turn) explain(err error) (_ *failure, isNodesFault bool) {
	if why, ok := errors.AsType[*failure](err); ok {
		return why, why.name == notSaved
	}
	if failed, ok := errors.AsType[workers.Failure](err); ok {
		crash := failed.GetError()
		own := &failure{cmp.Or(crash.GetName(), "EngineError"), crash.GetValue(), crash.GetTraceback()}
		if why := t.whyStopped(failed.GetStop()); why != nil {
			return why.after(own), false
		}
		return own, false
	}
	switch {
	case errors.Is(err, workers.ErrStuck), errors.Is(err, context.Canceled):
		return t.whyStopped(isolatepb.Stop_STOP_TIME_LIMIT), false
	case errors.Is(err, workers.ErrLost):
		return failuref("WorkerLost", "the code did not finish, since %v", err), true
	}
	return failuref("InterpreterUnavailable", "the code could not run, since %v; try again", err), true
}

// describeState says how far back a context has gone, after a turn that has failed.
func (t *turn) describeState() string {
	text := "The context's variables are as they were before that code"
	if t.beginsCell {
		text = "The context's variables are as they were before this cell"
	} else if t.cell != nil {
		text = "The context's variables are as they were when the cell last waited"
	}
	if t.changedFile {
		text += ", but its changes to files stay"
	}
	return text
}
