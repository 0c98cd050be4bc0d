//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/work"
)

// A checkout is a user's repository, with one commit and uncommitted changes.
type checkout struct {
	w   world
	dir string
}

func (w world) newCheckout() checkout {
	c := checkout{w, w.TempDir()}
	c.sh(`git init -qb main; mkdir src; echo one >src/a; echo .env >.gitignore; head -c 300000 /dev/urandom >big
		git add .; git commit -qm first; echo two >>src/a; echo mine >notes; echo secret >.env`)
	return c
}

func (c checkout) sh(script string) string {
	c.w.Helper()
	const identity = "export GIT_AUTHOR_NAME=u GIT_COMMITTER_NAME=u EMAIL=u@example.com GIT_CONFIG_GLOBAL=/dev/null\n"
	return strings.TrimSpace(c.w.exec("sh", "-ec", `cd "$0"; `+identity+script, c.dir))
}

// args are those of a run of a script.
func (c checkout) args(script string, flags ...string) []string {
	return append(append([]string{"work", c.dir, "-t", api.TemplateBase}, flags...), "--", "sh", "-c", script)
}

type workOutcome struct {
	SandboxID, Stdout, Problem string
	ExitCode                   int
	Work                       work.Report
}

func (c checkout) run(script string, flags ...string) (o workOutcome) {
	c.w.Helper()
	got := c.w.invoke("", c.args(script, append(flags, "--json")...)...)
	c.w.check(json.Unmarshal([]byte(got.stdout), &o))
	c.w.equal(o.Problem, "")
	return o
}

func (w world) snapshotIDs() (ids []string) {
	for snapshot, err := range w.client.Snapshots(w.Context(), "") {
		w.check(err)
		ids = append(ids, snapshot.SnapshotID)
	}
	return ids
}

// testWork is the short path. Package gitsync tests the kinds of repository, and hostile results.
func testWork(w online) {
	c, token := w.newCheckout(), w.newSecret("agent")
	w.Cleanup(func() { w.check(w.command(context.Background(), program, "work", c.dir, "--forget").Run()) })
	const look = "git status --porcelain; git rev-parse HEAD; cksum .git/index .git/config"
	before, others := c.sh(look), w.listed()

	got := w.invoke("typed", "work", c.dir+"/src", "-t", "base", "--secret", "agent=api.test", "-b", "done", "--",
		"sh", "-c", `git status --porcelain; test -e ../.env || echo no secret
		curl -so /dev/null https://api.test/model; curl -s https://other.test
		cat >b; git add b; git commit -qm 'Add b'; echo left >"$(printf '\033[2J')"; echo x >.lfsconfig; exit 3`)
	w.equal(got.code, 3)
	w.equal(got.stdout, " M src/a\n?? notes\nno secret\n")
	w.contains(got.stderr, "branch done, with 1 commit", "other.test", `"src/.lfsconfig"`, "--fetch")
	w.lacks(got.stderr, "\x1b")
	w.contains(w.net.take(), "https api.test/model Bearer "+token)
	w.equal(c.sh("git diff --name-only done~3 done~2; git log -1 --format=%s done~; git show done:src/b"),
		"notes\nsrc/a\nAdd b\ntyped")
	w.equal(c.sh(look), before)

	// The second run has neither the first one's files nor its secret.
	c.sh("echo three >>src/a")
	second := c.run("ls src; curl -s https://api.test/again; tail -n 1 src/a")
	w.equal(second.Stdout, "a\nthree\n")
	w.equal(second.Work.Branch, "")
	w.lacks(w.net.take(), token)
	if second.Work.SentBytes > 2000 {
		w.Errorf("the second run sent %d bytes", second.Work.SentBytes)
	}
	w.equal(w.listed(), others)
}

// A relay passes connections to the gateway, counts what clients send, and can be cut.
type relay struct {
	sent atomic.Int64
	cut  context.CancelFunc
}

func (r *relay) Write(p []byte) (int, error) {
	r.sent.Add(int64(len(p)))
	return len(p), nil
}

// throughRelay returns a world whose commands use one.
func (w world) throughRelay() (world, *relay) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	ctx, cut := context.WithCancel(w.Context())
	context.AfterFunc(ctx, func() { listener.Close() })
	r, gateway := &relay{cut: cut}, strings.TrimPrefix(w.url(), "http://")
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", gateway)
			if err != nil {
				client.Close()
				continue
			}
			context.AfterFunc(ctx, func() { client.Close(); server.Close() })
			go func() { _, _ = io.Copy(server, io.TeeReader(client, r)); server.Close() }()
			go func() { _, _ = io.Copy(client, server); client.Close() }()
		}
	}()
	other := *w.deployment
	other.env = maps.Clone(w.env)
	other.env["E2B_API_URL"] = "http://" + listener.Addr().String()
	return world{w.T, &other}, r
}

func TestWorkOutlivesFailures(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	for _, test := range []struct {
		name string
		run  func(world)
	}{
		{"later runs", testLaterWork},
		{"a terminal and signals", testInterruptedWork},
		{"a lost client", testLostWork},
		{"refusals", testRefusedWork},
	} {
		w.run(test.name, func(w world) {
			test.run(w)
			w.equal(w.listed(), []string{})
		})
	}
}

