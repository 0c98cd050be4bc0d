//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
)

// TestLayers is about copies that share their checkpoints' pages.
func TestLayers(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	w.template("small", "--memory-mb=512")
	w.run("a fork does not raise the memory limit", testInheritedMemoryCounts)
	w.run("a second snapshot stores what has changed", testSecondSnapshot)
	w.run("a chain stays short", testChainIsBounded)
	w.run("a copy outlives its snapshot and its agent", testCopyOutlivesSnapshot)
}

// allocateRandom and sumAllocated are cells. Each MB is random, so that none can be left out or shared.
func allocateRandom(mb int) string {
	return fmt.Sprintf("import os, zlib; held = [bytearray(os.urandom(1 << 20)) for _ in range(%d)]", mb)
}

const sumAllocated = "zlib.crc32(repr([zlib.crc32(part) for part in held]).encode())"

func testInheritedMemoryCounts(w world) {
	// A kill takes a measurement, so the memory is held for a while.
	const asMuchAgain = "import time; more = [b'x' * (10 << 20) for _ in range(30)]; time.sleep(20)"
	parent := w.create(options{Template: "small"})
	parent.python(allocateRandom(300))
	sum := parent.python(sumAllocated)
	children := parent.fork(2)
	children[1].snapshot()
	grandchild := children[1].fork(1)[0]
	// Pages count whether or not a copy has touched them, and count once.
	w.equal(children[1].python(sumAllocated), sum)
	w.equal(children[1].python("for part in held: part.reverse()\nlen(held)"), "300")
	for _, b := range append(children, grandchild, parent) {
		result, err := b.tryPython(asMuchAgain)
		w.check(err)
		w.contains(result.Error, "ran out of memory")
		// What the killed process had inherited no longer counts.
		w.equal(b.python(allocateRandom(300)+"; len(held)"), "300")
		w.check(b.Kill(w.Context()))
	}
}

// storedMB takes a snapshot, and returns its ID and what it has added to the store.
func (b box) storedMB() (id string, mb int) {
	b.w.Helper()
	r := b.w.http("POST", "/sandboxes/"+b.SandboxID+"/snapshots", "{}")
	b.w.equal(r.status, http.StatusCreated)
	var snapshot api.Snapshot
	b.w.check(json.Unmarshal([]byte(r.body), &snapshot))
	b.w.atEnd(func(ctx context.Context) error { return b.w.client.DeleteSnapshot(ctx, snapshot.SnapshotID) })
	bytes, err := strconv.Atoi(r.header.Get(api.HeaderStoredBytes))
	b.w.check(err)
	return snapshot.SnapshotID, bytes >> 20
}

func testSecondSnapshot(w world) {
	b := w.create(options{})
	b.python(allocateRandom(100))
	b.sh("head -c 100M /dev/urandom >large")
	_, first := b.storedMB()
	b.python("held[50][:] = os.urandom(1 << 20)")
	b.sh("dd if=/dev/urandom of=large bs=1M seek=50 count=1 conv=notrunc")
	id, second := b.storedMB()
	w.Logf("the first added %d MB, and the second %d", first, second)
	if first < 200 || second < 2 || second > 12 {
		w.Error("want at least 200, and then from 2 to 12")
	}
	clone := w.create(options{Template: id})
	w.equal(clone.python(sumAllocated), b.python(sumAllocated))
	w.equal(clone.sh("cksum large"), b.sh("cksum large"))
}

func testChainIsBounded(w world) {
	if runtime != nodepb.GVisor {
		w.Skip("a microVM keeps its layers elsewhere")
	}
	const checkpoints, maxLayers = 40, 18
	b := w.create(options{})
	b.python(allocateRandom(0))
	var most int
	for range checkpoints {
		// No layer dies, since each has pages that stay in use.
		b.python("held.append(os.urandom(2 << 20))")
		w.check(b.fork(1)[0].Kill(w.Context()))
		for _, machine := range w.machines(node) {
			layers, err := filepath.Glob(filepath.Join(w.dir, node, "machines", machine, "layers", "*.layer"))
			w.check(err)
			most = max(most, len(layers))
		}
	}
	if most < 2 || most > maxLayers {
		w.Errorf("a machine had %d layers; want from 2 to %d", most, maxLayers)
	}
	w.equal(b.fork(1)[0].python(sumAllocated), b.python(sumAllocated))
}

func testCopyOutlivesSnapshot(w world) {
	source := w.create(options{})
	source.python(allocateRandom(30))
	source.sh("head -c 30M /dev/urandom | tee large >/dev/shm/large")
	const sumFiles = "cksum large /dev/shm/large"
	memory := source.python(sumAllocated)
	files := source.sh(sumFiles)
	first := source.snapshot().SnapshotID
	b := w.create(options{Template: first})
	w.check(source.Kill(w.Context()))
	w.check(w.client.DeleteSnapshot(w.Context(), first))
	w.eventually("the snapshot has left the store", func() bool { return len(w.stored("sjc", "snapshots")) == 0 })
	w.signal(syscall.SIGKILL, node)
	w.restart(node)
	w.eventually("the node takes commands again", func() bool {
		_, err := w.tryCreate(options{})
		return err == nil
	})

	// The copy has read none of it so far.
	second := b.snapshot().SnapshotID
	for _, b := range []box{w.create(options{Template: second}), b} {
		w.equal(b.python(sumAllocated), memory)
		w.equal(b.sh(sumFiles), files)
	}
}
