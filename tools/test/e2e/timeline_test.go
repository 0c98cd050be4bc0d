//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// withTimeline has the timeline of a sandbox on.
func withTimeline(opts options) options {
	if opts.Metadata == nil {
		opts.Metadata = map[string]string{}
	}
	opts.Metadata[api.MetadataTimeline] = "on"
	opts.Timeout = time.Hour
	return opts
}

// route calls one of the sandbox's routes with the key of its world.
func (b box) route(method, path, body string) reply {
	b.w.Helper()
	return b.w.http(method, "/sandboxes/"+b.SandboxID+path, body)
}

func (r reply) want(w world, status int, parts ...string) reply {
	w.Helper()
	if r.status != status {
		w.Fatalf("got %d %s, want %d", r.status, r.body, status)
	}
	w.contains(r.body, parts...)
	return r
}

func (b box) listSteps() (steps []api.TimelineStep) {
	b.w.Helper()
	b.w.check(json.Unmarshal([]byte(b.route("GET", "/timeline", "").want(b.w, http.StatusOK).body), &steps))
	return steps
}

// stepTree shows each step as PARENT>NUMBER, with a star if it is on the branch, and a ! if it has no checkpoint.
func (b box) stepTree() string {
	b.w.Helper()
	var words []string
	for _, step := range b.listSteps() {
		word := fmt.Sprint(step.Parent, ">", step.Step)
		if step.OnBranch {
			word += "*"
		}
		if !step.Checkpoint {
			word += "!"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (b box) rewindTo(step int) {
	b.w.Helper()
	b.route("POST", "/rewind", fmt.Sprintf(`{"step": %d}`, step)).want(b.w, http.StatusOK)
}

func (b box) forkAt(step int) box {
	b.w.Helper()
	var children []api.Forked
	answer := b.route("POST", "/fork", fmt.Sprintf(`{"step": %d, "timeout": 3600}`, step))
	b.w.check(json.Unmarshal([]byte(answer.want(b.w, http.StatusCreated, "sandboxID").body), &children))
	child, err := b.w.client.Get(b.w.Context(), children[0].Sandbox.SandboxID)
	b.w.check(err)
	return box{child, b.w}.forgottenAtEnd()
}

// forget kills the sandbox and deletes its timeline, which would stay in the store.
func (b box) forget() {
	b.w.Helper()
	b.route("DELETE", "", "")
	b.route("DELETE", "/timeline", "").want(b.w, http.StatusNoContent)
}

func (b box) forgottenAtEnd() box {
	b.w.atEnd(func(ctx context.Context) error {
		_ = b.Kill(ctx) // the test may have
		return b.w.client.Timeline(b.SandboxID).Delete(ctx)
	})
	return b
}

// peek reads a file, which is no step.
func (b box) peek(path string) string {
	b.w.Helper()
	answer := b.w.http("GET", "/files?path="+path, "",
		api.HeaderSandboxID+": "+b.SandboxID, api.HeaderAccessToken+": "+b.EnvdAccessToken)
	if answer.status == http.StatusNotFound {
		return gone
	}
	return strings.TrimSpace(answer.want(b.w, http.StatusOK).body)
}

// storedSteps returns the names of a region's stored steps and of their checkpoints.
func (w world) storedSteps(region string) (steps, checkpoints []string) {
	steps, err := filepath.Glob(filepath.Join(w.storeDir(region), "timelines/*/*/*.step"))
	w.check(err)
	checkpoints, err = filepath.Glob(filepath.Join(w.storeDir(region), "snapshots/*/step-*"))
	w.check(err)
	return steps, checkpoints
}

func (w world) awaitStoredSteps(region string, steps, checkpoints int) {
	w.Helper()
	w.eventually(fmt.Sprintf("%s stores %d steps and %d checkpoints", region, steps, checkpoints), func() bool {
		gotSteps, gotCheckpoints := w.storedSteps(region)
		return len(gotSteps) == steps && len(gotCheckpoints) == checkpoints
	})
}

func testRewindsAndForksOfSteps(w world) {
	b := w.create(withTimeline(options{Template: api.TemplateInterpreter, Env: map[string]string{"A": "set"}}))
	b.forgottenAtEnd()
	w.equal(b.route("GET", "/timeline", "").body, "[]\n")
	b.python("x = 1")
	b.sh("echo two >file")
	b.python("x = 3; open('file', 'w').write('three')")
	w.equal(b.stepTree(), "0>1* 1>2* 2>3*")
	b.route("GET", "/timeline/3/diff", "").want(w, http.StatusOK, "-two\n+three")
	b.route("GET", "/timeline/2", "").want(w, http.StatusOK, "echo two")

	b.rewindTo(2)
	w.equal(b.route("GET", "/timeline", "").header.Get(api.HeaderStep), "2")
	w.equal(b.python("import os; x, open('file').read(), os.environ['A']"), `(1, 'two\n', 'set')`)
	w.equal(b.diff(""), "[added file]")
	w.equal(b.stepTree(), "0>1* 1>2* 2>3 2>4*")
	b.pause()
	w.equal(b.stepTree(), "0>1* 1>2* 2>3 2>4*")
	b.rewindTo(3)
	w.equal(b.python("x"), "3")
	b.pause()
	b.resume().sh("true")
	w.equal(b.stepTree(), "0>1* 1>2* 2>3* 2>4 3>5* 5>6*")

	first := b.route("GET", "/timeline?limit=4&brief=true", "")
	rest := b.route("GET", "/timeline?limit=4&nextToken="+first.header.Get(api.HeaderNextToken), "")
	w.equal(fmt.Sprint(strings.Count(first.body, `"step"`), strings.Count(rest.body, `"step"`)), "4 2")
	w.equal(rest.header.Get(api.HeaderNextToken), "")
	testBadSteps(b)
	w.equal(b.stepTree(), "0>1* 1>2* 2>3* 2>4 3>5* 5>6*")

	now := b.fork(1)[0].forgottenAtEnd()
	w.equal(now.stepTree(), b.stepTree())
	now.forget()

	// The last step keeps its checkpoint, though a kill follows at once.
	b.sh("echo last >file")
	w.check(b.Kill(w.Context()))
	b.route("POST", "/rewind", `{"step": 1}`).want(w, http.StatusNotFound, "fork it from a step")
	last := b.forkAt(7)
	w.equal(last.peek("file"), "last")
	last.forget()
	child := b.forkAt(2)
	w.equal(child.python("x"), "1")

	b.forget()
	b.route("GET", "/timeline", "").want(w, http.StatusNotFound)
	b.route("POST", "/fork", `{"step": 1}`).want(w, http.StatusNotFound)
	w.awaitStoredSteps("sjc", 4, 4) // the source's 0 to 2, and the child's 3
	child.rewindTo(0)
	w.equal(child.peek("file"), gone)
	w.equal(child.stepTree(), "0>1 1>2 2>3")
}

func testBadSteps(b box) {
	w := b.w
	for _, body := range []string{`{"step": -1}`, `{"step": "2"}`, `{"step": 1.5}`, `{"step": 1e30}`} {
		b.route("POST", "/rewind", body).want(w, http.StatusBadRequest, "step")
		b.route("POST", "/fork", body).want(w, http.StatusBadRequest, "step")
	}
	b.route("POST", "/rewind", "").want(w, http.StatusBadRequest, "step")
	b.route("GET", "/timeline/two/diff", "").want(w, http.StatusBadRequest, "whole number")
	b.route("GET", "/timeline/99/diff", "").want(w, http.StatusNotFound, "no step 99")
	b.route("POST", "/rewind", `{"step": 99}`).want(w, http.StatusNotFound, "no step 99")
	b.route("POST", "/fork", `{"step": 99}`).want(w, http.StatusNotFound, "no step 99")
	b.route("DELETE", "/timeline", "").want(w, http.StatusConflict, "kill the sandbox first")

	box{b.Sandbox, w.asTenant("stranger")}.route("GET", "/timeline", "").want(w, http.StatusNotFound)
	_, err := w.tryCreate(options{Metadata: map[string]string{api.MetadataTimeline: "yes"}})
	w.refused(err, http.StatusBadRequest, "on or off")
	plain := w.create(options{})
	plain.route("GET", "/timeline", "").want(w, http.StatusConflict, "skerry.timeline=on")
	plain.route("POST", "/rewind", `{"step": 0}`).want(w, http.StatusConflict, "skerry.timeline=on")
	w.check(plain.Kill(w.Context()))
}

func TestTimelineInOneRegion(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0", "--timeline-retention=20s")
	w.run("restarts, reboots and a loss of power", testTimelineThroughRestarts)
	w.run("a call in flight at a restart", testACallInFlightAtARestart)
	w.run("the quota", testTimelineQuota)
	w.run("thinning and retention", testThinning)
	w.awaitNothingSaved("sjc")
}

func testTimelineThroughRestarts(w world) {
	b := w.create(withTimeline(options{})).forgottenAtEnd()
	name := w.busyNode()
	b.sh("echo one >file")
	b.sh("echo two >file")
	b.rewindTo(1)
	w.equal(b.stepTree(), "0>1* 1>2")
	w.signal(syscall.SIGKILL, name)
	w.restart(name)
	w.eventually("the node answers", func() bool { return b.route("GET", "/timeline", "").status == http.StatusOK })
	b.sh("echo three >file")
	w.reboot(name)
	b.sh("echo four >file")
	w.equal(b.stepTree(), "0>1* 1>2 1>3* 3>4*")

	w.reboot(name, "--hard")
	w.eventually("it is paused at the reboot", func() bool { return b.state() == api.StatePaused })
	w.equal(b.stepTree(), "0>1* 1>2 1>3* 3>4")
	b.rewindTo(4)
	w.equal(b.sh("cat file"), "four")
	w.equal(b.stepTree(), "0>1* 1>2 1>3* 3>4* 4>1001*")
}

func testTimelineQuota(w world) {
	w.skerry("tenants", "set", "small", "--max-stored-bytes=20000000")
	tenant := w.asTenant("small")
	b := tenant.create(withTimeline(options{})).forgottenAtEnd()
	b.sh("head -c 24M /dev/urandom >large")
	var last api.TimelineStep
	w.eventually("a step goes without its checkpoint", func() bool {
		b.sh("true")
		steps := b.listSteps()
		last = steps[len(steps)-1]
		return !last.Checkpoint
	})
	w.contains(last.CheckpointNote, "limit of stored bytes")
	_, err := tenant.client.Timeline(b.SandboxID).Rewind(w.Context(), last.Step)
	w.refused(err, http.StatusConflict, "limit of stored bytes")
	w.refused(b.tryPause(), http.StatusTooManyRequests, "stored bytes")
	b.rewindTo(1)
	b.forget()
	tenant.create(options{}).pause()
}

func testThinning(w world) {
	w.awaitStoredSteps("sjc", 0, 0)
	b := w.create(withTimeline(options{}))
	for step := 1; step <= 155; step++ {
		w.equal(b.upload("file", strings.NewReader(fmt.Sprint(step))), http.StatusOK)
	}
	w.eventually("the record has the last step", func() bool { return !b.listSteps()[54].Checkpoint })
	b.route("POST", "/rewind", `{"step": 55}`).want(w, http.StatusConflict, "thinned out")
	for _, step := range []int{10, 56} {
		b.rewindTo(step)
		w.equal(b.peek("file"), step)
	}
	w.awaitStoredSteps("sjc", 156, 106)

	copied := filepath.Join(w.TempDir(), "copy")
	w.skerry("store", "copy", w.storeDir("sjc"), copied)
	logs, err := os.ReadDir(filepath.Join(copied, "timelines"))
	w.check(err)
	w.equal(len(logs), 1)

	w.check(b.Kill(w.Context()))
	w.equal(len(b.listSteps()), 155)
	w.awaitStoredSteps("sjc", 0, 0)
	b.route("GET", "/timeline", "").want(w, http.StatusNotFound)
}

func TestTimelineAcrossRegions(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--schedulers=1", "--nodes=2", "--pool=0")
	w.run("moves", testTimelineMoves)
	w.run("a failover", testTimelineFailover)
}

func testTimelineMoves(w world) {
	regions := map[string]string{api.MetadataRegions: "sjc,fra"}
	source := w.create(withTimeline(options{Location: seattle, Metadata: regions}))
	source.sh("echo one >file")
	b := source.forkAt(1)
	source.forget()
	b.sh("echo two >file")
	home := w.busyNode()
	w.skerry("node", "drain", home)
	w.skerry("node", "undrain", home)
	b.sh("echo three >file")

	b.route("POST", "/migrate", `{"region": "sin"}`).want(w, http.StatusConflict)
	b.route("POST", "/migrate", `{"region": "fra"}`).want(w, http.StatusOK)
	w.awaitStoredSteps("sjc", 0, 0)
	w.awaitStoredSteps("sin", 0, 0)
	b.route("GET", "/timeline/2/diff", "").want(w, http.StatusOK, "-one\n+two")
	b.rewindTo(1)
	w.equal(b.sh("cat file"), "one")
	w.equal(b.stepTree(), "0>1* 1>2 2>3 1>4*")

	// A gateway that has never seen it finds the timeline in a region that its ID does not name.
	w.check(b.Kill(w.Context()))
	w.signal(syscall.SIGKILL, "gateway")
	w.restart("gateway")
	w.awaitHealthy("fra")
	child := b.forkAt(3)
	w.equal(child.Region+" "+child.peek("file"), "fra three")
	child.forget()
	b.forget()
	w.awaitStoredSteps("fra", 0, 0)
}

func testTimelineFailover(w world) {
	b := w.create(withTimeline(durable(seattle)))
	b.sh("echo one >file")
	b.checkpoint()
	b.sh("echo two >file")
	b.sh("echo three >file")
	b.rewindTo(2)
	b.sh("echo lost >file")
	w.equal(b.stepTree(), "0>1* 1>2* 2>3 2>4*")
	w.awaitStoredSteps("fra", 4, 4) // in one log, however many checkpoints have come

	w.signal(syscall.SIGKILL, "sjc")
	w.eventually("fra has taken over", func() bool {
		now, err := w.client.Get(w.Context(), b.SandboxID)
		return err == nil && now.Region == "fra"
	})
	_, err := b.trySh("true")
	_, isRewound := skerry.RewoundTo(err)
	w.equal(isRewound, true)
	w.equal(b.sh("cat file"), "two")
	w.equal(b.stepTree(), "0>1* 1>2* 2>3 2>1001*")
	b.rewindTo(3)
	w.equal(b.peek("file"), "three")

	w.restart("sjc")
	w.awaitHealthy("sjc")
	b.forget()
	for _, region := range []string{"sjc", "fra", "sin"} {
		w.awaitStoredSteps(region, 0, 0)
	}
}
