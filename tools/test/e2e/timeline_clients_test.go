//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
)

// retitle would change a terminal's title.
const retitle = "\x1b]0;mine\a"

// testTimelineClients goes through one timeline with the Go client, the command and the console.
// Its steps 1 and 4 are on the branch, and 2 and 3 are undone.
func testTimelineClients(w world) {
	id := strings.TrimSpace(w.skerry("sandbox", "create", "--timeline", "--offline", "--timeout=1h"))
	sandbox, err := w.client.Get(w.Context(), id)
	w.check(err)
	b := box{Sandbox: sandbox, w: w}
	w.check(b.WriteFile(w.Context(), "notes", []byte("one\n"+hostile+"\n")))
	b.python(fmt.Sprintf("x = 2; text = %q; print(text); open('notes', 'w').write('two\\n' + text)", hostile+retitle))
	b.sh("getent hosts refused.test; echo " + "'" + retitle + "'; exit 3")
	w.equal(w.skerry("timeline", "rewind", id, "1"), "")
	w.equal(b.python("'x' in dir()"), "False")

	w.run("in Go", func(w world) { testTimelineInGo(w, id) })
	w.run("in the command", func(w world) { testTimelineCommand(w, id) })
	w.check(b.Kill(w.Context()))
	w.run("exported", func(w world) { testTimelineExport(w, id) })
	w.run("in the console", func(w world) {
		plain := w.create(options{Template: api.TemplateBase, Timeout: time.Hour})
		w.browse(chromium, "timeline.test.cjs", w.url(),
			map[string]string{"Ended": id, "Plain": plain.SandboxID, "Hostile": hostile})
	})
	w.skerry("timeline", "delete", id)
	w.contains(w.invoke("", "timeline", id).stderr, "was not found")
}

func testTimelineInGo(w world, id string) {
	timeline := w.client.Timeline(id)
	var steps []string
	for step, err := range timeline.Steps(w.Context()) {
		w.check(err)
		steps = append(steps, fmt.Sprintf("%d<%d %s %v", step.Step, step.Parent, step.Kind, step.OnBranch))
	}
	w.equal(steps, []string{"1<0 write true", "2<1 cell false", "3<2 command false", "4<1 cell true"})
	outline, err := timeline.Outline(w.Context())
	w.check(err)
	w.equal(fmt.Sprint(len(outline.Steps), outline.Current, outline.Steps[1].Stdout), "4 4")
	_, err = timeline.Rewind(w.Context(), 99)
	w.refused(err, http.StatusNotFound, "no step 99")
	w.refused(timeline.Delete(w.Context()), http.StatusConflict)
}

func testTimelineCommand(w world, id string) {
	list, shown := w.skerry("timeline", id), w.skerry("timeline", "show", id, "3")
	w.contains(list, "exit 3", "undone", "current, follows 1", `\x1b]0;mine`)
	w.contains(shown, "Step 3, after step 2", `\x1b]0;mine`, "refused.test, refused")
	asJSON := w.skerry("timeline", id, "--json")
	w.lacks(list+shown+asJSON, "\x1b")
	var steps []api.TimelineStep
	w.check(json.Unmarshal([]byte(asJSON), &steps))
	w.equal(steps[1].Stdout, hostile+retitle+"\n")

	w.contains(w.skerry("timeline", "diff", id, "2"), "-one\n", "+two\n", retitle)
	onTerminal := w.openConsole("timeline", "diff", id, "2")
	onTerminal.enter("", `\u202e\x1b]0;mine\a`)
	onTerminal.wantEnd(0)

	child, err := w.client.Get(w.Context(), strings.TrimSpace(w.skerry("timeline", "fork", id, "2")))
	w.check(err)
	w.atEnd(child.Kill)
	w.equal(box{Sandbox: child, w: w}.python("x"), "2")

	for args, refusal := range map[string]string{
		"show " + id + " two": "not a step's number",
		"diff " + id + " 99":  "no step 99",
		id + " diff 2":        "first a subcommand",
	} {
		got := w.invoke("", append([]string{"timeline"}, strings.Fields(args)...)...)
		w.equal(got.code, 1)
		w.contains(got.stderr, refusal)
	}
}

// testTimelineExport reads the file with another SQLite than the one that has written it.
func testTimelineExport(w world, id string) {
	path := filepath.Join(w.TempDir(), "a run.db")
	w.contains(w.skerry("timeline", "export", id, path), "4 steps")
	const read = `
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
for query in sys.argv[2:]:
    print(db.execute(query).fetchall())`
	got := w.exec("python3", "-c", read, path,
		"PRAGMA integrity_check",
		"PRAGMA user_version",
		"SELECT current_step FROM timeline",
		"SELECT step, parent, exit_code, on_branch FROM steps WHERE step > 2",
		"SELECT step, change FROM files WHERE path = '/home/user/notes'",
		"SELECT step FROM diffs WHERE patch LIKE '%+two%'",
		"SELECT DISTINCT step, allowed FROM connections WHERE name = 'refused.test'")
	w.equal(strings.Split(strings.TrimSpace(got), "\n"), []string{
		"[('ok',)]", "[(1,)]", "[(4,)]", "[(3, 2, 3, 0), (4, 1, 0, 1)]",
		"[(1, 'added'), (2, 'changed')]", "[(2,)]", "[(3, 0)]",
	})
}
