//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	skerry "skerry.dev/skerry/sdk/go"
)

// lasting outlives a test that takes minutes.
var lasting = options{Timeout: time.Hour}

// fill has a sandbox's interpreter take memory as fast as it can, and keep it.
func fill(mb int) string {
	return fmt.Sprintf("held = [bytes([n %% 250 + 1]) * (10 << 20) for n in range(%d)]; len(held)", mb/10)
}

const recount = "sum(part[-1] == n % 250 + 1 for n, part in enumerate(held))"

// awaitValue repeats a cell until it is not cut by a suspension, or refused for lack of room.
func (b box) awaitValue(code string) (value string) {
	b.w.Helper()
	b.w.eventually("the sandbox answers", func() bool {
		result, err := b.tryPython(code)
		if err != nil {
			b.w.Log(err)
			return false
		}
		b.w.equal(result.Error, "")
		value = result.Value
		return true
	})
	return value
}

func TestMemoryPressure(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0", "--node-memory-mb=2000")
	w.run("the idlest make room", testIdlestMakeRoom)
	w.run("guests grow faster than pauses", testFastGrowers)
	w.run("a sandbox that is larger than its node", testLargerThanItsNode)
}

func testIdlestMakeRoom(w world) {
	var boxes []box
	for range 3 {
		boxes = append(boxes, w.create(lasting))
	}
	// Together they hold more than the node has, and each is brought back by its next call.
	for _, b := range boxes {
		w.equal(b.awaitValue(fill(700)), "70")
	}
	w.awaitSandboxes("sjc", 2)
	w.equal(w.region("sjc").Nodes[0].Frozen, 0)
	for _, b := range boxes {
		w.equal(b.state(), api.StateRunning)
		w.equal(b.awaitValue(recount), "70")
	}
}

func testFastGrowers(w world) {
	w.awaitSandboxes("sjc", 0)
	quiet := w.create(lasting)
	w.equal(quiet.python(fill(100)), "10")
	var growers []box
	for range 4 {
		growers = append(growers, w.create(lasting))
	}
	// Each would take nearly half of the node.
	const grow = `setsid python3 -c "held = [b'x' * (10 << 20) for _ in range(85)]; open('grown', 'w'); ` +
		`import time; time.sleep(3600)" >/dev/null 2>&1 &`
	var started sync.WaitGroup
	for _, b := range growers {
		started.Go(func() { _, _ = b.trySh(grow) }) // it may be stalled before it has answered
	}
	w.eventually("a create is refused for memory", func() bool {
		b, err := w.tryCreate(lasting)
		if err == nil {
			w.check(b.Kill(w.Context()))
			time.Sleep(200 * time.Millisecond)
		}
		return skerry.StatusOf(err) == http.StatusServiceUnavailable && strings.Contains(err.Error(), "short of memory")
	})
	started.Wait()

	w.equal(quiet.awaitValue(recount), "10")
	for _, b := range growers {
		w.eventually("a grower has finished", func() bool {
			output, err := b.trySh("until [ -e grown ]; do sleep 0.1; done; pgrep -cf '^python3 -c held'")
			return err == nil && output == "1"
		})
	}
	w.equal(quiet.awaitValue(recount), "10")
}

func testLargerThanItsNode(w world) {
	if runtime != nodepb.GVisor {
		w.Skip("a microVM is suspended instead")
	}
	w.awaitSandboxes("sjc", 0)
	w.eventually("the node has room", func() bool { return w.region("sjc").Nodes[0].FreeMemoryMB > 1000 })
	b := w.create(lasting)
	b.sh("echo mine >file")
	result, err := b.tryPython(fill(1950))
	w.check(err)
	w.contains(result.Error, "ran out of memory")
	w.equal(b.sh("cat file"), "mine")
}

// TestManyFiles fills most of a sandbox's memory with files, which under gVisor takes several
// times as much to save. SKERRY_TEST_FILES=1000000 does so for the stock size.
func TestManyFiles(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0", "--frozen-for=1ms")
	files, err := strconv.Atoi(cmp.Or(os.Getenv("SKERRY_TEST_FILES"), "375000"))
	w.check(err)
	w.template("files", fmt.Sprintf("--memory-mb=%d", files*2048/1_000_000))
	b := w.create(options{Template: "files", Timeout: time.Hour, Metadata: map[string]string{"skerry.durable": "1h"}})
	b.python("kept = 42")
	const batch = 25_000 // so that no call takes long
	for first := 0; first < files; first += batch {
		b.sh(fmt.Sprintf(`mkdir -p many; cd many
			perl -e 'for (%d..%d) { open F, ">$_" or die $!; print F "hello"; close F or die $! }'`,
			first+1, first+batch))
	}
	whole := func(step string, b box) {
		w.Helper()
		w.Log(step, "at", time.Now().Format(time.TimeOnly))
		const check = "cat many/1 many/%d; echo; [ $(df --output=iused . | tail -1) -gt %[1]d ] && echo all"
		w.equal(b.sh(fmt.Sprintf(check, files)), "hellohello\nall")
		w.equal(b.python("kept"), "42")
	}
	whole("written", b)
	b.pause()
	w.Log("paused at", time.Now().Format(time.TimeOnly))
	b, err = b.tryResume(skerry.ConnectOptions{Timeout: time.Hour})
	w.check(err)
	whole("resumed", b)
	child := b.fork(1)[0]
	whole("forked", child)
	w.check(child.Kill(w.Context()))
	whole("its parent", b)
	_, err = b.Checkpoint(w.Context())
	w.check(err)
	whole("checkpointed", b)
}

