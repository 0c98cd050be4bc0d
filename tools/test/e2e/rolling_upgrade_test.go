//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// It takes three regions for a sandbox to fail over without an operator.
var upgradedRegions = []struct{ name, near string }{{"sjc", seattle}, {"fra", paris}, {"sin", jakarta}}

// This follows docs/upgrades.md, from release 33eca20 to this one.
func TestRollingUpgradeFromTheFirstRelease(t *testing.T) {
	u := startUpgrade(t)
	u.checkEverything()
	u.skerry("backup", filepath.Join(t.TempDir(), "before"))

	u.install()
	for _, region := range upgradedRegions {
		for _, scheduler := range u.leaderLast(region.name) {
			u.replace(scheduler)
		}
	}
	for _, node := range []string{"-node-1", "-node-2"} {
		for _, region := range upgradedRegions {
			u.replace(region.name + node)
		}
	}
	u.replace("gateway")
	u.skerry("backup", filepath.Join(t.TempDir(), "after"))

	t.Log("resuming what has been paused all along")
	for _, old := range u.sandboxes {
		old.leftPaused.restore().wantState()
	}

	t.Log("using the templates that the old release lacked")
	for _, isolate := range u.eachIsolate(inSeattle) {
		isolate.pause()
		isolate.resume()
		isolate.want("1")
	}

	t.Log("moving a sandbox")
	fra := u.sandboxes["fra"]
	moved, err := fra.running.Migrate(t.Context(), "sjc")
	u.check(err)
	u.equal(moved.Region, "sjc")
	fra.running.wantState()

	t.Log("losing a region")
	checkpoint := fra.durable.checkpoint()
	u.signal(syscall.SIGKILL, "fra")
	u.equal(fra.durable.wantRewind().Equal(checkpoint.TakenAt), true)
	fra.durable.wantState()
	u.equal(fra.durable.events(), "[region-lost fra>sjc]")
	u.sandboxes["sjc"].durable.wantState()
}

// An upgrade is a world that the old release has started, and what that release has made in it.
type upgrade struct {
	world
	// installed is the path from which `skerry dev` starts each process.
	installed string
	// supervisor is the old release's command, which speaks to its own `skerry dev`.
	supervisor string

	sandboxes   map[string]oldSandboxes // by region
	interpreter box
	volume      volume
	mounter     box
	checks      int // how often checkEverything has run
}

// oldSandboxes are those that the old release has made in one region.
type oldSandboxes struct {
	running, durable box
	// paused is resumed and paused again after each step. leftPaused stays as the old release stored it.
	paused, leftPaused box
	snapshotID         string
}

// startOldWorld has the old release start `skerry dev`.
func startOldWorld(t *testing.T, flags ...string) *upgrade {
	old := oldRelease(t)
	prefix := t.TempDir()
	u := &upgrade{
		installed:  filepath.Join(prefix, "bin", "skerry"),
		supervisor: old,
		sandboxes:  map[string]oldSandboxes{},
	}
	// A copy, since `skerry dev` would follow a link to the path that it remembers.
	world{t, &deployment{}}.exec("sh", "-ec",
		`install -D "$1" "$0/bin/skerry"; ln -s "$(dirname "$1")/../lib" "$0/lib"`, prefix, old)
	u.world = startRelease(t, u.installed, "dev", append([]string{"--listen=127.0.0.1:0", "--pool=0"}, flags...)...)
	return u
}

func startUpgrade(t *testing.T) *upgrade {
	u := startOldWorld(t, "--regions=3", "--schedulers=3", "--nodes=2")
	for _, region := range upgradedRegions {
		ordinary := options{Location: region.near, Timeout: time.Hour}
		made := oldSandboxes{
			running:    u.createWithState(ordinary),
			durable:    u.createWithState(durable(region.near)),
			paused:     u.createWithState(ordinary),
			leftPaused: u.createWithState(ordinary),
		}
		made.snapshotID = made.running.snapshot().SnapshotID
		made.paused.pause()
		made.leftPaused.pause()
		u.sandboxes[region.name] = made
	}
	u.interpreter = u.create(options{Template: api.TemplateInterpreter, Timeout: time.Hour})
	u.interpreter.python("checks = 0")
	u.volume = u.world.volume("old", 0)
	opts := mounting(u.volume)
	opts.Timeout = time.Hour
	u.mounter = u.create(opts)
	return u
}