func testLaterWork(w world) {
	w, wire := w.throughRelay()
	c := w.newCheckout()
	c.sh("head -c 20000000 /dev/urandom >large")
	sent := func(after string) int64 {
		o := c.run("cksum large src/a; git log --format=%s")
		w.equal(strings.TrimSpace(o.Stdout), c.sh("cksum large src/a; git log --format=%s"))
		w.equal(len(w.snapshotIDs()), 1)
		bytes := wire.sent.Swap(0)
		w.Logf("%s: %d bytes on the wire, %d of the repository", after, bytes, o.Work.SentBytes)
		return bytes
	}
	w.equal(sent("at first") > 20e6, true)
	c.sh("echo more >>large; git add .; git commit -q --amend -m rewritten")
	w.equal(sent("after an amend") < 100e3, true)
	w.check(w.client.DeleteSnapshot(w.Context(), w.snapshotIDs()[0]))
	w.equal(sent("without the snapshot") > 20e6, true)

	c.sh("echo four >>src/a")
	var runs sync.WaitGroup
	for _, name := range []string{"x", "y"} {
		runs.Go(func() {
			if out, err := w.prepare(c.args("echo "+name+" >new", "-b", name)...).CombinedOutput(); err != nil {
				w.Errorf("%v: %s", err, out)
			}
		})
	}
	runs.Wait()
	w.equal(c.sh("git show x:new y:new; git fsck --no-dangling"), "x\ny")
	w.equal(c.run("true", "--cpus=3", "--memory-mb=512").Work.SentBytes > 20e6, true)
	recorded := c.run("echo step >new", "--timeline")
	w.contains(w.exec("sh", "-c", `curl -fsS -H "X-API-Key: $E2B_API_KEY" "$E2B_API_URL/sandboxes/$0/timeline"`,
		recorded.SandboxID), "echo step")
	w.skerry("work", c.dir, "--forget")
	w.equal(len(w.snapshotIDs()), 0)
}

func testInterruptedWork(w world) {
	c := w.newCheckout()
	const script = "echo work >new; echo began; exec sleep 600"
	cmd, _ := w.begin(c.args(script, "-b", "signalled")...)
	w.check(cmd.Process.Signal(syscall.SIGTERM))
	w.equal(w.exitCode(cmd), 143)
	w.equal(w.invoke("", c.args(script, "-b", "late", "--timeout=1s")...).code, 124)

	terminal := w.openConsole(c.args("stty size; "+script, "-b", "typed")...)
	terminal.enter("", "30 100\r\nbegan")
	terminal.enter("\x03", "The work is on the branch typed")
	terminal.wantEnd(130)
	w.equal(c.sh("git show signalled:new typed:new; git rev-parse -q --verify late >/dev/null"), "work\nwork")
}

var fetchHint = regexp.MustCompile(`--fetch (\w+)`)

func testLostWork(w world) {
	c := w.newCheckout()
	relayed, wire := w.throughRelay()
	const script = "echo work >new; echo began; until [ -e /tmp/go ]; do sleep 0.1; done; echo more >>new"
	cmd := relayed.prepare(c.args(script)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	w.check(errors.Join(err, cmd.Start()))
	_, err = bufio.NewReader(stdout).ReadString('\n')
	w.check(err)
	wire.cut()
	w.equal(w.exitCode(cmd), 125)
	w.contains(stderr.String(), "is kept")
	id := fetchHint.FindStringSubmatch(stderr.String())[1]

	w.contains(w.invoke("", "work", c.dir, "--fetch", "nosuchsandbox").stderr, "not found")
	w.contains(w.invoke("", "work", c.dir, "--fetch", id, "-b", "early").stderr, "still running", "is kept")
	w.skerry("sandbox", "exec", id, "sh", "-c", "touch /tmp/go; while pgrep -f '^sh -c echo work' >/dev/null; do :; done")
	w.skerry("sandbox", "pause", id)
	w.skerry("work", c.dir, "--fetch", id, "-b", "whole")
	w.equal(c.sh("git show early:new whole:new"), "work\nwork\nmore")
}

func testRefusedWork(w world) {
	c := w.newCheckout()
	refused := func(cause string, args ...string) string {
		w.Helper()
		got := w.invoke("", args...)
		w.equal(got.code, 125)
		w.contains(got.stderr, cause)
		return got.stderr
	}
	refused("git init", "work", w.TempDir(), "--", "true")
	refused("then --", "work", c.dir, "true")
	refused("exists", c.args("true", "-b", "main")...)
	refused("does not exist", c.args("true", "--secret", "missing=api.test")...)

	b := w.create(options{
		Metadata: map[string]string{api.MetadataName: "mine"}, AutoPause: true, AutoResume: true, Offline: true,
		Network: api.Network{AllowPublicTraffic: new(false)},
	})
	refused("choose another", c.args("true", "-m", api.MetadataName+"=mine")...)
	refused("not started by", "work", c.dir, "--fetch", b.SandboxID)
	b.sh("sudo rm /usr/bin/git")
	snapshot, err := b.Snapshot(w.Context(), skerry.SnapshotOptions{})
	w.check(errors.Join(err, b.Kill(w.Context())))
	refused("has no git", "work", c.dir, "-t", snapshot.SnapshotID, "--", "true")

	said := refused("--max-result-mb", c.args("head -c 3000000 /dev/urandom >huge", "--max-result-mb=1")...)
	id := fetchHint.FindStringSubmatch(said)[1]
	refused("was not sent", "work", w.newCheckout().dir, "--fetch", id)
	w.skerry("work", c.dir, "--fetch", id, "-b", "huge")
	w.equal(c.sh("git cat-file -s huge:huge"), "3000000")
	_, err = os.Stat(c.dir + "/huge")
	w.equal(errors.Is(err, os.ErrNotExist), true)
}