// startOnSmallDisk starts one server whose directory is on a filesystem of its own.
func startOnSmallDisk(t *testing.T, size int64) world {
	if os.Geteuid() != 0 {
		t.Skip("mounting needs root")
	}
	// A test's temporary directories are siblings, so the next one is inside the mount.
	first := t.TempDir()
	image := filepath.Join(first, "disk")
	for _, command := range [][]string{
		{"mkfs.ext4", "-q", "-m0", image, fmt.Sprintf("%dk", size>>10)},
		{"mount", "-o", "loop", image, filepath.Dir(first)},
	} {
		if output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v: %s", command[0], err, output)
		}
	}
	t.Cleanup(func() {
		if err := unix.Unmount(filepath.Dir(first), unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
	// Not startDeployment, whose seeds are links from another filesystem.
	dir := filepath.Join(t.TempDir(), "server")
	args := []string{"serve", "--dir", dir, "--runtime=" + runtime, "--listen=127.0.0.1:0", "--pool=0"}
	w := world{t, &deployment{dir: dir, args: args}}
	t.Cleanup(func() {
		w.stop()
		w.skerry("node", "purge", "--dir", filepath.Join(dir, "node"))
		w.wantNothingLeft()
	})
	w.start()
	return w
}

func (w world) disk() diskspace.Disk {
	disk, err := diskspace.Measure(w.dir)
	w.check(err)
	return disk
}

func TestDiskReserve(t *testing.T) {
	long(t)
	if runtime != nodepb.GVisor {
		t.Skip("a microVM's writes do not fail: it is stalled")
	}
	t.Parallel()
	w := startOnSmallDisk(t, 5<<30)
	neighbour, hog := w.create(lasting), w.create(lasting)
	neighbour.sh("head -c 3M /dev/urandom >mine")
	// These pages are promised while there is room, and take none until they are written.
	mapper := w.create(lasting)
	mapper.python(`import mmap, os, threading
f = os.open("mapped", os.O_CREAT | os.O_RDWR); os.truncate(f, 700 << 20)
pages = mmap.mmap(f, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)`)
	neighbour.snapshot() // the node keeps its images from the first one on

	ctx, cancel := context.WithCancel(w.Context())
	least := make(chan int64)
	go func() {
		lowest := w.disk().Free
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			lowest = min(lowest, w.disk().Free)
		}
		least <- lowest
	}()

	output := hog.sh("dd if=/dev/zero of=fill bs=1M || true")
	w.contains(output, "No space left on device")
	err := hog.WriteFile(w.Context(), "more", make([]byte, 8<<20))
	w.refused(err, http.StatusInsufficientStorage, "the node's disk is full")
	_, err = hog.Snapshot(w.Context(), skerry.SnapshotOptions{})
	w.refused(err, http.StatusServiceUnavailable, "keeps running", "the node's disk is full")
	w.equal(neighbour.sh("cp mine copy && cmp mine copy && echo written"), "written")

	// More of them take what the first has left, and not the reserve.
	w.eventually("creates are refused", func() bool {
		var b box
		if b, err = w.tryCreate(lasting); err == nil {
			b.sh("fallocate -l 5G fill; dd if=/dev/zero of=fill bs=1M; sleep 1.5")
		}
		return err != nil
	})
	w.refused(err, http.StatusServiceUnavailable, "the node's disk is full")
	w.equal(neighbour.sh("cp mine again && echo written"), "written")
	neighbour.pause()
	w.equal(neighbour.resume().sh("cmp mine again && echo whole"), "whole")
	cancel()
	if lowest, floor := <-least, w.disk().SaveFloor(); lowest < floor {
		w.Errorf("only %d MB stayed free, of a floor of %d", lowest>>20, floor>>20)
	}

	// What cannot be failed is stalled, as a microVM would be.
	_, err = mapper.RunCell(w.Context(), skerry.Cell{
		Code: "writer = threading.Thread(target=lambda: [pages.write(b'x' * (1 << 20)) for _ in range(700)])\n" +
			"writer.start()",
		Env: map[string]string{"SKERRY_LINGER_SECONDS": "0"}, // or this cell would be stalled with it
	})
	w.check(err)
	w.eventually("a call to the stalled sandbox says why", func() bool {
		_, err = mapper.tryPython("1")
		return skerry.StatusOf(err) != 0 // one that was in flight may only be cut
	})
	w.refused(err, http.StatusServiceUnavailable, "short of disk space", "lost nothing")
	w.equal(w.disk().Free > w.disk().Floor(), true)
	w.equal(neighbour.sh("cp mine third && echo written"), "written")

	hog.sh("rm fill")
	w.equal(mapper.awaitValue("writer.join(); pages.tell() >> 20"), "700")
	w.eventually("creates succeed again", func() bool {
		_, err := w.tryCreate(lasting)
		return err == nil
	})
}
