package quickjs_test

import (
	"strings"
	"testing"

	"skerry.dev/skerry/proto/isolatepb"
)

func withTools(names ...string) func(*isolatepb.Cell) {
	return func(cell *isolatepb.Cell) {
		for _, name := range names {
			cell.Tools = append(cell.Tools, &isolatepb.Tool{Name: name, Description: "It is " + name})
		}
	}
}

func toolResult(result *isolatepb.ToolResult) *isolatepb.Event {
	return &isolatepb.Event{Kind: &isolatepb.Event_ToolResult{ToolResult: result}}
}

func answer(call *isolatepb.ToolCall, json string) *isolatepb.Event {
	return toolResult(&isolatepb.ToolResult{Id: call.Id, Result: []byte(json)})
}

func fetched(result *isolatepb.FetchResult) *isolatepb.Event {
	return &isolatepb.Event{Kind: &isolatepb.Event_FetchResult{FetchResult: result}}
}

func TestTools(t *testing.T) {
	r := newRig(t)
	r.run("const price = 'mine'; var other = 'also mine'")
	o := r.start(`globalThis.saved = price; console.log(price.name, price.description)
		const parts = (error) => [error instanceof ToolError, error.code, error.detail]
		await Promise.all([price('tea', {n: 2}, undefined), other().catch(parts)])`,
		withTools("price", "other"))
	if len(o.calls) != 2 || o.calls[0].Name != "price" || string(o.calls[0].Positional) != `["tea",{"n":2}]` {
		t.Fatalf("the calls are %v", o.calls)
	}
	r.reload()
	failure := &isolatepb.ToolResult{Id: o.calls[1].Id, Error: &isolatepb.Exception{Name: "KeyError", Message: "jam"}}
	r.turnInto(o, toolResult(failure), answer(o.calls[0], "3"), answer(o.calls[0], "4"))
	expectText(t, "the cell", o.String(), "price It is price\n[ 3, [ true, 'KeyError', 'jam' ] ]")
	r.expect(
		"[price, other]", "[ 'mine', 'also mine' ]",
		"await saved()", "ToolError: price: CellEnded: this tool was given to an earlier cell…",
	)

	for code, want := range map[string]string{
		"await f(new Map)":             "ToolError: f: TypeError: an argument is not JSON: it has a value of type Map",
		"await f({a: NaN})":            "ToolError: f: TypeError: an argument is not JSON: it has the number NaN",
		"await f('é'.repeat(5 << 20))": "ToolError: f: TooLarge: …",
	} {
		expectText(t, code, r.run(code, withTools("f")).String(), want)
	}

	o = r.start("f().then(console.log); 'last'", withTools("f"))
	expectText(t, "a cell that lingers for a tool", r.turnInto(o, answer(o.calls[0], "5")).String(), "5\nlast")
	r.linger = 0
	o = r.run("void f().catch((e) => console.log(e.code))", withTools("f"))
	expectText(t, "one that does not", o.stdout, "CellEnded\n")
}

func TestFetch(t *testing.T) {
	r := newRig(t)
	o := r.start(`const options = {method: 'post', headers: {'X-A': 'é'}, body: 'hi'}
		const response = await fetch(new URL('http://a.test/é'), options)
		const copy = response.clone()
		console.log(response.ok, response.url, response.headers.get('x-b'), await response.json(), response.bodyUsed)
		for await (const chunk of copy.body) console.log(chunk.length)
		await response.text()`)
	request := o.fetches[0]
	if request.Method != "POST" || request.Url != "http://a.test/%C3%A9" || string(request.Body) != "hi" ||
		string(request.Headers[0].Value) != "text/plain;charset=UTF-8" || string(request.Headers[1].Value) != "\xe9" {
		t.Errorf("the request is %v", request)
	}
	r.turnInto(o, fetched(&isolatepb.FetchResult{
		Id: request.Id, Status: 200, Url: "http://b.test/", Body: []byte(`{"a":1}`),
		Headers: []*isolatepb.Header{{Name: "X-B", Value: []byte{0xff}}},
	}))
	expectText(t, "the cell", o.String(), "true http://b.test/ ÿ { a: 1 } true\n7\nTypeError: Body is unusable…")

	o = r.start("\nawait fetch('http://a.test')")
	refusal := &isolatepb.Exception{Name: "Blocked", Message: "the policy forbids it"}
	r.turnInto(o, fetched(&isolatepb.FetchResult{Id: o.fetches[0].Id, Error: refusal}))
	expectText(t, "a refusal", o.error.Traceback,
		"cell-2.js:2\n    await fetch('http://a.test')\nTypeError: fetch failed: the policy forbids it\n…")

	o = r.run("await fetch('http://a.test', {signal: AbortSignal.timeout(1)})")
	if o.error.GetName() != "TimeoutError" || len(o.aborted) != 1 || o.aborted[0] != o.fetches[0].Id {
		t.Errorf("a timeout gives %+v", o)
	}
	r.expect(
		"await fetch('nowhere')", "TypeError: Failed to parse URL from nowhere",
		"await fetch('http://a.test', {body: 'x'})", "TypeError: Request with GET/HEAD method cannot have body.",
		"await fetch('http://a.test', {signal: AbortSignal.abort()})", "AbortError: …",
		"await fetch('http://a.test/' + 'a'.repeat(1 << 18))", "TypeError: fetch failed: a request may have…",
	)
}

func TestCopiesFailWaitingCallsAndShareNoRandomness(t *testing.T) {
	r := newRig(t)
	r.linger = 0
	r.run("void fetch('http://a.test').catch((error) => console.log(error.message))")
	const draw = "[Math.random(), crypto.randomUUID(), crypto.getRandomValues(new Uint32Array(2))].join(' ')"
	seen := map[string]bool{}
	for range 3 {
		other, o := r.fork()
		expectText(t, "the waiting call", o.stdout, "fetch failed: the sandbox was copied…")
		for _, drawn := range strings.Fields(other.run(draw).text) {
			seen[drawn] = true
		}
	}
	if len(seen) != 9 {
		t.Errorf("three copies have drawn %v", seen)
	}
}
