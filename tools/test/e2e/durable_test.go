//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// durable has only the checkpoints that a test asks for, unless it gives an interval.
func durable(location string, metadata ...string) options {
	opts := options{Location: location, Timeout: time.Hour, Metadata: map[string]string{api.MetadataDurable: "1h"}}
	for pair := range slices.Chunk(metadata, 2) {
		opts.Metadata[pair[0]] = pair[1]
	}
	return opts
}

func (b box) info() *skerry.Sandbox {
	b.w.Helper()
	now, err := b.w.client.Get(b.w.Context(), b.SandboxID)
	b.w.check(err)
	return now
}

func (b box) checkpoint() *api.Checkpoint {
	b.w.Helper()
	now, err := b.Checkpoint(b.w.Context())
	b.w.check(err)
	return now.Durability.Checkpoint
}

// events returns each as "type from>region".
func (b box) events() (texts []string) {
	b.w.Helper()
	events, err := b.Events(b.w.Context())
	b.w.check(err)
	for _, e := range events {
		texts = append(texts, fmt.Sprintf("%s %s>%s", e.Type, e.From, e.Region))
	}
	return texts
}

func (b box) awaitStandby(region string) {
	b.w.Helper()
	b.w.eventually("the standby is "+region, func() bool {
		now, err := b.w.client.Get(b.w.Context(), b.SandboxID)
		return err == nil && now.Durability.Standby == region
	})
}

// awaitAnswer is for after a fault, during which a call that was in flight may fail.
func (b box) awaitAnswer(script string) (output string) {
	b.w.Helper()
	b.w.eventually("the sandbox answers", func() bool {
		var err error
		output, err = b.trySh(script)
		return err == nil
	})
	return output
}

// stoodStill prints 1 if the times in the file ticks have a gap of seconds.
const stoodStill = `sleep 0.5; awk 'NR > 1 && $1 - last >= 3 { gap = 1 } { last = $1 } END { print gap }' ticks`

// The tests that wait for leases do so side by side.

func TestDurable(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--schedulers=1", "--nodes=2", "--pool=0")
	w.run("residency", testResidency)
	w.run("only a sandbox that has run is saved", testIdleCheckpoints)
	w.run("a lost region", testLostRegion)
	w.run("a lost node, and a crash", testLostNode)
	w.run("a region's nodes reboot", testRebootWithStandby)
	w.run("moves", testMoves)
	w.run("drains", testDrains)
	w.run("a private region", testPrivateRegion)
	w.awaitNothingKept()
}

func testResidency(w world) {
	for _, interval := range []string{"", "10", "500ms", "25h", "-1s", "true"} {
		_, err := w.tryCreate(durable(paris, api.MetadataDurable, interval))
		w.refused(err, http.StatusBadRequest, "such as 10s")
	}
	_, err := w.create(options{}).Checkpoint(w.Context())
	w.refused(err, http.StatusConflict, "not durable")

	alone := w.create(durable(paris, api.MetadataRegions, " FRA"))
	w.equal(alone.Durability.Survives, api.SurvivesNode)
	w.contains(alone.Durability.Note, "fra is the only one", "its node and no more")
	alone.checkpoint()
	_, err = alone.Migrate(w.Context(), "sjc")
	w.refused(err, http.StatusConflict, "may not be in region sjc")
	_, err = alone.Migrate(w.Context(), "atlantis")
	w.refused(err, http.StatusBadRequest, "the regions are fra, sin, sjc")
	w.equal(slices.Concat(w.storedData("sjc"), w.storedData("sin")), "[]")

	w.skerry("tenants", "set", "bound", "--regions", "Fra,sin")
	tenant, _ := w.newKey("--tenant=bound")
	_, err = tenant.tryCreate(durable(paris, api.MetadataRegions, "sjc"))
	w.refused(err, http.StatusBadRequest, "may use only fra, sin")
	b := tenant.create(durable(seattle))
	w.equal(b.Region+" "+b.Durability.Standby, "fra sin") // sjc is nearer for both
	w.equal(w.storedData("sjc"), "[]")

	// A shorter list takes both the sandbox and its checkpoints out of a region.
	b.sh("echo kept >file")
	w.skerry("tenants", "set", "bound", "--regions", "sin")
	w.eventually("it has moved", func() bool { return b.info().Region == "sin" })
	w.equal(b.sh("cat file"), "kept")
	w.check(alone.Kill(w.Context()))
	w.eventually("fra has nothing of it", func() bool { return len(w.stored("fra", "snapshots")) == 0 })
}