// install makes every process that starts from now on one of this release. Each finds its
// own release's gVisor and guest daemon beside its command, as if it had a host to itself.
func (u *upgrade) install() {
	u.check(os.Remove(u.installed))
	u.check(os.Symlink(program, u.installed))
}

// leaderLast returns the names of a region's schedulers.
func (u *upgrade) leaderLast(region string) (names []string) {
	leader := u.region(region).Leader
	for _, scheduler := range u.processes(region + "-scheduler") {
		if scheduler.Name != leader {
			names = append(names, scheduler.Name)
		}
	}
	u.equal(len(names), 2)
	return append(names, leader)
}

// replace restarts one process with this release, and checks the deployment that results.
func (u *upgrade) replace(name string) {
	u.restartUpgraded(name)
	u.checkEverything()
}

func (u *upgrade) restartUpgraded(name string) {
	u.Logf("replacing %s", name)
	u.equal(u.runsThisRelease(name), false)
	u.exec(u.supervisor, "dev", "restart", "--dir", u.dir, name)
	u.equal(u.runsThisRelease(name), true)
	u.skerry("wait")
}

func (u *upgrade) runsThisRelease(name string) bool {
	running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", u.processes(name)[0].PID))
	u.check(err)
	current, err := os.Stat(program)
	u.check(err)
	return os.SameFile(running, current)
}

func (u *upgrade) checkEverything() {
	u.checks++
	ids := idsOf(u.interpreter, u.mounter)
	for _, region := range upgradedRegions {
		old := u.sandboxes[region.name]
		u.checkOldSandboxes(old)
		u.checkNewSandboxes(region.name, region.near)
		ids = append(ids, idsOf(old.running, old.durable, old.paused, old.leftPaused)...)
	}
	u.equal(u.interpreter.python("checks += 1; checks"), u.checks)

	// The volume gains a line each time, which both its mount and the API have to show.
	lines := strings.TrimSpace(strings.Repeat("checked\n", u.checks))
	u.equal(u.mounter.sh("cd /mnt/old; echo checked >>log; cat log"), lines)
	u.equal(u.volume.read("/log"), lines)

	slices.Sort(ids)
	u.equal(u.listed(), ids)
}

func (u *upgrade) checkOldSandboxes(old oldSandboxes) {
	old.running.wantState()
	child := old.running.fork(1)[0]
	child.wantState()
	child.kill()

	old.durable.wantState()
	old.durable.checkpoint()
	u.equal(old.durable.events(), "[]") // it has never gone back in time

	old.paused.restore().wantState()
	old.paused.pause()
	u.equal(old.leftPaused.state(), api.StatePaused)

	clone := u.create(options{Template: old.snapshotID})
	clone.wantState()
	clone.kill()
}

func (u *upgrade) checkNewSandboxes(region, near string) {
	ordinary := u.createWithState(options{Location: near})
	u.equal(ordinary.Region, region)
	ordinary.forkPauseAndKill()

	replicated := u.createWithState(durable(near))
	u.equal(replicated.Durability.Standby != "", true)
	// Old nodes cannot run what a new one has started, so a region with no new node cannot be
	// the standby of such a sandbox. The create then goes on to the next region.
	mayGoElsewhere := u.runsThisRelease(region+"-node-1") && !u.runsThisRelease("fra-node-1")
	if !mayGoElsewhere {
		u.equal(replicated.Region, region)
	}
	replicated.forkPauseAndKill()
}

func (b box) forkPauseAndKill() {
	child := b.fork(1)[0]
	child.wantState()
	child.kill()
	b.pause()
	b.restore().wantState()
	b.kill()
}

// createWithState returns a sandbox with a file, shared memory and a process, for wantState to find.
func (w world) createWithState(opts options) box {
	w.Helper()
	b := w.create(opts)
	b.remember("1M")
	b.sh("echo file >file; WORD=process sleep infinity >/dev/null 2>&1 & echo $! >pid")
	return b
}

func (b box) wantState() {
	b.w.Helper()
	b.recall()
	b.w.equal(b.sh(`cat file; tr '\0' '\n' </proc/$(cat pid)/environ | grep ^WORD=`), "file\nWORD=process")
}

// restore resumes a sandbox from its snapshot, even if it is still frozen on its node.
func (b box) restore() box {
	b.w.Helper()
	resumed, err := b.tryResume(skerry.ConnectOptions{Timeout: time.Hour, BypassPool: true})
	b.w.check(err)
	return resumed
}

func (b box) kill() {
	b.w.Helper()
	b.w.check(b.Kill(b.w.Context()))
	b.w.equal(b.state(), gone)
}
