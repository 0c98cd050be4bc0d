package interp

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/api"
)

// declared returns tools of those names. Only search and echo have schemas.
func declared(names ...string) []object {
	schemas := map[string]string{
		"search": `{"properties": {"query": {"type": "string"}, "limit": {"type": "integer"}}, "required": ["query"]}`,
		"echo":   `{"properties": {"value": {}}, "required": ["value"]}`,
	}
	var tools []object
	for _, name := range names {
		tool := object{"name": name, "description": "It is " + name + "."}
		if schema, ok := schemas[name]; ok {
			tool["input_schema"] = json.RawMessage(schema)
		}
		tools = append(tools, tool)
	}
	return tools
}

func (f *fixture) startWithTools(code string, tools []object, concurrency int) *reply {
	f.Helper()
	body := object{"code": code, "language": f.language, "tools": tools, "tool_concurrency": concurrency}
	return f.send("POST", api.ToolCellPath, body)
}

func (r *reply) nextCall() (id string, arguments any) {
	r.f.Helper()
	call := r.until(api.ToolCallType)
	return call.fields["id"].(string), call.fields["arguments"]
}

func (f *fixture) answer(id string, result any, status int) {
	f.Helper()
	f.call("POST", api.ToolResultPath, object{"id": id, "result": result}, status)
}

// echoed runs a cell that makes one call, and answers that with its own arguments.
func (f *fixture) echoed(code string, names ...string) execution {
	f.Helper()
	r := f.startWithTools(code, declared(names...), 0)
	id, arguments := r.nextCall()
	f.answer(id, arguments, http.StatusNoContent)
	return r.finish()
}

// inBoth runs a test in Python and in JavaScript. pick chooses among their texts.
func inBoth(t *testing.T, test func(f *fixture, pick func(python, js string) string)) {
	t.Parallel()
	t.Run("python", func(t *testing.T) {
		test(newFixtureFor(t, "python"), func(python, _ string) string { return python })
	})
	t.Run("javascript", func(t *testing.T) {
		test(newFixtureFor(t, "js"), func(_, js string) string { return js })
	})
}

func TestToolArguments(t *testing.T) {
	inBoth(t, func(f *fixture, pick func(python, js string) string) {
		show := pick("import json; print(json.dumps(%s, separators=(',', ':'), ensure_ascii=False))",
			"console.log(JSON.stringify(await %s))")
		for _, c := range []struct{ python, js, want string }{
			{"search('é😀<', 2)", "search('é😀<', 2)", `{"limit":2,"query":"é😀<"}`},
			{"search(query='a')", "search({query: 'a'})", `{"query":"a"}`},
			{"search('a', limit=2)", "search('a', {limit: 2})", `{"limit":2,"query":"a"}`},
			{"search(*['a'])", "search('a', undefined)", `{"query":"a"}`},
			{"echo({'a': [None]})", "echo({a: [null]})", `{"value":{"a":[null]}}`},
			{"echo({})", "echo({})", `{"value":{}}`},
			{"echo(value=1)", "echo({value: 1})", `{"value":1}`},
			{"echo(__import__('numpy').arange(2))", "echo([0, 1])", `{"value":[0,1]}`},
			{"bare()", "bare()", `{}`},
			{"bare(any=1)", "bare({any: 1})", `{"any":1}`},
		} {
			call := pick(c.python, c.js)
			if got := f.echoed(fmt.Sprintf(show, call), "search", "echo", "bare"); got.stdout != c.want+"\n" {
				f.Errorf("%s: %+v", call, got)
			}
		}
		large := pick("len(echo('é' * 4_000_000)['value'])", "(await echo('é'.repeat(4e6))).value.length")
		if got := f.echoed(large, "echo"); got.value != "4000000" {
			f.Errorf("a large value: %+v", got)
		}

		for _, c := range []struct{ python, js, want string }{
			{"search(1, 2, 3)", "search(1, 2, 3)", "search: TypeError: it was given 3 arguments by position, and takes 2"},
			{"search(1, query=2)", "search(1, {query: 2})", "two values for query"},
			{"echo({1})", "echo(new Set([1]))", "an argument is not JSON: it has a value of type " + pick("set", "Set")},
			{"echo(float('nan'))", "echo(NaN)", "not JSON"},
			{"echo([print])", "echo([() => 1])", "not JSON"},
			{"a = []; a.append(a); echo(a)", "a = []; a.push(a); echo(a)", "not JSON"},
			{"echo('x' * 2**23)", "echo('x'.repeat(2 ** 23))", "TooLarge: its arguments are over 8 MiB"},
			{"echo('x' * 2**24)", "echo('x'.repeat(2 ** 24))", "TooLarge: its arguments are over 8 MiB"},
		} {
			got := f.startWithTools(pick(c.python, c.js), declared("search", "echo"), 0).finish()
			sent := slices.Contains(got.order, api.ToolCallType)
			if got.err.Name != "ToolError" || !strings.Contains(got.err.Value, c.want) || sent {
				f.Errorf("%s: %+v", pick(c.python, c.js), got)
			}
		}
	})
}

