package monty

import (
	"strings"
	"testing"
	"time"
)

func TestLastExpression(t *testing.T) {
	s := newSandbox(t)
	for _, c := range [][2]string{
		{"x = 20", ""},
		{"x + 1", "21"},
		{"_ * 2", "42"},
		{"None", ""},
		{"_", "42"},
		{"x;", ""},
		{"", ""},
		{"# nothing", ""},
		{"y = 1; x, y  # both", "(20, 1)"},
		{"'text'", "text"},
		{"if x: x", ""},
		{"[\n  x,\n]\n\n", "[20]"},
		{"x >>= 1", ""},
		{"x >= 10", "True"},
		{"    y = 2\n    y", "2"},
		{"\uFEFFy = '''a\r\nb'''\r\nlen(y)\r\n", "3"},
		{"import datetime\ndatetime.date(2020, 1, 2)", "datetime.date(2020, 1, 2)"},
		{"import asyncio\nawait asyncio.sleep(0, 'woke')", "woke"},
		{"class P:\n  def __repr__(self): return 'a P'\nP()", "a P"},
		{"repr = type = None\n{1}", "{1}"},
	} {
		s.expect(c[0], c[1])
	}
}

func TestFormats(t *testing.T) {
	s := newSandbox(t)
	formats := func(code string) map[string]string { return s.run(code).results[0].Formats }
	equal(t, "a dictionary", formats(`{"b": [1, 2.0, None], 1: "<é>"}`), map[string]string{
		"text/plain":       `{'b': [1, 2.0, None], 1: '<é>'}`,
		"application/json": `{"b":[1,2.0,null],"1":"<é>"}`,
	})
	equal(t, "one that is not JSON", formats("a = []\na.append(a)\na"), map[string]string{"text/plain": "[[...]]"})
	s.run(`
class Rich:
    def __repr__(self): return "rich"
    def _repr_html_(self): return "<b>rich</b>"
    def _repr_json_(self): return {"is": "rich"}`)
	rich := map[string]string{"text/plain": "rich", "text/html": "<b>rich</b>", "application/json": `{"is":"rich"}`}
	equal(t, "an object's own", formats("Rich()"), rich)
	o := s.expect("display(Rich(), 1)\n2", "rich12")
	equal(t, "displayed", o.results[0].Formats, rich)
	if o.results[0].IsMain || !o.results[2].IsMain {
		t.Errorf("the wrong result is the main one: %v", o.results)
	}
	s.memoryMB, s.saved = 512, nil
	s.expectPart("'x' * (33 << 20)", "ResultTooLarge")
}

func TestPrints(t *testing.T) {
	s := newSandbox(t)
	o := s.run("import sys\nprint(1, 2)\nprint('é' * 9000)\nprint('oh', file=sys.stderr)\nprint('end', end='')")
	equal(t, "stdout", o.stdout, []string{"1 2\n", strings.Repeat("é", 9000) + "\n", "end"})
	equal(t, "stderr", o.stderr, []string{"oh\n"})
}

func TestErrors(t *testing.T) {
	s := newSandbox(t)
	s.run("def divide(a, b):\n    return a / b")
	s.expectPart("x = ("+strings.Repeat("(", 9000), "SyntaxError") // which Monty does not count
	s.run("")
	o := s.expect("x = 1\ndivide(x, 0)", "ZeroDivisionError: division by zero")
	equal(t, "the traceback", o.err.Traceback, `Traceback (most recent call last):
  File "<cell-4>", line 2, in <module>
    divide(x, 0)
  File "<cell-1>", line 2, in divide
    return a / b
ZeroDivisionError: division by zero
`)
	s.expect("x", "1")
	s.expect("{}['k']", "KeyError: 'k'")
	s.expect("nothing()", "NameError: name 'nothing' is not defined")
	s.expect("nothing", "NameError: name 'nothing' is not defined")
	s.expect("raise NotImplementedError('mine')", "NotImplementedError: mine")
	s.expect("raise MemoryError('mine')", "MemoryError: mine")
	s.expect("raise SystemExit", "SystemExit: ")
	s.expectPart("import json\njson.loads('{')", "JSONDecodeError: Expecting")
	o = s.run("x = 2\n1 +")
	if o.err.GetName() != "SyntaxError" || !strings.Contains(o.err.Traceback, "line 2\n    1 +\n") {
		t.Errorf("a syntax error gave %v", o.err)
	}
	s.expect("x", "1")
	s.expectPart("x = ["+strings.Repeat("1,", 2<<20)+"]", "two million tokens")
}

func TestVariables(t *testing.T) {
	s := newSandbox(t)
	s.env = map[string]string{"MINE": "1"}
	s.expect("import os, time\ntime.sleep(0.001)\nos.environ", "{'HOME': '/home/user', 'MINE': '1'}")
	s.env = nil
	s.expect("os.getenv('MINE'), os.getenv('MINE', [3]), os.getenv('HOME')", "(None, [3], '/home/user')")
	s.expect("os.environ['A'] = 'a'\nos.environ['A'] += 'b'\nos.environ.update({'B': 'b'}, C='c')\nos.getenv('A')", "ab")
	s.expect("os.environ.pop('HOME'), os.environ.setdefault('B', 'other')", "('/home/user', 'b')")
	s.expect("os.environ", "{'A': 'ab', 'B': 'b', 'C': 'c'}")
	o := s.expect("os.environ['A'] = 1", "TypeError: str expected, not int")
	if !strings.HasSuffix(o.err.Traceback, "\n    os.environ['A'] = 1\nTypeError: str expected, not int\n") {
		t.Errorf("the traceback shows the edit or the helpers:\n%s", o.err.Traceback)
	}
}

func TestSleeps(t *testing.T) {
	s := newSandbox(t)
	s.expect("import time\nbegan = time.time()\ntime.sleep(0.02)\ntime.time() - began >= 0.02", "True")
	s.expect(`
import asyncio
async def say(word, after):
    await asyncio.sleep(after)
    print(word)
await asyncio.gather(say("late", 0.3), say("early", 0))
time.process_time() > 0`, "early\nlate\nTrue")

	o := s.start("kept = 1\ntry:\n    time.sleep(1e9)\nexcept BaseException:\n    print('caught')")
	if o.hasEnded || o.timer == nil || time.Duration(*o.timer) < 24*time.Hour {
		t.Fatalf("a long sleep gave %+v", o)
	}
	s.turn(o, cancelCell())
	equal(t, "a cancelled sleep", o.String(), "KeyboardInterrupt: ")
	s.expect("kept", "1")

	s.start("time.sleep(100)")
	s.expect("kept + 1", "2") // as after a later turn that has failed
}
