//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/store/bucket/s3test"
	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// busyNode returns the one node that has a sandbox.
func (w world) busyNode() (name string) {
	w.awaitSandboxes("sjc", 1)
	for _, node := range w.region("sjc").Nodes {
		if node.Sandboxes == 1 {
			name = node.Name
		}
	}
	return name
}

// remember gives a sandbox memory of its own, which recall checks.
func (b box) remember(size string) {
	b.sh("cd /dev/shm; head -c " + size + " /dev/urandom >noise; cksum noise >sum")
}

func (b box) recall() {
	b.w.Helper()
	b.w.equal(b.sh("cd /dev/shm; cksum noise | cmp - sum && echo whole"), "whole")
}

func testDeadNode(w world) {
	w.awaitNothingSaved("sjc")
	b := w.create(allowOnly("allowed.test"))
	b.remember("8M")
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		home := w.busyNode()
		b.pause()
		w.signal(signal, home)
		if signal == syscall.SIGKILL { // past its grace period, and a round of garbage
			w.eventually("the node is given up", func() bool { return len(w.region("sjc").Nodes) == 1 })
			w.eventually("only the last pause is stored", func() bool { return len(w.stored("sjc", "snapshots")) == 1 })
		}
		b.resume().recall()
		b.sh(fmt.Sprintf("getent hosts after-%d.test", signal))
		w.restart(home)
		w.eventually("both nodes are back", func() bool { return len(w.region("sjc").Nodes) == 2 })
		if w.busyNode() == home {
			w.Error("it did not move")
		}
	}
	// Its policy and its log came along.
	w.contains(b.egress(), "after-19.test@:0 refused: not in allowOut", "after-9.test@:0 refused")
	w.check(b.Kill(w.Context()))
	w.awaitNothingSaved("sjc")
}

func testCorruptChunk(w world) {
	w.awaitNothingSaved("sjc")
	b := w.create(options{})
	earlier := b.snapshot().SnapshotID
	before := w.storedData("sjc")
	b.remember("8M")
	later := b.snapshot().SnapshotID
	isOld := func(path string) bool { return slices.Contains(before, path) }
	victim := slices.DeleteFunc(w.stored("sjc", "packs/default"), isOld)[0]
	paused := w.create(options{Template: later})
	paused.pause()
	w.check(b.Kill(w.Context())) // or its node would have the layer
	b = w.create(options{})
	b.remember("1M")
	w.restart("sjc-node") // which empties their caches
	w.awaitSandboxes("sjc", 1)
	w.awaitNoOwnLayers()

	good, err := os.ReadFile(victim)
	w.check(errors.Join(err, os.WriteFile(victim, slices.Concat(good[:4], []byte("rot"), good[7:]), 0o600)))
	_, err = w.tryCreate(options{Template: later})
	w.refused(err, http.StatusServiceUnavailable, filepath.Base(victim)+" is corrupt")
	w.refused(b.Rollback(w.Context(), later), http.StatusServiceUnavailable, "is corrupt")
	b.recall()
	w.equal(w.create(options{Template: earlier}).sh("ls /dev/shm"), "")

	// Nothing is given up, so a copy from a backup mends it.
	w.check(os.WriteFile(victim, good, 0o600))
	w.create(options{Template: later}).recall()
	paused.resume().recall()
}

// cover mounts a small, empty disk over a directory.
func (w world) cover(dir, size string) (uncover func()) {
	w.check(unix.Mount("tmpfs", dir, "tmpfs", 0, "size="+size))
	uncover = sync.OnceFunc(func() { w.check(unix.Unmount(dir, unix.MNT_DETACH)) })
	w.Cleanup(uncover)
	return uncover
}

func testBrokenStore(w world) {
	w.awaitNothingSaved("sjc")
	b := w.create(options{})
	b.remember("8M")
	earlier := b.snapshot().SnapshotID
	identity, err := os.ReadFile(filepath.Join(w.storeDir("sjc"), "identity"))
	w.check(err)
	fails := func(cause string) {
		w.Helper()
		w.refused(b.tryPause(), http.StatusServiceUnavailable, "keeps running", cause)
		_, err := b.Snapshot(w.Context(), skerry.SnapshotOptions{})
		w.refused(err, http.StatusServiceUnavailable, "keeps running", cause)
		w.equal(b.state(), api.StateRunning)
		b.recall()
	}

	uncover := w.cover(filepath.Join(w.dir, w.busyNode(), "cache"), "1m")
	fails("disk is full")
	uncover()

	uncover = w.cover(w.storeDir("sjc"), "2m")
	fails("not mounted")
	b.fork(1)[0].recall() // which needs no store

	// A node that starts now is refused, and serves what it has.
	w.restart("sjc-node")
	w.eventually("both nodes are refused", func() bool {
		return strings.Count(w.skerry("status"), "refused (the store at") == 2
	})
	_, err = w.tryCreate(options{})
	w.refused(err, http.StatusServiceUnavailable, "2 not let in", "not mounted")
	b.recall()

	w.check(os.WriteFile(filepath.Join(w.storeDir("sjc"), "identity"), identity, 0o600))
	w.eventually("both are let in", func() bool { return !strings.Contains(w.skerry("status"), "refused") })
	fails("no space left")
	uncover()
	w.create(options{Template: earlier}).recall()
	b.pause()
	b.resume().recall()
}