func testIdleCheckpoints(w world) {
	b := w.create(durable(seattle, api.MetadataDurable, "1s"))
	awaitNewer := func() {
		since := time.Now()
		w.eventually("there is a new checkpoint", func() bool { return b.info().Durability.Checkpoint.TakenAt.After(since) })
	}
	w.eventually("checkpoints are skipped", func() bool {
		d := b.info().Durability
		return d.Unchanged && d.CheckpointAgeSeconds > 2*d.IntervalSeconds
	})
	// It makes no call and writes nothing, and takes next to no time.
	b.sh(`python3 -c 'import time
while True: time.sleep(0.5)' >/dev/null 2>&1 &`)
	for range 3 {
		awaitNewer()
	}
}

func testLostRegion(w world) {
	opts := durable(seattle)
	opts.Template = api.TemplateInterpreter
	opts.Env = map[string]string{"KEPT": "yes"}
	b, ordinary := w.create(opts), w.create(options{Location: seattle})
	b.python("x = 42")
	b.sh("echo saved >file")
	ordinary.sh("echo kept >file")
	elsewhere := w.create(options{Location: paris})
	elsewhere.named("taken-twice")
	w.check(elsewhere.Kill(w.Context()))
	ordinary.named("taken-twice")
	child := b.fork(1)[0]
	w.equal(child.Durability.Standby, "fra")
	call := child.startWaitingCall()
	child.checkpoint()
	checkpoint := b.checkpoint()
	b.python("x = 'lost'")

	// Each of these is acknowledged just before the region dies.
	paused := w.create(durable(seattle))
	rolledBack := w.create(durable(seattle))
	killed := w.create(durable(seattle))
	paused.sh("echo paused >file")
	rolledBack.sh("echo early >file")
	snapshot, err := rolledBack.Snapshot(w.Context(), skerry.SnapshotOptions{})
	w.check(err)
	rolledBack.sh("echo late >file")
	rolledBack.checkpoint()
	w.check(rolledBack.Rollback(w.Context(), snapshot.SnapshotID))
	w.check(w.client.DeleteSnapshot(w.Context(), snapshot.SnapshotID))
	paused.pause()
	w.check(killed.Kill(w.Context()))
	brief := w.create(durable(seattle, api.MetadataRewind, "quiet"))
	b.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	w.check(b.SetTimeout(w.Context(), 7*time.Hour))
	before := b.info()

	inFlight := make(chan error, 1)
	go func() {
		_, err := b.trySh("echo ran >>in-flight; sleep 100")
		inFlight <- err
	}()
	w.eventually("a call is in flight", func() bool { return b.sh("cat in-flight") == "ran" })
	w.check(brief.SetTimeout(w.Context(), 4*time.Second)) // it passes during the failover
	w.signal(syscall.SIGKILL, "sjc")
	if <-inFlight == nil {
		w.Error("the call in flight did not fail")
	}
	w.check(brief.SetTimeout(w.Context(), time.Hour))
	w.equal(brief.sh("echo alive"), "alive")
	w.check(brief.Kill(w.Context()))
	w.equal(b.wantRewind().Equal(checkpoint.TakenAt), true)
	w.equal(b.python("x"), "42")
	w.equal(b.sh("cat file; echo $KEPT; ls in-flight >/dev/null 2>&1 || echo not replayed"), "saved\nyes\nnot replayed")
	after := b.info()
	w.equal(fmt.Sprint(after.Region, after.EndAt, after.Network.AllowOut, after.EnvdAccessToken),
		fmt.Sprint("fra", before.EndAt, before.Network.AllowOut, b.EnvdAccessToken))
	w.equal(after.Durability.RestoredFrom, checkpoint)
	w.equal(b.events(), "[region-lost sjc>fra]")
	w.contains(w.skerry("sandbox", "events", b.SandboxID), checkpoint.ID)
	b.sh("getent hosts other.test")
	w.contains(b.egress(), "other.test@:0 refused: not in allowOut")
	b.awaitStandby("sin")

	call.wantCutOff()
	child.wantRewind()
	w.equal(child.python("step"), "waiting")
	rolledBack.wantRewind()
	w.equal(child.python("x"), "42")
	w.equal(rolledBack.sh("cat file"), "early")
	w.equal(paused.state(), api.StatePaused)
	w.equal(paused.resume().sh("cat file"), "paused")
	w.eventually("the killed one is known to be gone", func() bool {
		_, err := w.client.Get(w.Context(), killed.SandboxID)
		if err == nil {
			w.Fatal("it has come back")
		}
		return skerry.StatusOf(err) == http.StatusNotFound
	})
	_, err = ordinary.tryPython("1")
	w.refused(err, http.StatusServiceUnavailable, "unreachable")
	_, err = w.tryCreate(options{Template: "taken-twice"})
	w.refused(err, http.StatusNotFound, "may be in a region that is unavailable")
	w.equal(w.http("GET", "/v2/sandboxes", "").header.Get(api.HeaderMissingRegions), "sjc")
	w.equal(w.listed(), idsOf(b, child, paused, rolledBack))
	w.contains(b.snapshot().SnapshotID[:3], "fra")

	// The region that returns has no copy and owns nothing, even when a gateway with no cached routes asks it.
	w.check(child.Kill(w.Context()))
	b.python("x = 43")
	w.restart("sjc", "gateway")
	w.awaitWhole()
	w.equal(b.python("x"), "43")
	w.equal(child.state(), gone)
	w.awaitSandboxes("sjc", 1)
	w.equal(ordinary.sh("cat file"), "kept")
	w.equal(w.listed(), idsOf(b, ordinary, paused, rolledBack))
}

