//go:build e2e

package e2e

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/prometheus/procfs"

	"skerry.dev/skerry/proto/api"
)

func TestSandboxes(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=2")
	w.template("small", "--cpus=1", "--memory-mb=256", "--disk-mb=64")
	w.run("isolation", testIsolation)
	w.run("clones differ", testClonesDiffer)
	w.run("large environment", testLargeEnvironment)
	w.run("CPU limit", testCPULimit)
	w.run("memory limit", testMemoryLimit)
	w.run("process limit", testProcessLimit)
	w.run("full disk", testFullDisk)
	w.run("large files", testLargeFiles)
	w.run("cut upload", testCutUpload)
	w.run("what steps record", testWhatStepsRecord)
}

func testIsolation(w world) {
	a := w.create(options{})
	w.equal(a.sh("id -un; sudo id -un; pwd; cat /proc/1/comm"), "user\nroot\n/home/user\nskerry-guest")
	w.contains(a.sh("dmesg"), "gVisor")
	w.equal(a.sh(`for tool in python3 pip node git curl ps; do command -v $tool >/dev/null || echo no $tool; done`), "")
	a.sh(`echo mine | sudo tee /etc/mark /tmp/mark /dev/shm/mark; sudo rm /usr/bin/git
		setsid sleep 600 >/dev/null 2>&1 &`)
	const look = "cat /etc/mark /tmp/mark /dev/shm/mark 2>/dev/null; command -v git; pgrep -c sleep"
	w.equal(a.sh(look), "mine\nmine\nmine\n1")
	w.equal(w.create(options{}).sh(look), "/usr/bin/git\n0")

	w.check(a.Kill(w.Context()))
	for range 4 { // more than the pool holds
		w.equal(w.create(options{}).sh(look), "/usr/bin/git\n0")
	}
}

func testClonesDiffer(w world) {
	seen := map[string]bool{}
	for i := range 5 {
		b := w.create(options{Template: api.TemplateInterpreter, BypassPool: i >= 3})
		values := strings.Fields(b.python(`
import os, random, time, uuid, numpy
" ".join(map(str, [time.time(), random.random(), numpy.random.rand(), numpy.random.default_rng().random(),
                   uuid.uuid4(), open("/dev/urandom", "rb").read(16).hex()]))`))
		seconds, err := strconv.ParseFloat(values[0], 64)
		w.check(err)
		at := time.UnixMicro(int64(seconds * 1e6))
		if at.Before(b.StartedAt.Add(-100*time.Millisecond)) || at.After(time.Now().Add(100*time.Millisecond)) {
			w.Errorf("a sandbox that started at %v has the time %v", b.StartedAt, at)
		}
		for _, value := range append(values[1:], b.SandboxID, b.EnvdAccessToken, b.sh("echo $RANDOM$RANDOM$RANDOM")) {
			if seen[value] {
				w.Errorf("%s came twice", value)
			}
			seen[value] = true
		}
		b.python("random.seed(1)")
		w.equal(b.python("random.random()"), "0.13436424411240122")
	}
}

func testLargeEnvironment(w world) {
	value := strings.Repeat("é $(x) \"\n", 9000)
	b := w.create(options{Template: api.TemplateInterpreter, Env: map[string]string{"LARGE": value}})
	want := fmt.Sprintf("%x", sha256.Sum256([]byte(value)))
	w.equal(b.python(`import hashlib, os; hashlib.sha256(os.environ["LARGE"].encode()).hexdigest()`), want)
	w.equal(b.sh(`printf %s "$LARGE" | sha256sum`), want+"  -")
}

func testCPULimit(w world) {
	b := w.create(options{Template: "small"})
	hostSeconds := func() (total float64) {
		group := w.group("sjc-node-1")
		for _, name := range group.Children() {
			quota := w.exec("sh", "-c", `cd "$0"; cat cpu.max cpu.cfs_quota_us 2>/dev/null; true`, group.Child(name).Dirs().CPU)
			if !strings.HasPrefix(quota, "100000") {
				continue
			}
			for _, pid := range group.Child(name).PIDs() {
				proc, _ := procfs.NewProc(pid)
				stat, _ := proc.Stat()
				total += stat.CPUTime()
			}
		}
		return total
	}
	b.sh("for i in 1 2 3 4; do setsid sh -c 'while :; do :; done' >/dev/null 2>&1 & done")
	began := time.Now()
	before := hostSeconds()
	time.Sleep(3 * time.Second)
	// A busy host can only lower this.
	if cpus := (hostSeconds() - before) / time.Since(began).Seconds(); cpus <= 0 || cpus > 1.2 {
		w.Errorf("a sandbox of one CPU used %.2f", cpus)
	}
	w.equal(b.sh("echo answers"), "answers")
}

