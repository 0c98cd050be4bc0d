package interp

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/tools/test/need"
)

func (f *fixture) createContext(body any) (c cellapi.Context) {
	f.Helper()
	f.must(json.Unmarshal(f.call("POST", "/contexts", body, 200), &c))
	return c
}

func (f *fixture) listContexts() (list []cellapi.Context) {
	f.Helper()
	f.must(json.Unmarshal(f.call("GET", "/contexts", "", 200), &list))
	return list
}

func (f *fixture) startIn(c cellapi.Context, code string) *reply {
	f.Helper()
	return f.send("POST", "/execute", object{"code": code, "context_id": c.ID})
}

func TestContexts(t *testing.T) {
	f := newFixture(t)
	dir := filepath.Join(f.home, "project")
	f.must(os.Mkdir(dir, 0o755))
	first := cellapi.Context{ID: "default-python", Language: "python", Cwd: f.home}
	node := cellapi.Context{ID: "default-javascript", Language: "javascript", Cwd: f.home}
	second := f.createContext(object{"cwd": "project", "language": "python"})
	if got := f.listContexts(); second.Cwd != dir || !slices.Equal(got, []cellapi.Context{first, node, second}) {
		t.Fatalf("contexts: %+v", got)
	}

	f.expect("x = 'first'", "")
	inSecond := f.startIn(second, "import os; y = 1\nf'{\"x\" in dir()} {os.getcwd()}'")
	if got := inSecond.finish(); got.value != "False "+dir {
		t.Errorf("second context: %+v", got)
	}

	busy := f.startIn(second, "print(); import time; time.sleep(600)")
	busy.until("stdout")
	f.expect("x", "first")
	f.call("POST", "/contexts/"+second.ID+"/restart", "", 200)
	if got := busy.finish(); got.err.Name != "StateLost" || !strings.Contains(got.err.Value, "restarted") {
		t.Errorf("cell during a restart: %+v", got)
	}
	if got := f.startIn(second, "'y' in dir()").finish(); got.value != "False" || got.count != 1 {
		t.Errorf("after a restart: %+v", got)
	}

	busy = f.startIn(second, "import os, time; print(os.getpid()); time.sleep(600)")
	var pid int
	_, err := fmt.Sscan(busy.until("stdout").Text, &pid)
	f.must(err)
	queued := f.startIn(second, "1")
	f.call("DELETE", "/contexts/"+second.ID, "", 200)
	for _, r := range []*reply{busy, queued} {
		if got := r.finish(); !strings.Contains(got.err.Value, "deleted") {
			t.Errorf("cell during a delete: %+v", got)
		}
	}
	if syscall.Kill(pid, 0) == nil {
		t.Error("the deleted context's kernel is still there")
	}
	f.call("POST", "/execute", object{"code": "1", "context_id": second.ID}, 404)

	f.call("DELETE", "/contexts/"+first.ID, "", 200)
	f.call("DELETE", "/contexts/"+node.ID, "", 200)
	if got := string(f.call("GET", "/contexts", "", 200)); got != "[]\n" {
		t.Errorf("contexts: %s", got)
	}
	f.must(f.WarmUp(t.Context()))
	f.expect("'x' in dir()", "False")
	if got := f.listContexts(); !slices.Equal(got, []cellapi.Context{first}) {
		t.Errorf("contexts: %+v", got)
	}
}

func TestAContextIsRootsWhereTheUserMayNotEnter(t *testing.T) {
	need.Root(t)
	const id = 54321
	f := newFixtureFor(t, "bash", func(c *Config) { c.User.UID, c.User.GID, c.User.Groups = id, id, []uint32{id + 1} })
	f.must(os.Chmod(filepath.Dir(f.home), 0o755))
	for _, dir := range []string{"open", "closed/inner", "group"} {
		f.write(dir+"/file", "")
	}
	f.must(os.Chmod(f.home+"/closed", 0o700))
	f.must(os.Chmod(f.home+"/group", 0o750))
	f.must(os.Chown(f.home+"/group", 0, id+1))
	f.must(os.Symlink("closed/inner", f.home+"/link"))
	for cwd, user := range map[string]string{
		"open": "tester", "group": "tester", "closed": "root", "closed/inner": "root", "link": "root",
	} {
		c := f.createContext(object{"language": "bash", "cwd": cwd})
		f.call("POST", "/contexts/"+c.ID+"/restart", "", 200)
		if got := f.startIn(c, "ls >/dev/null && echo $USER").finish(); got.stdout != user+"\n" {
			t.Errorf("in %s: %+v", cwd, got)
		}
	}
}

func TestEndedKernelsLeaveNoDescriptors(t *testing.T) {
	open := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		if err != nil {
			t.Fatal(err)
		}
		return len(entries)
	}
	f := newFixture(t, func(c *Config) { c.Env = append(c.Env, "PYTHONHOME=/nowhere") })
	f.run("1")
	before := open()
	for range 20 {
		f.expectError("1", "InterpreterUnavailable", "encodings")
	}
	// The margin is for HTTP connections.
	f.eventually("the descriptors are closed", func() bool { return open() < before+5 })
}

