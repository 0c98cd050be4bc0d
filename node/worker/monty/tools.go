package monty

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"skerry.dev/skerry/node/worker/monty/source"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

const (
	// The engine's functions that the helpers call.
	displayFunction     = "display"
	setVariableFunction = "set_variable"

	// ofCell joins a tool's name to its cell's count, so that a reference which is kept stays that cell's.
	ofCell = " of cell "
	// maxArgumentBytes is as in docs/limits.md.
	maxArgumentBytes = 8 << 20

	cellEnded = "CellEnded"
	typeError = "TypeError"
)

// catchable are the classes that a tool's error keeps, out of those that Monty has.
var catchable = strings.Fields(`ArithmeticError OverflowError ZeroDivisionError LookupError IndexError KeyError
	RuntimeError NotImplementedError RecursionError TypeError ValueError OSError FileNotFoundError FileExistsError
	IsADirectoryError NotADirectoryError PermissionError TimeoutError`)

type toolError struct {
	Name    string `json:"name"`
	Message string `json:"message"`
}

func (c *cell) function(tool string) string { return fmt.Sprint(tool, ofCell, c.Count) }

// lendTools makes the tools globals of a cell's feed.
func (t *turn) lendTools(tools []*isolatepb.Tool, feed *montypb.Feed) error {
	if len(tools) == 0 {
		return nil
	}
	c := t.state.Cell
	c.Tools = map[string]string{}
	var r reply
	var byName []*montypb.Pair
	for _, tool := range tools {
		c.Tools[tool.Name] = fmt.Sprintf("%s(%s)\n    %s\n", tool.Name, strings.Join(tool.Parameters, ", "), tool.Description)
		function := r.function(c.function(tool.Name))
		byName = append(byName, &montypb.Pair{Key: r.str(tool.Name), Value: function})
		feed.Globals = append(feed.Globals, &montypb.Feed_Global{Name: tool.Name, Value: function})
	}
	feed.Values = &r.values
	hidden, err := t.evaluate(r.toFeed("_skerry.lend(_skerry_value, _skerry.variables())", r.dict(byName)))
	for _, name := range hidden.items() {
		c.Hidden = append(c.Hidden, name.GetStr())
	}
	return err
}

// restoreHidden leaves a tool that hides nothing defined, to tell later cells why it fails.
func (t *turn) restoreHidden() error {
	if len(t.state.Cell.Hidden) == 0 {
		return nil
	}
	var code strings.Builder
	for _, name := range t.state.Cell.Hidden {
		fmt.Fprintf(&code, "if %[1]s is _skerry.lent[%[1]q]: %[1]s = _skerry.hidden[%[1]q]\n", name)
	}
	_, err := t.evaluate(&montypb.Feed{Code: code.String() + "_skerry.hidden.clear()"})
	return err
}

// call answers a call of a function that Monty does not have.
func (t *turn) call(call *montypb.Call, r *reply) (*montypb.Outcome, error) {
	argument := func(i int) object {
		if i >= len(call.Positional) {
			return object{}
		}
		return objectAt(call.Values, call.Positional[i])
	}
	if tool, _, isTool := strings.Cut(call.Function, ofCell); isTool {
		return t.callTool(tool, call, r)
	}
	switch call.Function {
	case source.Helpers + "." + displayFunction:
		return t.display(argument(0), r)
	case source.Helpers + "." + setVariableFunction:
		return t.setVariable(argument(0).GetStr(), argument(1), r), nil
	case "help":
		tool, _, _ := strings.Cut(argument(0).GetFunction().GetName(), ofCell)
		if help, found := t.state.Cell.Tools[tool]; found {
			return returns(r.none()), t.output.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stdout{Stdout: []byte(help)}})
		}
	}
	return &montypb.Outcome{Kind: &montypb.Outcome_Undefined{Undefined: call.Function}}, nil
}

func (t *turn) callTool(tool string, call *montypb.Call, r *reply) (*montypb.Outcome, error) {
	c := t.state.Cell
	if c.Waits[call.Id] != nil {
		return t.outcomeOf(call.Id, r), nil // an earlier turn has sent it
	}
	if call.Function != c.function(tool) {
		return t.toolFailure(tool, &toolError{cellEnded, "this tool was given to an earlier cell, and has not run. " +
			"Give it to this cell too, and call it by its name"}), nil
	}
	positional, named, err := argumentsOf(call)
	if errors.Is(err, errTooLarge) {
		advice := fmt.Sprintf("its arguments are over %d MiB as JSON; pass a file's path", maxArgumentBytes>>20)
		return t.toolFailure(tool, &toolError{"TooLarge", advice}), nil
	}
	if err != nil {
		return t.toolFailure(tool, &toolError{typeError, "an argument is not JSON: " + err.Error()}), nil
	}

	t.state.ToolCalls++
	c.Waits[call.Id] = &wait{Tool: tool, CallID: t.state.ToolCalls}
	sent := &isolatepb.ToolCall{Id: t.state.ToolCalls, Name: tool, Positional: positional, Named: named}
	err = t.output.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_ToolCall{ToolCall: sent}})
	src, _ := t.state.sourceOf(call.GetPlace().GetFile())
	if call.IsAwaited || src.Scopes.IsAsync(int32(call.GetPlace().GetOffset())) {
		return future(call.Id), err
	}
	return later, err
}

func argumentsOf(call *montypb.Call) (positional, named []byte, err error) {
	holding := func(v *montypb.Value) object { return object{v, call.GetValues().GetValues()} }
	list := &montypb.Value_List{List: &montypb.Value_Items{Items: call.Positional}}
	if positional, err = holding(&montypb.Value{Kind: list}).json(maxArgumentBytes); err != nil {
		return nil, nil, err
	}
	dict := &montypb.Value_Dict_{Dict: &montypb.Value_Dict{Pairs: call.Named}}
	named, err = holding(&montypb.Value{Kind: dict}).json(maxArgumentBytes - len(positional))
	return positional, named, err
}

// takeToolResult ignores the result of a call whose cell has ended.
func (t *turn) takeToolResult(result *isolatepb.ToolResult) {
	if t.state.Cell == nil {
		return
	}
	for _, w := range t.state.Cell.Waits {
		switch {
		case w.Tool == "" || w.CallID != result.Id || w.isOver(0):
		case result.Error != nil:
			w.Error = &toolError{result.Error.Name, result.Error.Message}
		case len(result.Result) == 0:
			w.Result = []byte("null")
		default:
			w.Result = result.Result
		}
	}
}

// toolFailure raises an exception whose message has the form that the helper `view` reads.
func (t *turn) toolFailure(tool string, e *toolError) *montypb.Outcome {
	class := "RuntimeError"
	if slices.Contains(catchable, e.Name) {
		class = e.Name
	}
	if !slices.Contains(t.state.Cell.Failed, tool) {
		t.state.Cell.Failed = append(t.state.Cell.Failed, tool)
	}
	return raises(class, tool+": "+e.Name+": "+e.Message)
}