func testLostNode(w world) {
	w.awaitSandboxes("sjc", 0)
	b := w.create(durable(seattle, api.MetadataRegions, "sjc"))
	b.remember("4M")
	b.sh("(cd /tmp\n" + useOwnAddress + ")")
	b.checkpoint()
	home := w.busyNode()

	// A restart is quicker than a lease, or at worst like a loss.
	b.sh("touch unsaved")
	w.restart(home)
	if b.awaitAnswer("ls") != "unsaved" {
		w.equal(len(b.events()), 1)
		home = w.busyNode()
	}

	w.signal(syscall.SIGSTOP, home)
	w.equal(b.awaitAnswer("ls"), "")
	b.recall()
	b.wantOwnAddressWorks()
	w.contains(fmt.Sprint(b.events()), "node-lost "+home+">sjc")
	w.signal(syscall.SIGCONT, home)
	home = w.busyNode()

	group := w.group(home)
	for _, name := range group.Children() {
		w.check(group.Child(name).Destroy(w.Context()))
	}
	b.awaitAnswer("true")
	b.recall()
	w.contains(fmt.Sprint(b.events()), "crashed "+home+">sjc")
}

// Its host's shutdown leaves the standby all of it, so that even the loss of the region then loses nothing.
func testRebootWithStandby(w world) {
	long(w.T)
	w.awaitSandboxes("sjc", 0)
	b := w.create(durable(seattle))
	b.remember("1M")
	w.reboot(w.busyNode())
	w.signal(syscall.SIGKILL, "sjc")
	w.eventually("the standby has it", func() bool {
		now, err := w.client.Get(w.Context(), b.SandboxID)
		return err == nil && now.Region == "fra"
	})
	b.recall()
	w.wantNoIncident(b)
	w.restart("sjc")
	w.awaitWhole()
	w.awaitHealthy("sjc")
}

// counting makes calls until stop, which fails the test if one failed, was lost or was made twice.
func (b box) counting() (stop func()) {
	b.python("n = 0")
	var done atomic.Bool
	var caller sync.WaitGroup
	caller.Go(func() {
		for n := 1; !done.Load() && n < 100_000; n++ {
			result, err := b.tryPython("n += 1; n")
			output, shErr := b.trySh("echo fine")
			if err := errors.Join(err, shErr); err != nil || result.Value != fmt.Sprint(n) || output != "fine" {
				b.w.Errorf("call %d gave %q and %q: %v", n, result.Value, output, err)
				return
			}
			time.Sleep(50 * time.Millisecond)
		}
	})
	stop = func() {
		done.Store(true)
		caller.Wait()
	}
	b.w.Cleanup(stop)
	return stop
}

func testMoves(w world) {
	b := w.create(options{Location: seattle, Timeout: time.Hour})
	b.remember("4M")
	stop := b.counting()
	for _, region := range []string{"fra", "sin", "sin", "sjc"} {
		moved, err := b.Migrate(w.Context(), region)
		w.check(err)
		w.equal(fmt.Sprint(moved.Region, moved.State, moved.EndAt), fmt.Sprint(region, api.StateRunning, b.EndAt))
		w.equal(w.listed(), idsOf(b))
	}
	stop()
	w.equal(b.events(), "[moved sjc>fra moved fra>sin moved sin>sjc]")

	b.pause()
	w.contains(w.skerry("sandbox", "migrate", b.SandboxID, "fra"), "fra")
	w.restart("gateway")
	w.equal(b.state(), api.StatePaused)
	stranger, _ := w.newKey("--tenant=stranger")
	w.equal(box{b.Sandbox, stranger}.state(), gone)
	b.resume().recall()
	w.check(b.Kill(w.Context()))
	w.refused(b.Kill(w.Context()), http.StatusNotFound)
}