func TestMissingPython(t *testing.T) {
	f := newFixture(t, func(c *Config) { c.Python = "/nowhere/python3" })
	f.expectError("1", "InterpreterUnavailable", "/nowhere/python3")
	f.call("POST", "/contexts", "", 500)
	if got := f.listContexts(); len(got) != 2 {
		t.Errorf("contexts: %+v", got)
	}
	if f.Preload(t.Context()) == nil {
		t.Error("Preload succeeded")
	}
}

func TestBadRequests(t *testing.T) {
	f := newFixture(t)
	for range cellapi.MaxContexts {
		_, err := f.addSession(python, f.home, f.config.User)
		f.must(err)
	}
	for _, c := range []struct {
		route, body string
		status      int
		mention     string
	}{
		{"POST /execute", `{"code":`, 400, "invalid JSON"},
		{"POST /execute", `{"code":1}`, 400, "code"},
		{"POST /execute", `{}`, 400, "code is required"},
		{"POST /execute", `{"code":"` + strings.Repeat("x", cellapi.MaxRequestBytes) + `"}`, 413, "16 MiB"},
		{"POST /execute", `{"code":"1","context_id":"a","language":"python"}`, 400, "not both"},
		{"POST /execute", `{"code":"1","context_id":"a"}`, 404, "not found"},
		{"POST /execute", `{"code":"1","language":"cobol"}`, 400, "python, javascript, typescript, bash"},
		{"POST /execute", `{"code":"1","env_vars":{"A=B":""}}`, 400, "valid name"},
		{"POST /execute", `{"code":"1","env_vars":{"A":"\u0000"}}`, 400, "NUL"},
		{"POST /contexts", `{"language":"cobol"}`, 400, "unknown language"},
		{"POST /contexts", `{"cwd":"/nowhere"}`, 400, "not a directory"},
		{"POST /contexts", `{}`, 429, "32 contexts"},
		{"DELETE /contexts/a", ``, 404, "not found"},
		{"POST /contexts/a/restart", ``, 404, "not found"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		var got cellapi.Refusal
		f.must(json.Unmarshal(f.call(method, path, c.body, c.status), &got))
		if got.Code != c.status || !strings.Contains(got.Message, c.mention) {
			t.Errorf("%s %.60s: %+v, want a mention of %q", c.route, c.body, got, c.mention)
		}
	}
	f.must(f.Reseed(t.Context()))
	f.must(f.WarmUp(t.Context()))
	if f.defaultKernel() != nil {
		t.Error("a kernel was started with no cell to run")
	}
}

func TestPreloadLeavesNoTrace(t *testing.T) {
	t.Parallel()
	const look = "sorted(globals()), In[:-1], Out, _"
	want := newFixture(t).run(look)

	f := newFixture(t)
	f.must(f.Preload(t.Context()))
	f.must(f.Reseed(t.Context()))
	f.must(f.WarmUp(t.Context()))
	if got := f.expect(look, want.value); got.count != 1 || len(got.results) != 1 || got.stdout+got.stderr != "" {
		t.Errorf("first cell: %+v", got)
	}
	f.expect("import os, sys\n{'numpy', 'pandas', 'matplotlib.pyplot'} <= set(sys.modules)", "True")
	f.expect("len(os.listdir('/proc/self/task'))", "1")
	f.expect("import numpy\n(numpy.ones((500, 500)) @ numpy.ones((500, 500)))[0, 0].item()", "500.0")
	if got := f.expect("import matplotlib.pyplot as plt\nplt.plot([1]); plt.gcf().number", "1"); countPNGs(got) != 1 {
		t.Errorf("first plot: %d images", countPNGs(got))
	}

	f.expect("'mine'", "mine")
	f.must(f.WarmUp(t.Context()))
	if got := f.expect("_", "mine"); got.count != 7 {
		t.Errorf("after a warm-up the count is %d", got.count)
	}
}

func TestReseed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	// Two clones that were not reseeded would be left with the saved state.
	f.expect(`import numpy, random
def states(): return random.getstate(), numpy.random.get_state()[1].tolist()
def changed(): return [now != before for now, before in zip(states(), saved)]`, "")
	for _, c := range []struct{ code, changed string }{
		{"", "[True, True]"},
		{"random.random(); numpy.random.rand()", "[True, True]"},
		{"random.seed(1)", "[False, True]"},
		{"numpy.random.seed(1); numpy.random.rand()", "[False, False]"},
		{"random.seed()", "[True, False]"},
	} {
		f.expect(c.code+"\nsaved = states()", "")
		f.must(f.Reseed(t.Context()))
		f.expect("changed()", c.changed)
	}

	busy := f.start("saved = states(); print()\n" + untilFile("go"))
	busy.until("stdout")
	f.must(f.Reseed(t.Context()))
	f.touch("go")
	busy.finish()
	f.expect("changed()", "[True, False]")
}
