package monty

import (
	_ "embed"
	"errors"
	"fmt"

	"skerry.dev/skerry/node/worker/monty/source"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

//go:embed helpers.py
var helpers string

// importHelpers leaves alone the names that cells have defined.
const importHelpers = `import _skerry
_skerry.host.update(_skerry_value)
if "ToolError" not in _skerry.variables(): ToolError = _skerry.ToolError
if "display" not in _skerry.variables(): display = _skerry.display`

// A raised is an exception that code of ours, run for a cell, has ended with. It ends the cell.
type raised struct{ exception *montypb.Exception }

func (r raised) Error() string { return r.exception.Class + ": " + r.exception.Message }

func (t *turn) startCell(in *isolatepb.Cell) error {
	// After a turn that has failed, the saved state may be from the middle of the last cell.
	if t.state.Cell != nil {
		if _, err := t.abort(); err != nil {
			return err
		}
		if err := t.dropCell(); err != nil {
			return err
		}
	}
	t.state.Cell = &cell{
		Count: in.Count,
		Feed:  -1,
		Env:   t.state.environment(in.SandboxEnv, in.Env),
		Waits: map[uint32]*wait{},
	}
	feed, err := t.prepare(in)
	if err != nil {
		return t.endCell(err)
	}
	event, err := t.feed(feed)
	if err != nil {
		return err
	}
	return t.continueCell(event)
}

// prepare does all that has to come before a cell's own code, and returns that.
func (t *turn) prepare(in *isolatepb.Cell) (*montypb.Feed, error) {
	code, err := source.Prepare(in.Code, t.state.Environ)
	if err != nil {
		return nil, refusal(err)
	}
	if code.NeedsHelpers || len(in.Tools) > 0 {
		if err := t.importHelpers(); err != nil {
			return nil, err
		}
	}
	if t.state.Environ.IsShared { // so that it has this cell's own variables
		if _, err := t.evaluate(&montypb.Feed{Code: source.SaveEnviron}); err != nil {
			return nil, err
		}
	}
	t.state.Environ = code.Environ
	feed := &montypb.Feed{Code: code.Code}
	if feed.Code == "" {
		feed.Code = "pass" // Monty gives an empty feed no number
	}
	if err := t.lendTools(in.Tools, feed); err != nil {
		return nil, err
	}
	if in.Cwd != t.state.Cwd {
		t.state.Cwd, feed.Cwd = in.Cwd, in.Cwd
	}
	c := t.state.Cell
	c.Feed, c.HasValue, c.HasFunctions = t.state.Feeds, code.HasValue, code.HasFunctions
	t.state.Sources[c.Feed] = cellSource{Count: in.Count, Scopes: code.Scopes}
	t.state.Seeding = t.state.Seeding.Then(code.Seeding)
	return feed, nil
}

func (t *turn) importHelpers() error {
	if t.state.HasHelpers {
		return nil
	}
	var r reply
	functions := r.dict([]*montypb.Pair{
		{Key: r.str(displayFunction), Value: r.function(source.Helpers + "." + displayFunction)},
		{Key: r.str(setVariableFunction), Value: r.function(source.Helpers + "." + setVariableFunction)},
	})
	_, err := t.evaluate(r.toFeed(importHelpers, functions))
	t.state.HasHelpers = err == nil
	return err
}

// evaluate runs code of ours to its end. That may call a cell's code, which is then not allowed to wait.
func (t *turn) evaluate(feed *montypb.Feed) (object, error) {
	event, err := t.feed(feed)
	if err == nil {
		event, err = t.serve(event)
	}
	if err == nil && !hasEnded(event) {
		event, err = t.abort()
	}
	if err != nil {
		return object{}, err
	}
	if failure := event.GetFailure(); failure != nil {
		return object{}, raised{failure.Exception}
	}
	return objectAt(event.GetDone().GetValues(), event.GetDone().GetValue()), nil
}

// continueCell runs the cell from event on, until it ends or has to wait.
func (t *turn) continueCell(event *montypb.Event) (err error) {
	if t.waitsAt, err = t.serve(event); err != nil {
		return err
	}
	switch kind := t.waitsAt.Kind.(type) {
	case *montypb.Event_Failure:
		return t.endCell(raised{kind.Failure.Exception})
	case *montypb.Event_Done:
		return t.endCell(t.emitValue(objectAt(kind.Done.Values, kind.Done.Value)))
	}
	return nil
}

// stopCell ends the cell that waits.
func (t *turn) stopCell() error {
	event, err := t.abort()
	if err != nil {
		return err
	}
	return t.continueCell(event)
}

// endCell takes what the cell has ended with. It passes on any error that is not raised.
func (t *turn) endCell(cause error) error {
	var failure raised
	if t.state.Environ.IsShared && (cause == nil || errors.As(cause, &failure)) {
		_, err := t.evaluate(&montypb.Feed{Code: source.SaveEnviron})
		// The cell's own exception comes before one about a variable.
		if err != nil && (cause == nil || !errors.As(err, &failure)) {
			cause = err
		}
	}
	if errors.As(cause, &failure) {
		cause = t.output.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Error{Error: t.describe(failure.exception)}})
	}
	if cause != nil {
		return cause
	}
	if err := t.dropCell(); err != nil {
		return err
	}
	return t.output.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_CellEnd{CellEnd: &isolatepb.CellEnd{}}})
}

// dropCell cleans up after a cell whose code has ended.
func (t *turn) dropCell() error {
	if err := t.restoreHidden(); err != nil {
		return fmt.Errorf("restoring what the cell's tools hid: %w", err)
	}
	if !t.state.Cell.HasFunctions {
		delete(t.state.Sources, t.state.Cell.Feed)
	}
	t.state.Cell, t.waitsAt = nil, nil
	return nil
}