func TestAToolIsAnsweredOnce(t *testing.T) {
	inBoth(t, func(f *fixture, pick func(python, js string) string) {
		r := f.startWithTools(pick(`print('before')
try: bare()
except ToolError as e: print(e.tool, e.name, e.message, isinstance(e, KeyError))
bare()`, `console.log('before')
try { await bare() } catch (e) { console.log(e.tool, e.code, e.detail, e instanceof ToolError ? 'True' : e) }
await bare()`), declared("bare"), 0)
		if got := r.until("stdout").Text; got != "before\n" {
			f.Errorf("ahead of the call came %q", got)
		}
		first, _ := r.nextCall()
		failed := object{"id": first, "error": object{"name": "KeyError", "message": "no é"}}
		f.answer("", 1, http.StatusBadRequest)
		f.answer("unknown", 1, http.StatusGone)
		f.answer(first, strings.Repeat("x", api.MaxToolValueBytes), http.StatusRequestEntityTooLarge)
		f.call("POST", api.ToolResultPath, failed, http.StatusNoContent)
		if got := r.until("stdout").Text; got != "bare KeyError no é True\n" {
			f.Errorf("it caught %q", got)
		}
		second, _ := r.nextCall()
		f.answer(first, "again", http.StatusGone)
		failed["id"] = second
		f.call("POST", api.ToolResultPath, failed, http.StatusNoContent)
		got := r.finish()
		if got.err.Name != "ToolError" || got.err.Value != "bare: KeyError: no é" ||
			strings.Contains(got.err.Traceback, "skerry") {
			f.Errorf("got %+v", got)
		}
	})
}

func TestToolsRunAtOnce(t *testing.T) {
	inBoth(t, func(f *fixture, pick func(python, js string) string) {
		const threads = "from concurrent.futures import ThreadPoolExecutor\n" +
			"with ThreadPoolExecutor(40) as pool: all = list(pool.map(echo, range(40)))\n"
		const check = "print(all == list(range(40)))"
		cells := []string{
			threads + check,
			"import asyncio\ncalls = [echo(i) for i in range(40)]\nall = await asyncio.gather(*calls)\n" + check,
			"async def main(): return await asyncio.gather(*(asyncio.create_task(echo(i)) for i in range(40)))\n" +
				"all = asyncio.run(main())\n" + check,
			"def plain(i): return echo(i)\nall = await asyncio.gather(*[asyncio.to_thread(plain, i) for i in range(40)])\n" +
				check,
			"import multiprocessing\nwith multiprocessing.get_context('fork').Pool(4) as pool:\n" +
				"    all = pool.map(echo, range(40), 1)\n" + check,
		}
		if pick("", "js") == "js" {
			cells = []string{"all = await Promise.all(Array.from({length: 40}, (_, i) => echo(i)))\n" +
				"console.log(all.every((n, i) => n === i) && 'True')"}
		}
		for _, code := range cells {
			r := f.startWithTools(code, declared("echo"), 4)
			for range 10 {
				var waiting []object // none is answered before all four have come
				for range 4 {
					id, arguments := r.nextCall()
					waiting = append(waiting, object{"id": id, "result": arguments.(object)["value"]})
				}
				for _, result := range slices.Backward(waiting) {
					f.call("POST", api.ToolResultPath, result, http.StatusNoContent)
				}
			}
			if got := r.finish(); got.stdout != "True\n" {
				f.Errorf("%s\ngot %+v", code, got)
			}
		}
	})
}

