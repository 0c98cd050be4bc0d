//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// isolateTemplates each have cells that add to a list x and show it, in the template's default language.
var isolateTemplates = map[string]struct{ declare, add, show string }{
	api.TemplateIsolateJS:     {"const x = []", "x.push(%d)", "x.reduce((all, n) => all * 10 + n, 0)"},
	api.TemplateIsolatePython: {"x = []", "x.append(%d)", "int('0' + ''.join([str(n) for n in x]))"},
}

// An isolateBox keeps a list of digits, both in a variable and in a file.
type isolateBox struct {
	box
	template string
}

func (w world) createIsolate(template string, opts options) isolateBox {
	w.Helper()
	opts.Template = template
	opts.Timeout = time.Hour
	b := isolateBox{w.create(opts), template}
	b.cell(isolateTemplates[template].declare)
	return b
}

// cell returns the value of a cell in the default language.
func (b isolateBox) cell(code string) string {
	b.w.Helper()
	return b.python(code)
}

func (b isolateBox) as(other box) isolateBox { return isolateBox{other, b.template} }

func (b isolateBox) add(digit int) {
	b.w.Helper()
	cells := isolateTemplates[b.template]
	digits := b.cell(fmt.Sprintf(cells.add, digit) + "\n" + cells.show)
	b.w.check(b.WriteFile(b.w.Context(), "digits", []byte(digits)))
}

func (b isolateBox) want(digits string) {
	b.w.Helper()
	b.w.equal(b.cell(isolateTemplates[b.template].show), digits)
	b.w.equal(b.peek("digits"), digits)
}

func (w world) runWithEachIsolate(name string, test func(world, string)) {
	for template := range isolateTemplates {
		w.run(name+" in "+template, func(w world) { test(w, template) })
	}
}

func testIsolates(w world) {
	w = w.asTenant("isolated")
	w.runWithEachIsolate("copies", testCopiesOfAnIsolate)
	w.runWithEachIsolate("limits", testLimitsOfAnIsolate)
	w.runWithEachIsolate("tools", testToolsOfAnIsolate)
	w.runWithEachIsolate("a timeline", testTimelineOfAnIsolate)
	w.run("refusals", testWhatAnIsolateLacks)
	w.run("names, sizes and quotas", testOptionsOfAnIsolate)
	w.run("MCP", testIsolatesOverMCP)
	w.run("JavaScript's SDK", func(w world) { w.javascript("js/isolates.test.cjs") })
}

func testCopiesOfAnIsolate(w world, template string) {
	untouched := w.create(options{Template: template})
	untouched.pause()
	w.equal(untouched.resume().python("1 + 1"), "2")

	b := w.createIsolate(template, options{})
	w.equal(b.Runtime, api.IsolateRuntime(runtime))
	b.add(1)
	for i, child := range b.fork(2) {
		b.as(child).add(i)
		b.as(child).want(fmt.Sprint("1", i))
		w.equal(child.diff(api.SinceFork), "[changed digits]")
	}
	snapshot := b.snapshot()
	w.equal(snapshot.Runtime, api.RuntimeIsolate)
	b.add(2)
	b.pause()
	w.equal(b.resume().Runtime, b.Runtime)
	b.want("12")
	b.as(w.create(options{Template: snapshot.SnapshotID})).want("1")
	w.check(b.Rollback(w.Context(), snapshot.SnapshotID))
	b.want("1")

	for _, atPause := range []bool{true, false} {
		clone := w.create(options{Template: snapshot.SnapshotID})
		_, err := clone.Pause(w.Context(), skerry.PauseOptions{FilesOnly: atPause})
		w.check(err)
		_, err = clone.tryResume(skerry.ConnectOptions{Reboot: !atPause})
		w.check(err)
		w.equal(clone.peek("digits"), "1")
		result, err := clone.tryPython("x")
		w.check(err)
		w.contains(result.Error, "not defined")
	}
}

