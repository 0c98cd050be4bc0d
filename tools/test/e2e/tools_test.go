//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A waitingCall is a cell that has called a tool, which returns only when it is told to.
type waitingCall struct {
	b       box
	runs    atomic.Int32
	release chan struct{}
	ended   chan error
	leave   context.CancelFunc
}

// The cell would call again after an error, so only an interrupt keeps it to one call.
const waitingCell = `step = "waiting"
try:
    step = charge(5)
except Exception:
    step = charge(5)`

func (b box) startWaitingCall() *waitingCall {
	c := &waitingCall{b: b, release: make(chan struct{}), ended: make(chan error, 1)}
	charge := skerry.NewTool("charge", "", func(context.Context, struct{ Amount int }) (string, error) {
		c.runs.Add(1)
		select {
		case <-c.release:
		case <-b.w.Context().Done():
		}
		return "charged", nil
	})
	var ctx context.Context
	ctx, c.leave = context.WithCancel(b.w.Context())
	go func() {
		_, err := b.RunCell(ctx, skerry.Cell{Code: waitingCell, Tools: []skerry.Tool{charge}})
		c.ended <- err
	}()
	b.w.eventually("the tool is called", func() bool { return c.runs.Load() == 1 })
	return c
}

// wantCutOff checks that the client hears of the cell's end, and of the one call that it made.
func (c *waitingCall) wantCutOff() {
	w := c.b.w
	w.Helper()
	err := <-c.ended
	close(c.release)
	cut, ok := errors.AsType[*skerry.InterruptedError](err)
	if !ok {
		w.Fatalf("got %v, want the cell to be interrupted", err)
	}
	w.equal(cut.ToolCalls["charge"], 1)
	w.equal(c.runs.Load(), int32(1))
}

func testWaitingTools(w world) {
	b := w.create(options{Template: api.TemplateInterpreter})

	// A fork and a snapshot leave the source's call alone, and no copy repeats it.
	call := b.startWaitingCall()
	child := b.fork(1)[0]
	snapshot := b.snapshot()
	w.equal(child.python("step"), "waiting")
	close(call.release)
	w.check(<-call.ended)
	w.equal(b.python("step"), "charged")
	w.equal(call.runs.Load(), int32(1))

	call = b.startWaitingCall()
	w.check(b.Rollback(w.Context(), snapshot.SnapshotID))
	call.wantCutOff()
	w.equal(b.python("step"), "waiting")

	call = b.startWaitingCall()
	b.pause()
	call.wantCutOff()
	w.equal(b.resume().python("step"), "waiting")

	call = b.startWaitingCall()
	call.leave()
	call.wantCutOff()
	w.equal(b.python("step"), "waiting")

	call = b.startWaitingCall()
	w.check(b.Kill(w.Context()))
	call.wantCutOff()
}

// A command that ends while a call waits makes a step whose checkpoint has that call.
func testWaitingToolsInATimeline(w world) {
	b := w.create(options{Template: api.TemplateInterpreter, Metadata: map[string]string{api.MetadataTimeline: "on"}})
	path := "/sandboxes/" + b.SandboxID
	call := b.startWaitingCall()
	b.sh("true")
	var steps []api.TimelineStep
	w.check(json.Unmarshal([]byte(w.http("GET", path+"/timeline", "").body), &steps))
	i := slices.IndexFunc(steps, func(step api.TimelineStep) bool { return step.Kind == api.StepCommand })
	w.equal(w.http("POST", path+"/rewind", fmt.Sprintf(`{"step": %d}`, steps[i].Step)).status, http.StatusOK)
	call.wantCutOff()
	w.equal(b.python("step"), "waiting")
	w.contains(w.http("GET", path+"/timeline", "").body, "charge(5)")
}

// wantNoTools checks that a sandbox whose daemon is from before tools runs no cell that has some.
func (b box) wantNoTools() {
	tool := skerry.NewTool("tool", "", func(context.Context, struct{}) (bool, error) { return true, nil })
	_, err := b.RunCell(b.w.Context(), skerry.Cell{Code: "open('ran', 'w')", Tools: []skerry.Tool{tool}})
	b.w.refused(err, http.StatusNotImplemented, "older release")
	b.w.equal(b.sh("test -e ran || echo no"), "no")
}
