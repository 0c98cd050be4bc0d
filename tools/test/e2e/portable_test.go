//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
)

// testJavaScriptPackage tests sdk/js, the playground, and the snapshots that pass between those and a server.
func testJavaScriptPackage(w world) {
	others := w.create(options{Template: api.TemplateIsolateJS})
	w.run("portable snapshots", func(w world) { testPortableSnapshots(w.asTenant("porting")) })
	w = w.asTenant("playing")
	w.run("in Node.js", func(w world) { w.checkedByOpenAPI("E2B_API_URL").javascript("js/skerry.test.mjs") })
	w.run("in a page", func(w world) { w.browse(chromium, "package.test.cjs", w.url(), nil) })
	w.run("in the playground", func(w world) {
		w.browse(chromium, "playground.test.cjs", w.url(), map[string]string{"Hostile": hostile, "Others": others.SandboxID})
		events, err := w.admin.Audit(w.Context(), "playing", 1000)
		w.check(err)
		for _, action := range []string{"POST /console/api/isolates", "POST /console/api/sandboxes/:id/export"} {
			w.equal(slices.ContainsFunc(events, func(e api.AuditEvent) bool { return e.Action == action }), true)
		}
		w.equal(w.http("POST", "/console/api/isolates", "not a snapshot").status, http.StatusBadRequest)
		operator := "X-API-Key: " + w.env["SKERRY_ADMIN_KEY"]
		w.equal(w.http("POST", "/console/api/isolates?tenant=nobody", "", operator).status, http.StatusNotFound)
	})
	w.equal(len(w.listed()), 0)
}

func testPortableSnapshots(w world) {
	source := w.create(options{Template: api.TemplateIsolateJS, Env: map[string]string{"WHO": "source"}})
	source.python("let n = 41; const file = 'kept'; process.env.WHO")
	w.check(source.WriteFile(w.Context(), "kept", []byte("file")))
	var exported bytes.Buffer
	w.check(w.client.Isolates.Export(w.Context(), source.Sandbox, &exported))
	snapshot := exported.Bytes()

	_, compressed, _ := bytes.Cut(snapshot, []byte("\n"))
	inflater, err := gzip.NewReader(bytes.NewReader(compressed))
	w.check(err)
	records, err := io.ReadAll(inflater)
	w.check(err)
	w.equal(bytes.Contains(records, []byte(source.EnvdAccessToken)), false)

	target := w.create(options{Template: api.TemplateIsolateJS, Timeline: true, Env: map[string]string{"WHO": "copy"}})
	target.python("let old = 1")
	w.check(target.WriteFile(w.Context(), "old", nil))
	err = w.client.Isolates.Import(w.Context(), target.Sandbox, bytes.NewReader(snapshot[:len(snapshot)-1]))
	w.refused(err, http.StatusBadRequest)
	w.equal(target.python("old"), "1")
	w.check(w.client.Isolates.Import(w.Context(), target.Sandbox, bytes.NewReader(snapshot)))
	w.equal(target.python("[++n, typeof old, process.env.WHO, process.env.E2B_SANDBOX_ID].join()"),
		"42,undefined,copy,"+target.SandboxID)
	steps := target.listSteps()
	imported := steps[len(steps)-2]
	w.equal(fmt.Sprint(imported.Kind, " ", imported.Status, " ", imported.FileCount), "import ok 2")
	target.pause()
	target = target.resume()
	w.equal(target.python("n")+target.peek("kept"), "42file")

	_, err = w.client.Isolates.Create(w.Context(), strings.NewReader("skerry-isolate 1\n"), options{})
	w.refused(err, http.StatusBadRequest)
	w.equal(len(w.listed()), 2)
	other, err := w.client.Isolates.Create(w.Context(), bytes.NewReader(snapshot), options{})
	w.check(err)
	defer func() { w.check(other.Kill(w.Context())) }()
	result, err := other.RunCode(w.Context(), "n")
	w.check(err)
	w.equal(result.Value, "41")
}
