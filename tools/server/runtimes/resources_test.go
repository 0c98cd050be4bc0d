package runtimes

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
)

// startBystander starts a process that has to outlive what a test does.
const startBystander = "cp /bin/sleep bystander; setsid ./bystander 3600 >/dev/null 2>&1 & " +
	"until pgrep bystander; do :; done"

// watched restores a guest, and watches its memory as an agent would.
func (s suite) watched(snapshot *instance.Snapshot) guest {
	g := s.restore(snapshot)
	go g.WatchMemory(s.ctx())
	return g
}

// Each of these asks for more than the sandbox and its headroom in one system call.
func testOneSystemCall(s suite) {
	g := s.watched(s.template)
	g.sh(startBystander + "; truncate -s 2G sparse")
	const python = `python3 -c "import ctypes, mmap, os; size = 1000 << 20; %s"`
	for name, script := range map[string]string{
		"zeros":     "dd if=/dev/zero of=/dev/null bs=3G count=1",
		"a file":    "dd if=sparse of=/dev/null bs=2G count=1",
		"getrandom": fmt.Sprintf(python, "os.urandom(size)"),
		"populate":  fmt.Sprintf(python, "mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).write(b'x' * size)"),
		"mlock": "sudo " + fmt.Sprintf(python,
			"m = mmap.mmap(-1, size, mmap.MAP_PRIVATE); ctypes.CDLL(None).mlockall(1); m.write(b'x' * size)"),
		"fallocate": fmt.Sprintf(python, "os.posix_fallocate(os.memfd_create('big'), 0, size)"),
		"a memfd":   fmt.Sprintf(python, "f = os.memfd_create('big'); [os.write(f, bytes(10 << 20)) for _ in range(100)]"),
	} {
		if g.stream(s.ctx(), io.Discard, script) == nil {
			s.Errorf("%s: it fitted", name)
		}
		s.equal(g.sh("echo '"+name+"'; pgrep -c bystander"), name+"\n1")
	}
}

// No agent watches this one, as during a restart.
func testUnwatchedHog(s suite) {
	g := s.start()
	g.sh(startBystander)
	s.equal(g.python("kept = 21; kept"), "21")
	for _, hog := range []string{
		`perl -e 'push @all, "x" x 1e7 for 1..300'`,
		"dd if=/dev/zero of=/dev/null bs=2G count=1",
	} {
		if g.stream(s.ctx(), io.Discard, hog) == nil {
			s.Errorf("%s: it fitted", hog)
		}
		s.equal(g.sh("pgrep -c bystander"), "1")
		s.equal(g.python("kept * 2"), "42")
	}
}

func testLargeTransfers(s suite) {
	g := s.start()
	s.equal(g.python(`import os
data = os.urandom(40 << 20)
with open("large", "w+b", buffering=0) as f:
    written = f.write(data)
    back = os.pread(f.fileno(), 48 << 20, 1)
written == len(data) and back == data[1:] and data[-64:] != bytes(64)`), "True")
}

func testMemoryIsShown(s suite) {
	totalMB, err := strconv.Atoi(s.start().sh("free -m | awk '/^Mem/ { print $2 }'"))
	s.check(err)
	if totalMB > int(spec.MemoryMb) || totalMB < int(spec.MemoryMb)/2 {
		s.Errorf("a sandbox of %d MB is shown %d", spec.MemoryMb, totalMB)
	}
}

// Under gVisor, files take the kernel's memory, and saving them takes twice as much again.
func testManyFiles(s suite) {
	template, err := s.host.Snapshot(s.ctx(), &directorypb.MachineSpec{Cpus: 2, MemoryMb: 128, DiskMb: 64})
	s.check(err)
	g := s.watched(template)
	g.sh(startBystander)
	err = g.stream(s.ctx(), io.Discard,
		`perl -e 'for $d (1..1000) { mkdir $d or exit 1; open F, ">$d/$_" or exit 1 for 1..1000 }'`)
	s.contains(fmt.Sprint(err), "it has 65536 files")
	g.sh("rm -r 1")

	const count = "df --output=iused / | tail -1"
	files := g.sh(count)
	saved := g.saveWith(machine.SnapshotOptions{Freeze: true})
	s.check(g.Unfreeze(s.ctx()))
	if saved.MemoryMb > 128 {
		s.Errorf("a copy counts for %d MB", saved.MemoryMb)
	}
	for _, g := range []guest{g, s.watched(saved)} {
		s.equal(g.sh(count+"; sleep 1"), files) // and so the watcher has had its turn
		s.equal(g.sh("pgrep -c bystander"), "1")
	}
}

func testStall(s suite) {
	g := s.start()
	g.sh("setsid sh -c 'while :; do echo >>ticks; sleep 0.01; done' >/dev/null 2>&1 &")
	ticks := func(g guest) int {
		n, err := strconv.Atoi(g.sh("touch ticks; wc -l <ticks"))
		s.check(err)
		return n
	}
	s.check(g.Stall(s.ctx()))
	s.equal(g.Stalled(), true)
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		_ = g.stream(s.ctx(), io.Discard, "true")
	}()
	select {
	case <-answered:
		s.Fatal("a stalled guest has run a command")
	case <-time.After(300 * time.Millisecond):
	}
	s.check(g.Unstall(s.ctx()))
	s.await("the command has run", answered)

	before := ticks(g)
	s.check(g.Stall(s.ctx()))
	resumed := s.restore(g.saveWith(machine.SnapshotOptions{Freeze: true}))
	s.equal(g.Stalled(), false)
	resumed.sh(fmt.Sprintf("until [ $(wc -l <ticks) -gt %d ]; do sleep 0.01; done", before+3))
}

func testHostAccounts(s suite) {
	g := s.start()
	before := g.DiskBytes()
	g.sh("head -c 20M /dev/urandom >file; sync")
	if grownMB := (g.DiskBytes() - before) >> 20; grownMB < 19 || grownMB > 30 {
		s.Errorf("a file of 20 MB takes %d", grownMB)
	}
	for _, pid := range g.PIDs() {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); strings.HasPrefix(string(name), "kvm-") {
			continue // a thread of the host's kernel, which is never killed
		}
		if score, err := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid)); err == nil {
			s.equal(strings.TrimSpace(string(score)), "500")
		}
	}
}

func testEndedDuringSave(s suite) {
	g := s.start()
	s.equal(g.Ended(s.ctx()), false)
	g.Machine().Destroy()
	s.equal(g.Ended(s.ctx()), true)
}