func testCrashHalfway(w world) {
	w.awaitNothingSaved("sjc")
	b := w.create(options{})
	b.remember("1M")
	earlier := b.snapshot().SnapshotID
	for _, victim := range []func() string{w.busyNode, func() string { return w.region("sjc").Leader }} {
		b.remember("100M")
		name := victim()
		paused := make(chan error, 1)
		go func() { paused <- b.tryPause() }()
		w.eventually("it is being stored", func() bool {
			return len(w.stored("sjc", "claims")) > len(w.stored("sjc", "snapshots")) || len(paused) > 0
		})
		w.signal(syscall.SIGKILL, name)
		w.restart(name)
		if err := <-paused; err != nil && strings.Contains(name, "node") {
			w.refused(err, http.StatusServiceUnavailable, name)
		} else {
			w.check(err)
		}
		w.eventually("it runs", func() bool {
			_, err := b.tryResume(skerry.ConnectOptions{BypassPool: true})
			return err == nil
		})
		b.recall()
	}
	w.create(options{Template: earlier}).recall()
}

func TestS3(t *testing.T) {
	long(t)
	service := s3test.Start(t)
	keyFile := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(keyFile, []byte(strings.Repeat("5ec2e7", 8)+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := []string{
		"--listen=127.0.0.1:0", "--internal=" + freePorts(t, 6), "--pool=0",
		"--frozen-for=0", "--cache-mb=0", "--store=" + service.URL("local"),
	}
	w := startDeployment(t, "serve", append(flags, "--store-key-file="+keyFile)...)
	b := w.create(options{})
	b.remember("8M")
	b.pause()
	resumed := b.resume()
	resumed.recall()
	w.equal(resumed.FromPool, false)

	paused := b.fork(1)[0]
	paused.pause()
	w.stop()
	w.contains(w.fails(nil, w.args[:len(w.args)-1]...), "refused", "it is encrypted")

	// It starts during an outage too.
	service.Stop()
	w.start()
	b, paused = w.reach(b), w.reach(paused)
	w.refused(b.tryPause(), http.StatusServiceUnavailable, "keeps running", "the store at s3://skerry/local/")
	_, err := paused.tryResume(skerry.ConnectOptions{})
	w.refused(err, http.StatusServiceUnavailable, "the store at s3://skerry/local/")
	b.recall()

	service.Restart()
	w.eventually("it resumes", func() bool {
		_, err := paused.tryResume(skerry.ConnectOptions{})
		return err == nil
	})
	paused.recall()
}

// A standby makes as many requests as this region, less those for labels.
func TestRequestsOfCheckpoints(t *testing.T) {
	long(t)
	var requests atomic.Int64
	service := s3test.Start(t)
	store := service.CountingURL("local", &requests)
	w := startDeployment(t, "serve", "--listen=127.0.0.1:0", "--internal="+freePorts(t, 6), "--pool=0", "--store="+store)
	b := w.create(options{Metadata: map[string]string{api.MetadataDurable: "1s"}})
	b.remember("64M")
	b.sh("setsid bash -c 'while :; do head -c 100K /dev/urandom >/dev/shm/busy; sleep 0.1; done' >/dev/null 2>&1 &")
	manifests := func() int { return service.Count("skerry", "local/snapshots/default/") }
	await := func(more int) (stored int, made int64) {
		goal := manifests() + more
		w.eventually("it has more checkpoints", func() bool { return manifests() >= goal })
		return manifests(), requests.Load()
	}
	first, before := await(4)
	await(10)
	last, after := await(10)
	each := float64(after-before) / float64(last-first)
	t.Logf("%.2f requests for each of %d checkpoints", each, last-first)
	if each > 5 {
		t.Error("that is more than five")
	}
}

// reach returns a sandbox through a gateway that has a new port.
func (w world) reach(b box) box {
	sandbox, err := w.client.Get(w.Context(), b.SandboxID)
	w.check(err)
	return box{sandbox, w}
}