func testTimelineOfAnIsolate(w world, template string) {
	b := w.createIsolate(template, withTimeline(options{}))
	b.forgottenAtEnd()
	b.add(1)
	b.add(2)
	w.equal(b.stepTree(), "0>1* 1>2* 2>3* 3>4* 4>5*")
	b.route("GET", "/timeline/5/diff", "").want(w, http.StatusOK, "digits", "-1", "+12")
	b.as(b.forkAt(3)).want("1")
	b.rewindTo(3)
	b.add(3)
	b.want("13")
	b.rewindTo(5)
	b.want("12")
}

func testWhatAnIsolateLacks(w world) {
	const advice = "use the template " + api.TemplateInterpreter
	b := w.create(options{Template: api.TemplateIsolateJS})
	_, err := b.Start(w.Context(), "true")
	w.contains(fmt.Sprint(err), "no commands", advice)
	_, err = b.Dial(w.Context(), 8000)
	w.contains(fmt.Sprint(err), "no ports", advice)
	port := w.http("GET", "/", "", api.HeaderSandboxID+": "+b.SandboxID, api.HeaderSandboxPort+": 8000")
	port.want(w, http.StatusBadGateway, "no ports", advice)
	w.contains(w.invoke("", "sandbox", "exec", b.SandboxID, "--", "true").stderr, advice)
	w.contains(w.invoke("", "forward", b.SandboxID, "0:8000").stderr, "no ports", advice)

	mounts := []api.VolumeMount{{Name: "any", Path: "/data"}}
	_, err = w.tryCreate(options{Template: api.TemplateIsolateJS, Volumes: mounts})
	w.refused(err, http.StatusBadRequest, "no volumes", advice)
	_, err = w.tryCreate(options{Template: api.TemplateIsolateJS, CPUCount: 2})
	w.refused(err, http.StatusBadRequest, "one CPU", advice)
	w.buildFails([]string{"on-an-isolate", "--from=" + api.TemplateIsolateJS, "--start-cmd=true"}, advice)
	linux := w.create(options{})
	w.refused(linux.Rollback(w.Context(), b.snapshot().SnapshotID), http.StatusConflict, "an isolate and a Linux sandbox")
}

func testOptionsOfAnIsolate(w world) {
	w = w.asTenant("with-one-isolate")
	w.skerry("tenants", "set", "with-one-isolate", "--max-sandboxes=1")
	opts := options{Template: api.TemplateIsolateJS, Name: "only", MemoryMB: 32, Env: map[string]string{"A": "b"}}
	b := w.create(opts)
	w.equal(b.info().MemoryMB, 32)
	w.contains(b.python("process.env.A + process.env.E2B_SANDBOX_ID"), "b"+b.SandboxID)
	w.equal(w.create(opts).SandboxID, b.SandboxID)
	_, err := w.tryCreate(options{Template: api.TemplateIsolatePython})
	w.refused(err, http.StatusTooManyRequests, "limit of 1 running")

	metrics, err := w.client.Metrics(w.Context(), b.SandboxID, time.Time{}, time.Time{})
	w.check(err)
	if last := metrics[len(metrics)-1]; last.MemTotal != 32<<20 || last.CPUCount != 1 {
		w.Errorf("its metrics are %+v", last)
	}
	w.check(b.SetTimeout(w.Context(), time.Second))
	w.eventually("its timeout ends it", func() bool { return b.state() == gone })
	logs := func() string { return w.skerry("sandbox", "logs", b.SandboxID) }
	w.eventually("its log says so", func() bool { return strings.Contains(logs(), "timeout") })
	w.contains(logs(), "started from template isolate-js", "ran code")
}

func testIsolatesOverMCP(w world) {
	call := func(tool, arguments string) string {
		const request = `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`
		return w.http("POST", "/mcp?session=one&idle=1m&template=isolate-js", fmt.Sprintf(request, tool, arguments),
			"Content-Type: application/json", "Accept: application/json, text/event-stream").body
	}
	w.contains(call("run_code", `{"code": "let x = 21"}`), "It is an isolate")
	w.contains(call("run_code", `{"code": "x *= 2"}`), `result:\n42`)
	w.contains(call("rewind_sandbox", "{}"), "Undid step")
	w.contains(call("run_code", `{"code": "x"}`), `result:\n21`)
	w.contains(call("run_command", `{"command": "true"}`), `"isError":true`, api.TemplateInterpreter)
}