func testMemoryLimit(w world) {
	hog, neighbour := w.create(options{Template: "small"}), w.create(options{Template: "small"})
	w.equal(hog.python("fits = b'x' * (100 << 20); len(fits) >> 20"), "100")
	result, err := hog.tryPython("too_much = [b'x' * (10 << 20) for _ in range(200)]")
	w.check(err)
	w.contains(result.Error, "ran out of memory")
	w.equal(hog.python("6 * 7"), "42")

	// One system call fills it.
	hog.python("kept = 21")
	w.equal(hog.sh("dd if=/dev/zero of=/dev/null bs=2G count=1 2>/dev/null & wait $! 2>/dev/null; echo $?"), "137")
	w.equal(hog.python("kept * 2"), "42")
	w.equal(neighbour.sh("echo unharmed"), "unharmed")
}

func testProcessLimit(w world) {
	b := w.create(options{})
	w.equal(b.python(`
import threading
threading.stack_size(1 << 16)
release, started = threading.Event(), 0
try:
    for started in range(3000):
        threading.Thread(target=release.wait).start()
except RuntimeError:
    pass
release.set()
500 < started <= 1024`), "True")

	bomb, neighbour := w.create(options{Template: "small"}), w.create(options{Template: "small"})
	bomb.sh(`sudo bash -c 'b() { b | b & }; b' >/dev/null 2>&1; ` +
		`until grep -qv ' 0$' /sys/fs/cgroup/skerry/*/pids.events 2>/dev/null; do :; done`)
	w.equal(bomb.sh("echo answers")+", "+neighbour.sh("echo unharmed"), "answers, unharmed")
}

// upload returns the status, or 0 if the connection broke.
func (b box) upload(path string, content io.Reader) int {
	ctx, cancel := context.WithTimeout(b.w.Context(), 4*waitLimit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, "POST", b.w.url()+"/files?path="+path, content)
	b.w.check(err)
	req.Header.Set("Content-Type", "application/octet-stream")
	resp, err := b.Do(req)
	if err != nil {
		return 0
	}
	resp.Body.Close()
	return resp.StatusCode
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func testFullDisk(w world) {
	b := w.create(options{Template: "small"})
	w.equal(b.upload("kept", strings.NewReader("old")), http.StatusOK)
	before := b.sh("ls -A")
	for range 3 {
		w.equal(b.upload("kept", noise(200<<20)), http.StatusInsufficientStorage)
	}
	w.equal(b.sh("cat kept; echo; ls -A"), "old\n"+before)
	w.contains(b.sh("head -c 100M /dev/zero >/tmp/fill"), "No space left")
	w.equal(b.sh("rm /tmp/fill; echo room >again; cat again"), "room")
}

func testLargeFiles(w world) {
	b := w.create(options{})
	for _, size := range []int64{0, 1, 3 << 10, 3<<10 + 1, 1 << 20, 600 << 20} {
		sent, received := sha256.New(), sha256.New()
		w.equal(b.upload("data", io.TeeReader(noise(size), sent)), http.StatusOK)
		req, err := http.NewRequestWithContext(w.Context(), "GET", w.url()+"/files?path=data", nil)
		w.check(err)
		req.Header.Set("Accept-Encoding", "identity")
		resp, err := b.Do(req)
		w.check(err)
		n, err := io.Copy(received, resp.Body)
		w.check(errors.Join(err, resp.Body.Close()))
		w.equal(n, size)
		w.equal(received.Sum(nil), sent.Sum(nil))
	}
	for _, p := range w.processes("gateway", "sjc-node") {
		proc, err := procfs.NewProc(p.PID)
		w.check(err)
		if status, _ := proc.NewStatus(); status.VmHWM == 0 || status.VmHWM > 256<<20 {
			w.Errorf("%s peaked at %d MB", p.Name, status.VmHWM>>20)
		}
	}
	w.equal(b.sh(`awk '/VmRSS/ { print $2 < 128 * 1024 }' /proc/1/status`), "1")
}

func testCutUpload(w world) {
	b := w.create(options{})
	w.equal(b.upload("dir/kept", strings.NewReader("old")), http.StatusOK)
	w.equal(b.upload("dir/kept", io.MultiReader(noise(20<<20), iotest.ErrReader(errors.New("cut")))), 0)
	w.eventually("the part is removed", func() bool { return b.sh("ls -A dir") == "kept" })
	w.equal(b.sh("cat dir/kept"), "old")
}
