//go:build e2e

package e2e

import (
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

func (w world) reboot(name string, flags ...string) {
	w.Helper()
	w.skerry(append([]string{"dev", "reboot", "--dir", w.dir, name}, flags...)...)
}

// wantRewind checks that the next call fails without running, and returns the time that it gives.
func (b box) wantRewind() time.Time {
	b.w.Helper()
	_, err := b.trySh("touch /tmp/ran-though-refused")
	to, ok := skerry.RewoundTo(err)
	if !ok {
		b.w.Fatalf("got %v, want to be told of a rewind", err)
	}
	b.w.equal(b.sh("ls /tmp | grep -c ran-though-refused"), "0")
	return to
}

func (w world) wantNoIncident(boxes ...box) {
	w.Helper()
	status := w.skerry("status", "--json")
	for _, b := range boxes {
		w.lacks(status, b.SandboxID)
	}
}

// The region has one node, so that nothing can go on elsewhere.
func TestReboots(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	w.run("in order", testOrderlyReboot)
	w.run("a loss of power", testLossOfPower)
	w.run("an old copy of the scheduler's directory", testOldCopy)
}

func TestRebootsWithoutHelp(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	w.run("with no leader", testRebootWithoutLeader)
	w.run("with a dead agent", testRebootWithDeadAgent)
	w.run("what the SDKs show of a rewind", testRewindInSDKs)
	w.run("a stalled node", testStalledNode)
	w.awaitNothingSaved("sjc")
}

// A single server is shut down as by its unit, also if it has been stopped before.
func TestASingleServerShutsDown(t *testing.T) {
	long(t)
	t.Parallel()
	w := startDeployment(t, "serve", "--listen=127.0.0.1:0", "--internal="+freePorts(t, 6), "--pool=0")
	dir := filepath.Join(w.dir, "node")
	b := w.create(options{Timeout: time.Hour})
	b.remember("1M")
	for _, stopped := range []bool{false, true} {
		if stopped {
			w.stop()
		}
		w.skerry("node", "shutdown", "--dir", dir, "--runtime="+runtime, probeFlag)
		w.stop()
		w.skerry("node", "purge", "--dir", dir)
		w.start()
		b = w.reach(b)
		b.recall()
	}
	w.eventually("all is well", func() bool { return strings.Contains(w.skerry("status"), "No problems.") })
}

// busyBoxes returns an ordinary sandbox and a durable one, with work that has not been saved.
func (w world) busyBoxes() []box {
	boxes := []box{w.create(options{Timeout: time.Hour}), w.create(durable(""))}
	for _, b := range boxes {
		b.remember("1M")
		b.sh("setsid sleep 12345 >/dev/null 2>&1 &")
	}
	return boxes
}

// wantWhole checks that sandboxes of busyBoxes have lost nothing, and say nothing.
func (w world) wantWhole(boxes []box) {
	w.Helper()
	for _, b := range boxes {
		w.equal(b.state(), api.StateRunning)
		b.recall()
		w.equal(b.sh("pgrep -cxf 'sleep 12345'"), "1")
		w.equal(b.events(), "[]")
	}
	w.wantNoIncident(boxes...)
}

func testOrderlyReboot(w world) {
	boxes := w.busyBoxes()
	pausesItself := w.create(options{Timeout: time.Hour, AutoPause: true})
	pausesItself.remember("1M")

	w.reboot(node)
	w.awaitSandboxes("sjc", 0)
	health := w.http("GET", "/health", "", api.HeaderSandboxID+": "+boxes[0].SandboxID)
	w.equal(health.status, http.StatusNoContent)
	w.equal(boxes[0].info().EndAt, boxes[0].EndAt)
	w.wantWhole(boxes)

	w.check(pausesItself.SetTimeout(w.Context(), time.Second))
	w.eventually("its timeout pauses it", func() bool { return pausesItself.state() == api.StatePaused })
	pausesItself.resume().recall()

	w.contains(w.fails(nil, "dev", "reboot", "--dir", w.dir, "gateway"), "only a node")
}

func testRebootWithoutLeader(w world) {
	boxes := w.busyBoxes()
	w.signal(syscall.SIGKILL, "sjc-scheduler")
	w.eventually("the durable one is frozen", func() bool { return strings.Contains(w.logs()[node+".log"], "is frozen") })
	w.reboot(node)
	w.restart("sjc-scheduler")
	w.awaitWhole()
	w.wantWhole(boxes)
}

func testRebootWithDeadAgent(w world) {
	boxes := w.busyBoxes()
	w.signal(syscall.SIGKILL, node)
	w.reboot(node)
	w.wantWhole(boxes)
}

func testLossOfPower(w world) {
	resumed, unsaved := w.create(options{Timeout: time.Hour}), w.create(options{Timeout: time.Hour})
	told, quiet := w.create(durable("")), w.create(durable("", api.MetadataRewind, " Quiet"))
	for _, b := range []box{resumed, told, quiet} {
		b.sh("echo saved >file")
	}
	began := time.Now().Truncate(time.Millisecond)
	resumed.pause()
	ended := time.Now()
	resumed.resume()
	checkpoint := told.checkpoint()
	quiet.checkpoint()
	for _, b := range []box{resumed, told, quiet} {
		b.sh("echo lost >file")
	}

	w.reboot(node, "--hard")
	w.eventually("the resumed one is paused", func() bool { return resumed.state() == api.StatePaused })
	_, err := resumed.tryPython("1")
	w.refused(err, http.StatusBadGateway, "gone back to its state of", "connect")
	if at := resumed.resume().wantRewind(); at.Before(began) || at.After(ended) {
		w.Errorf("it was paused from %s to %s, and went back to %s", began, ended, at)
	}
	w.equal(told.wantRewind().Equal(checkpoint.TakenAt), true)
	for _, b := range []box{resumed, told, quiet} {
		w.equal(b.sh("cat file"), "saved")
	}
	w.eventually("the unsaved one is lost", func() bool { return unsaved.state() == gone })

	w.contains(w.skerry("status"), "has lost 1 sandboxes", "3 sandboxes of region sjc have gone back in time",
		resumed.SandboxID, unsaved.SandboxID, told.SandboxID, quiet.SandboxID)
	_, err = w.tryCreate(durable("", api.MetadataRewind, "silent"))
	w.refused(err, http.StatusBadRequest, "can only be quiet")
}

// Each kind of call has a sandbox of its own, since only the first is told.
func testRewindInSDKs(w world) {
	const kinds = 6
	var ids []string
	for range 2 * kinds {
		ids = append(ids, w.create(durable("")).SandboxID)
	}
	w.reboot(node, "--hard")
	w.eventually("all have gone back", func() bool {
		return strings.Count(w.skerry("status", "--json"), `"rewound"`) == len(ids)
	})
	python := filepath.Join(sdks, "venv", "bin", "python")
	w.contains(w.exec(python, append([]string{"-B", "python/rewind.py"}, ids[:kinds]...)...), "all were told")
	w.env["REWOUND"] = strings.Join(ids[kinds:], " ")
	w.javascript("js/rewind.test.cjs")
}

// slowServer answers one request on port 8000, once the file go-on exists.
const slowServer = `cat >slow.py <<'END'
import os, socket, time
server = socket.create_server(("", 8000))
open("listening", "w")
conn, _ = server.accept()
conn.recv(65536)
open("serving", "w")
while not os.path.exists("go-on"):
    time.sleep(0.1)
conn.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved")
END
setsid python3 slow.py >/dev/null 2>&1 &
until [ -e listening ]; do sleep 0.1; done`

// A node that answers nothing for longer than it takes to be suspected cuts no call.
func testStalledNode(w world) {
	b := w.create(options{})
	b.sh(slowServer)
	results := make(chan string, 3)
	go func() {
		output, err := b.trySh("touch streaming; until [ -e go-on ]; do sleep 0.1; done; echo streamed")
		results <- output + " " + textOf(err)
	}()
	go func() {
		results <- w.http("GET", "/", "", api.HeaderSandboxID+": "+b.SandboxID, api.HeaderSandboxPort+": 8000").body
	}()
	w.eventually("both calls are in flight", func() bool { return b.sh("ls streaming serving") == "serving\nstreaming" })

	w.signal(syscall.SIGSTOP, node)
	go func() {
		snapshot, err := b.Snapshot(w.Context(), skerry.SnapshotOptions{})
		if err == nil {
			err = w.client.DeleteSnapshot(w.Context(), snapshot.SnapshotID)
		}
		results <- "saved " + textOf(err)
	}()
	w.eventually("the node is suspected", func() bool { return !w.region("sjc").Nodes[0].Reachable })
	time.Sleep(8 * time.Second)
	w.signal(syscall.SIGCONT, node)

	w.equal(<-results, "saved ok")
	b.sh("touch go-on")
	w.contains(<-results+<-results, "streamed ok", "served")
	w.lacks(w.logs()[node+".log"], "ermissions violation")
}

func textOf(err error) string {
	if err == nil {
		return "ok"
	}
	return err.Error()
}

func testOldCopy(w world) {
	const scheduler = "sjc-scheduler-1"
	dir, old := filepath.Join(w.dir, scheduler), filepath.Join(w.TempDir(), "old")
	known := w.create(options{Timeout: time.Hour})
	known.sh("echo old >file")
	known.pause()
	w.signal(syscall.SIGSTOP, scheduler)
	w.exec("cp", "-a", dir, old)
	w.signal(syscall.SIGCONT, scheduler)

	known.resume().sh("echo new >file")
	snapshot := known.named("newer")
	known.pause()
	paused := w.create(options{Offline: true, Metadata: map[string]string{"job": "17"}})
	running := w.create(options{Timeout: time.Hour})
	paused.remember("1M")
	running.remember("1M")
	running.setNetwork(api.Egress{AllowOut: []string{"allowed.test"}})
	paused.pause()

	w.signal(syscall.SIGKILL, scheduler)
	w.check(os.RemoveAll(dir))
	w.check(os.Rename(old, dir))
	w.restart(scheduler)
	w.eventually("the status says so", func() bool {
		return strings.Contains(w.skerry("status"), "old copy of its directory")
	})
	w.contains(w.skerry("restore", "finish", "--dry-run"),
		"adopted", snapshot.SnapshotID, paused.SandboxID, running.SandboxID)
	w.skerry("restore", "finish", "--yes")
	w.awaitWhole()

	w.equal(known.resume().sh("cat file"), "new")
	w.equal(w.create(options{Template: "newer"}).sh("cat file"), "new")
	w.equal(paused.info().Metadata["job"], "17")
	w.equal(*paused.info().AllowInternetAccess, false)
	paused.resume().recall()
	running.recall()
	w.equal(running.info().Network.AllowOut, "[allowed.test]")
	w.wantNoIncident(known, paused, running)
}
