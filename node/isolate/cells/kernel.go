package cells

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/isolatestatepb"
)

var (
	newCopyEvent    = &isolatepb.Event{Kind: &isolatepb.Event_NewCopy{NewCopy: &isolatepb.NewCopy{}}}
	cancelCellEvent = &isolatepb.Event{Kind: &isolatepb.Event_CancelCell{CancelCell: &isolatepb.CancelCell{}}}
	timerDueEvent   = &isolatepb.Event{Kind: &isolatepb.Event_TimerDue{TimerDue: &isolatepb.TimerDue{}}}
)

// A kernel is a context's state from its start until it is restarted or deleted. It decides which
// turn comes next.
type kernel struct {
	service *Service
	keys    keys
	runner  Runner
	ctx     context.Context
	end     context.CancelCauseFunc

	// saving is held while the state is used under keys, which the next kernel will also have.
	saving sync.Mutex

	mu      sync.Mutex
	looping bool
	woken   bool  // since the loop last looked for work
	offered *cell // waits for its first turn

	// Only the loop uses these.
	record *isolatestatepb.Context // replaced, never changed
	cell   *cell                   // has begun, and has not ended
	calls  *calls
	timer  *time.Timer
	// isNewCopy is set until the engine has been told that no call is on its way.
	isNewCopy bool
	// restUntil is when a turn may run without a cell again, after one has failed.
	restUntil time.Time
}

func newKernel(s *session, record *isolatestatepb.Context) *kernel {
	k := &kernel{service: s.service, keys: s.keys(), runner: s.service.cfg.NewRunner(s.language.engine), record: record}
	k.ctx, k.end = context.WithCancelCause(s.service.ctx)
	k.calls = newCalls(k)
	context.AfterFunc(k.ctx, k.wake)
	return k
}

// recover is for a kernel whose state another has saved. It comes before the first wake.
// It does not fail, since an agent that restarts on a full disk has to keep the isolate.
func (k *kernel) recover() {
	k.isNewCopy = true
	if _, hasStaged := k.service.cfg.State.Size(k.keys.staged); hasStaged {
		_ = k.commit(state.Delete(k.keys.staged)) // or the next turn that stages pages does
	}
}

// noteFilesAhead adds to output that an earlier agent has ended during a turn which had changed files, if
// that is so. Whoever replaces the record has to pass that on.
func (k *kernel) noteFilesAhead(output *backlog) {
	if k.record.FilesAhead {
		output.notice("The sandbox's node was restarted while code ran. The context's variables are as they were " +
			"before that code, which has already changed files")
	}
}

// nextRecord returns a copy of the record, for a turn's end to change.
func (k *kernel) nextRecord() *isolatestatepb.Context {
	record := proto.CloneOf(k.record)
	record.FilesAhead = false
	return record
}

// save commits a new record, more output for the next cell, and changes.
func (k *kernel) save(record *isolatestatepb.Context, output *backlog, changes ...state.Change) error {
	k.noteFilesAhead(output)
	appended, err := output.appendTo(k.service.cfg.State, k.keys.backlog, record)
	if err != nil {
		return err
	}
	changes = append(changes, appended...)
	if err := k.commit(append(changes, k.keys.putRecord(record))...); err != nil {
		return err
	}
	k.record = record
	k.service.measure()
	return nil
}

// commit fails once the kernel has ended.
func (k *kernel) commit(changes ...state.Change) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	if k.ctx.Err() != nil {
		return context.Cause(k.ctx)
	}
	if err := k.service.cfg.State.Commit(changes...); err != nil {
		return failuref(notSaved, "%v", err)
	}
	return nil
}

func (k *kernel) openPages() (*state.Reader, error) {
	k.saving.Lock()
	defer k.saving.Unlock()
	if k.ctx.Err() != nil {
		return nil, context.Cause(k.ctx)
	}
	return k.service.cfg.State.Reader(k.keys.pages)
}

// endWith makes a last commit, and ends the kernel unless that fails.
func (k *kernel) endWith(cause *failure, changes []state.Change) error {
	k.saving.Lock()
	defer k.saving.Unlock()
	if err := k.service.cfg.State.Commit(changes...); err != nil {
		return err
	}
	k.end(cause)
	return nil
}