func TestAToolEndsWithItsCell(t *testing.T) {
	inBoth(t, func(f *fixture, pick func(python, js string) string) {
		builtIn := pick("sum", "fetch")
		f.expect(pick("mine = 1\ndef helper(): return echo(2)", "const mine = 1; function helper() { return echo(2) }"), "")
		code := pick("kept = echo; sum()", "const kept = echo; fetch()")
		if got := f.echoed(code, "echo", "mine", builtIn); got.value != "{}" {
			f.Errorf("got %+v", got)
		}
		f.expect("mine", "1")
		f.expect(pick("sum([1, 2])", "fetch === globalThis.fetch ? 3 : 0"), "3")
		f.expectError("echo(1)", "ToolError", "given to an earlier cell")
		f.expectError("other(1)", pick("NameError", "ReferenceError"), "other")
		got := f.startWithTools("kept(1)", declared("echo"), 0).finish()
		if !strings.Contains(got.err.Value, "given to an earlier cell") {
			f.Errorf("a tool that was kept: %+v", got)
		}
		if got := f.echoed("helper()", "echo"); !strings.Contains(got.value, "2") {
			f.Errorf("a function of an earlier cell: %+v", got)
		}
	})
}

func TestALostClientEndsItsCalls(t *testing.T) {
	inBoth(t, func(f *fixture, pick func(python, js string) string) {
		r := f.startWithTools(pick(`from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(3) as pool:
    calls = [pool.submit(bare) for _ in range(3)]
    open('called', 'w').close()`,
			"const calls = [bare(), bare(), bare()]; require('fs').writeFileSync('called', ''); await Promise.all(calls)"),
			declared("bare"), 1)
		id, _ := r.nextCall()
		f.eventually("all three calls are made", func() bool { return f.exists("called") })
		r.hangUp()
		got := f.run(pick("for call in calls: print(call.exception())",
			"for (const call of await Promise.allSettled(calls)) console.log(call.reason.message)"))
		if strings.Count(got.stdout, "may have run") != 1 || strings.Count(got.stdout, "has not run") != 2 {
			f.Errorf("got %+v", got)
		}
		f.answer(id, 1, http.StatusGone)
	})
}

func TestAToolTimesOut(t *testing.T) {
	inBoth(t, func(f *fixture, pick func(python, js string) string) {
		tools := declared("bare", "patient")
		tools[0]["timeout_seconds"] = 0.05
		r := f.startWithTools(pick(`for _ in range(2):
    try: bare()
    except TimeoutError as e: print(e)
patient()`, "for (const _ of [1, 2]) await bare().catch(e => console.log(e.message))\nawait patient()"), tools, 1)
		late, _ := r.nextCall()
		// The client is still busy with the first call, so it is not sent the second.
		for _, want := range []string{"may have run", "has not run"} {
			if got := r.next(); !strings.Contains(got.Text, want) {
				f.Fatalf("got %+v, want %q", got, want)
			}
		}
		f.answer(late, "late", http.StatusGone)
		id, _ := r.nextCall()
		f.answer(id, "own", http.StatusNoContent)
		if got := r.finish(); got.value != "own" {
			f.Errorf("got %+v", got)
		}
	})
}

func TestToolsInTypeScript(t *testing.T) {
	prefix := toolchain(t, "typescript")
	f := newFixtureFor(t, "ts", func(c *Config) { c.Env = append(c.Env, "npm_config_prefix="+prefix) })
	code := "declare function echo(value: number): Promise<{value: number}>;\n(await echo(21)).value * 2"
	if got := f.echoed(code, "echo"); got.value != "42" {
		t.Errorf("got %+v", got)
	}
}

func TestBadToolsRunNothing(t *testing.T) {
	f := newFixtureFor(t, "python")
	withSchema := func(schema any) []object { return []object{{"name": "a", "input_schema": schema}} }
	for mention, body := range map[string]object{
		"letters":          {"tools": declared("get-weather")},
		"no digit":         {"tools": declared("1a")},
		"up to 64":         {"tools": declared("")},
		"reserved":         {"tools": declared("lambda")},
		"choose another":   {"tools": declared("delete"), "language": "js"},
		"the same name":    {"tools": declared("a", "a")},
		"512 tools":        {"tools": declared(slices.Repeat([]string{"a"}, api.MaxTools+1)...)},
		"in bash":          {"tools": declared("a"), "language": "bash"},
		"tool_concurrency": {"tools": declared("a"), "tool_concurrency": api.MaxToolConcurrency + 1},
		"timeout":          {"tools": []object{{"name": "a", "timeout_seconds": -1}}},
		"its schema":       {"tools": withSchema(object{"type": "array"})},
		"must be like":     {"tools": withSchema(object{"properties": []int{1}})},
	} {
		body["code"] = "open('ran', 'w')"
		if got := f.call("POST", api.ToolCellPath, body, http.StatusBadRequest); !strings.Contains(string(got), mention) {
			t.Errorf("got %s, want it to mention %q", got, mention)
		}
	}
	if f.exists("ran") {
		t.Error("a cell has run")
	}
}
