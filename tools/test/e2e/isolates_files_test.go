//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// testFilesOfIsolates leaves E2B's file calls to python/test_isolate_files.py.
func testFilesOfIsolates(w world) {
	w = w.asTenant("with-files")
	w.run("cp", testCopyingWithAnIsolate)
	w.run("a full disk", testAnIsolatesDisk)
	w.run("steps", testStepsOfAnIsolatesFiles)
}

func testCopyingWithAnIsolate(w world) {
	b := w.create(options{Template: api.TemplateIsolateJS})
	source, target := filepath.Join(w.TempDir(), "project"), w.TempDir()
	script := w.putFile(source, "src/a b.js", "text")
	w.putFile(source, "empty", "")
	w.check(os.Chmod(script, 0o755))
	w.check(os.Symlink("empty", filepath.Join(source, "link")))

	w.contains(w.invoke("", "sandbox", "cp", source, b.SandboxID+":").stderr, "an isolate cannot have")
	w.skerry("sandbox", "cp", script, b.SandboxID+":project/alone.js")
	w.equal(b.diff(""), "[added project added project/alone.js added project/empty added project/src "+
		"added project/src/a b.js]")
	w.skerry("sandbox", "cp", b.SandboxID+":project", target)
	for name, text := range map[string]string{"src/a b.js": "text", "alone.js": "text", "empty": ""} {
		w.equal(w.fileText(target, "project", name), text)
	}
}

func testAnIsolatesDisk(w world) {
	w.skerry("templates", "set", "small-isolate", "--from="+api.TemplateIsolateJS, "--disk-mb=16")
	var b box
	w.eventually("the template is known", func() bool {
		var err error
		b, err = w.tryCreate(options{Template: "small-isolate"})
		return err == nil
	})
	w.check(b.WriteFile(w.Context(), "f", []byte("old")))
	w.refused(b.Upload(w.Context(), "f", noise(20<<20)), http.StatusInsufficientStorage, "at most 16 MB")
	w.equal(b.peek("f"), "old")

	large := bytes.Repeat([]byte("0123456789"), 1<<20)
	w.check(b.WriteFile(w.Context(), "large", large))
	result, err := b.tryPython(`import fs from "node:fs"; fs.writeFileSync("more", new Uint8Array(7 << 20))`)
	w.check(err)
	w.contains(result.Error, "ENOSPC", "at most 16 MB")
	b.pause()
	read, err := b.resume().ReadFile(w.Context(), "large")
	w.check(err)
	w.equal(bytes.Equal(read, large), true)
}

func testStepsOfAnIsolatesFiles(w world) {
	b := w.create(withTimeline(options{Template: api.TemplateIsolateJS})).forgottenAtEnd()
	diff := func(b box, step int) reply { return b.route("GET", fmt.Sprintf("/timeline/%d/diff", step), "") }
	const write = `(await import("node:fs")).writeFileSync("f", %s + "\n")`
	_, err := b.RunCell(w.Context(), skerry.Cell{
		Code: fmt.Sprintf(write, "process.env.API_KEY"), Env: map[string]string{"API_KEY": "from-the-call"},
	})
	w.check(err)
	diff(b, 1).want(w, http.StatusOK, "+++ b/home/user/f", "+[redacted]\n")
	b.python(fmt.Sprintf(write, `"two"`))

	// Both copies have the old contents, and know what in them is secret.
	child := b.forkAt(1)
	b.rewindTo(1)
	for _, b := range []box{b, child} {
		b.python(fmt.Sprintf(write, `"three"`))
		steps := b.listSteps()
		diff(b, int(steps[len(steps)-1].Step)).want(w, http.StatusOK, "-[redacted]\n+three\n")
	}
}