// offer gives the kernel its next cell. The last one has ended, or has lost its client.
func (k *kernel) offer(c *cell) {
	k.mu.Lock()
	k.offered = c
	k.mu.Unlock()
	k.wake()
}

// takeOffered returns nil unless a cell waits for its first turn.
func (k *kernel) takeOffered() *cell {
	k.mu.Lock()
	defer k.mu.Unlock()
	c := k.offered
	k.offered = nil
	if !c.hasClient() {
		return nil
	}
	return c
}

func (k *kernel) hasOffer() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.offered.hasClient()
}

// wake has the loop look for work. It does not wait.
func (k *kernel) wake() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.woken = true
	if !k.looping {
		k.looping = true
		go k.loop()
	}
}

// mayStop reports whether the loop has seen all that it was woken for, and then lets wake start another.
func (k *kernel) mayStop() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.looping = k.woken
	k.woken = false
	return !k.looping
}

func (k *kernel) loop() {
	for k.service.gate.awaitOpen(k.ctx) == nil {
		if t := k.nextTurn(); t != nil {
			t.take()
		} else if k.mayStop() {
			return
		}
	}
	// The kernel has ended. looping stays set, so this happens once.
	k.wakeAt(time.Time{})
	k.calls.close()
	k.runner.Forget()
}

// nextTurn returns nil if there is nothing to do until the next wake.
func (k *kernel) nextTurn() *turn {
	if !k.cell.hasClient() {
		k.cell = nil
	}
	if k.cell != nil {
		return k.turnToContinue()
	}
	if k.record.CellWaiting {
		return k.turnToCancel()
	}
	if c := k.takeOffered(); c != nil {
		return k.turnToBegin(c)
	}
	return k.turnToContinue()
}

func (k *kernel) withNewCopy(events ...*isolatepb.Event) []*isolatepb.Event {
	if k.isNewCopy {
		return append([]*isolatepb.Event{newCopyEvent}, events...)
	}
	return events
}

// turnToCancel ends a cell that has no client. It has a turn of its own, so that its end is not taken for
// the next cell's. And it is cancelled before its calls fail, or it could catch the error and go on.
func (k *kernel) turnToCancel() *turn {
	if time.Now().Before(k.restUntil) && !k.hasOffer() {
		k.wakeAt(k.restUntil)
		return nil
	}
	t := newTurn(k, nil, append([]*isolatepb.Event{cancelCellEvent}, k.withNewCopy()...))
	t.cancelsCell = true
	return t
}

func (k *kernel) turnToBegin(c *cell) *turn {
	k.cell = c
	k.restUntil = time.Time{}
	t := newTurn(k, c, k.withNewCopy(&isolatepb.Event{Kind: &isolatepb.Event_Cell{Cell: c.event}}))
	t.beginsCell = true
	return t
}

// turnToContinue gives the engine what it waits for: the outcomes of calls, and its timer.
func (k *kernel) turnToContinue() *turn {
	now := time.Now()
	var timerAt time.Time
	if k.record.TimerUnixNanos != 0 {
		timerAt = time.Unix(0, k.record.TimerUnixNanos)
	}
	events := k.calls.ready()
	outcomes := len(events)
	if !timerAt.IsZero() && !now.Before(timerAt) {
		events = append(events, timerDueEvent)
	}
	hasLostCalls := k.isNewCopy && k.record.CallsWaiting
	if len(events) == 0 && !hasLostCalls {
		k.wakeAt(timerAt)
		return nil
	}
	if k.cell == nil {
		for _, notBefore := range []time.Time{k.restUntil, k.service.background.readyAt()} {
			if now.Before(notBefore) {
				k.wakeAt(notBefore)
				return nil
			}
		}
	}
	t := newTurn(k, k.cell, k.withNewCopy(events...))
	t.outcomes = outcomes
	return t
}

// wakeAt replaces the last such request. The zero time is never.
func (k *kernel) wakeAt(at time.Time) {
	if k.timer != nil {
		k.timer.Stop()
		k.timer = nil
	}
	if !at.IsZero() {
		k.timer = time.AfterFunc(time.Until(at), k.wake)
	}
}

// dropCalls is for when the saved state waits for outcomes that it will not get.
func (k *kernel) dropCalls() {
	k.calls.close()
	k.calls = newCalls(k)
	k.isNewCopy = true
}
