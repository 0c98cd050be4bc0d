package monty

import (
	"encoding/json"
	"fmt"
	"testing"

	"skerry.dev/skerry/proto/isolatepb"
)

// withTools answers `fail` with an error of the class that it is given, and any other tool with its arguments.
func withTools(t *testing.T) *sandbox {
	s := newSandbox(t)
	s.answerTool = func(call *isolatepb.ToolCall) *isolatepb.ToolResult {
		if call.Name != "fail" {
			return &isolatepb.ToolResult{Result: fmt.Appendf(nil, "[%s,%s]", call.Positional, call.Named)}
		}
		var class []string
		check(t, json.Unmarshal(call.Positional, &class))
		return &isolatepb.ToolResult{Error: &isolatepb.Exception{Name: class[0], Message: "no: tea"}}
	}
	return s
}

func TestToolsTakeAndGiveJSON(t *testing.T) {
	s := withTools(t)
	s.expect(`echo(1, 2.0, -10**30, "é\n", (None, True), z={"b": 1, 2: 1e30}, a=[])`,
		`[[1, 2.0, -1000000000000000000000000000000, 'é\n', [None, True]], {'z': {'b': 1, '2': 1e+30}, 'a': []}]`, "echo")
	s.expect("help(echo)", "echo(a, b)\n    Tries.\n", "echo")
	for argument, want := range map[string]string{
		"{1}":                "TypeError: an argument is not JSON: it has a value of type set",
		"float('nan')":       "TypeError: an argument is not JSON: it has a float that is not finite",
		"{(1,): 1}":          "TypeError: an argument is not JSON: it has a key that is not a str, a number, a bool or None",
		"['x' * 999] * 9999": "TooLarge: its arguments are over 8 MiB as JSON; pass a file's path",
	} {
		if o := s.expect("echo("+argument+")", "ToolError: echo: "+want, "echo"); o.mostAtOnce > 0 {
			t.Errorf("the tool was called with %s", argument)
		}
	}
}

func TestToolsAreAwaitedOnlyInAsyncCode(t *testing.T) {
	s := withTools(t)
	s.run("import asyncio\ndef plain(x): return echo(x)[0]")
	s.run("async def later(x):\n    call = echo(x)\n    return (await call)[0]")
	for _, c := range []struct {
		code, want string
		atOnce     int
	}{
		{"[echo(i)[0] for i in range(2)]", "[[0], [1]]", 1},
		{"[r[0] for r in await asyncio.gather(*[echo(i) for i in range(3)])]", "[[0], [1], [2]]", 3},
		{"await asyncio.gather(later(1), later(2))", "[[1], [2]]", 2},
		{"await asyncio.sleep(0)\nf = lambda x: echo(x)[0]\nplain(1), f(2)", "([1], [2])", 1},
		{"async def main():\n    return await asyncio.gather(later(1), later(2))\nasyncio.run(main()), echo(3)[0]",
			"([[1], [2]], [3])", 2},
		{"async def mixed():\n    await asyncio.sleep(0.01)\n    return plain(2)\nawait asyncio.gather(later(1), mixed())",
			"[[1], [2]]", 0},
	} {
		if o := s.expect(c.code, c.want, "echo"); c.atOnce > 0 && o.mostAtOnce != c.atOnce {
			t.Errorf("%s\nhad %d calls at once, want %d", c.code, o.mostAtOnce, c.atOnce)
		}
	}
}

func TestToolErrors(t *testing.T) {
	s := withTools(t)
	for _, c := range [][2]string{
		{"fail('Missing')", "ToolError: fail: Missing: no: tea"},
		{"fail('KeyError')", "ToolError: fail: KeyError: no: tea"},
		{"try: fail('Missing')\nexcept ToolError as e: print(e.tool, f'{e.name}', e.message, e, sep='|')",
			"fail|Missing|no: tea|fail: Missing: no: tea\n"},
		{"try: fail('KeyError')\nexcept LookupError as e: print(e.name)", "KeyError\n"},
		{"try: fail('SystemExit')\nexcept (OSError, ToolError): print('caught')", "caught\n"},
		{"try: {}['k']\nexcept ToolError: print('caught')", "KeyError: 'k'"},
		{"try: fail('Missing')\nexcept ToolError as e: raise", "ToolError: fail: Missing: no: tea"},
		{`import asyncio
try: await asyncio.gather(fail('ValueError'), echo())
except Exception as e: print(isinstance(e, ToolError), isinstance(KeyError('k'), ToolError))`, "True False\n"},
	} {
		s.expect(c[0], c[1], "fail", "echo")
	}
}

func TestToolsLastForTheirCell(t *testing.T) {
	s := withTools(t)
	const ended = "ToolError: echo: CellEnded: this tool was given to an earlier cell, and has not run. " +
		"Give it to this cell too, and call it by its name"
	s.run("mine = 5\nlocals = None\ndef total(): return sum([1, 2])")
	s.expect("saved = echo\nmine()[0], total()[0], len(1)[0]", "([], [[1, 2]], [1])", "echo", "mine", "sum", "len")
	s.expect("mine, total(), len('ab')", "(5, 3, 2)")
	s.expect("echo()", ended)
	s.expect("saved()", ended, "echo")
	s.expect("1 / 0", "ZeroDivisionError: division by zero", "mine", "sum")
	s.expect("mine, sum([1])", "(5, 1)")
	s.expect("mine = 6", "", "mine")
	s.expect("mine", "6")
}

func TestAWaitingCallInACopy(t *testing.T) {
	s := withTools(t)
	s.run("mine = 5")
	call := s.start("try: mine()\nexcept ToolError as e: print(e.name)", "mine").calls[0]
	newCopy := &isolatepb.Event{Kind: &isolatepb.Event_NewCopy{NewCopy: &isolatepb.NewCopy{}}}
	late := &isolatepb.Event{Kind: &isolatepb.Event_ToolResult{ToolResult: &isolatepb.ToolResult{Id: call.Id}}}
	for want, events := range map[string][]*isolatepb.Event{
		"CellEnded\n":         {newCopy, late},
		"KeyboardInterrupt: ": {cancelCell(), newCopy, late},
	} {
		child, o := *s, &outcome{}
		child.turn(o, events...)
		if o.String() != want || !o.hasEnded || len(o.calls) > 0 {
			t.Errorf("a copy gave %q and %d calls, want %q", o, len(o.calls), want)
		}
		child.expect("mine", "5")
	}
}