func testDrains(w world) {
	w.awaitSandboxes("sjc", 0)
	b := w.create(durable(seattle))
	stop := b.counting()
	home := w.busyNode()
	w.skerry("node", "drain", home)
	w.contains(w.skerry("status"), "draining")
	bound := w.create(options{Metadata: map[string]string{api.MetadataRegions: "sjc"}})
	for _, n := range w.region("sjc").Nodes {
		w.equal(n.Assigned == 0, n.Name == home)
	}
	w.skerry("node", "undrain", home)

	paused := w.create(options{Location: seattle})
	paused.sh("echo kept >file")
	paused.pause()
	w.skerry("region", "drain", "SJC", "--detach")
	w.eventually("only the bound one is left", func() bool {
		region := w.region("sjc")
		return region.Sandboxes == 1 && strings.Contains(region.Stuck[bound.SandboxID], "no other region")
	})
	stop()
	w.equal(w.create(options{Location: seattle}).Region, "fra")
	w.equal(bound.sh("echo runs on"), "runs on")
	w.equal(paused.resume().sh("cat file"), "kept")
	b.awaitStandby("sin")
	w.check(bound.Kill(w.Context()))
	w.contains(w.skerry("region", "drain", "sjc", "--json"), `"sandboxes": 0`)
	w.skerry("region", "undrain", "sjc")
	b.awaitStandby("sjc")
	w.refused(w.admin.DrainNode(w.Context(), "nobody", true), http.StatusNotFound, "skerry status")
}

// Of the federation's three voters, sjc has two.
func TestForcedFailover(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=2", "--pool=0")
	west, east := w.create(durable(seattle)), w.create(durable(paris))
	west.sh("echo saved >file")
	west.checkpoint()
	west.sh("echo stale >file")
	east.sh("(while sleep 0.2; do date +%s >>ticks; done) >/dev/null 2>&1 &")
	_, err := w.admin.FailOver(w.Context(), api.Failover{Regions: []string{"sjc"}, Force: true})
	w.refused(err, http.StatusConflict, "is not down")
	awaitOperator := func(b box) {
		w.eventually("it waits for an operator", func() bool {
			_, err := b.tryPython("1")
			return err != nil && strings.Contains(err.Error(), "skerry region failover --force")
		})
	}

	w.run("without a majority", func(w world) {
		w.signal(syscall.SIGKILL, "sjc")
		awaitOperator(west)
		awaitOperator(east)
		w.equal(w.create(options{}).sh("echo ordinary"), "ordinary")
		_, err := w.tryCreate(durable(paris))
		w.refused(err, http.StatusServiceUnavailable, "no lease")
		_, err = w.admin.FailOver(w.Context(), api.Failover{})
		w.refused(err, http.StatusBadRequest, "needs force")

		w.contains(w.skerry("region", "failover", "--force", "--json"), `"fra": 1`)
		west.wantRewind()
		w.equal(west.sh("cat file; echo new >file"), "saved")
		w.equal(east.awaitAnswer(stoodStill), "1")
		w.equal(east.events(), "[]")
		w.check(west.SetTimeout(w.Context(), 2*time.Hour))
		_, err = w.tryCreate(durable(paris))
		w.refused(err, http.StatusServiceUnavailable, "needs a standby", "skerry.regions=fra")
		w.equal(w.create(durable(paris, api.MetadataRegions, "fra")).Durability.Survives, api.SurvivesNode)
		w.contains(w.skerry("status"), "with no standby", "UNPROTECTED", west.SandboxID)

		// A gateway that knows nothing asks sjc first, which has the majority and a stale copy.
		w.restart("sjc", "gateway")
		w.equal(west.awaitAnswer("cat file"), "new")
		for _, b := range []box{west, east} {
			b.awaitStandby("sjc")
		}
		w.awaitSandboxes("sjc", 0)
		w.equal(west.sh("cat file"), "new")
	})

	w.run("with one", func(w world) {
		west.checkpoint()
		w.signal(syscall.SIGKILL, "fra")
		awaitOperator(west)
		w.skerry("region", "failover", "fra", "--force")
		w.equal(west.awaitAnswer("cat file"), "new")
		w.equal(west.events(), "[region-lost sjc>fra region-lost fra>sjc]")
		w.restart("fra")
		w.awaitWhole()
		w.awaitSandboxes("fra", 0)
	})
}

// With no other region to go to, a standby that is down stays on record.
func TestALostStandbyIsAProblem(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=2", "--pool=0")
	b := w.create(durable(seattle))
	w.lacks(w.skerry("status"), "UNPROTECTED")

	w.signal(syscall.SIGKILL, "fra")
	w.eventually("the status says so", func() bool { return w.region("sjc").UnprotectedWhy[b.SandboxID] != "" })
	w.contains(w.skerry("status"), "1 durable sandboxes with no standby", b.SandboxID)
	_, err := w.tryCreate(durable(seattle))
	w.refused(err, http.StatusServiceUnavailable, "needs a standby")
	w.equal(w.listed(), idsOf(b))

	w.restart("fra")
	w.eventually("it has its standby again", func() bool { return w.region("sjc").Unprotected == 0 })
}
