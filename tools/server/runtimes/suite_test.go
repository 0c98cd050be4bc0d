package runtimes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

// ownTests are those that only one runtime has. A build tag adds them.
var ownTests = func(suite) {}

func TestRuntime(t *testing.T) {
	s := newSuite(t)
	s.run("contents", testContents)
	s.run("job control", testJobControl)
	s.run("the CPUs that are shown", testCPUsAreShown)
	s.run("clones", testClones)
	s.run("network", testNetwork)
	s.run("sockets on its own address", testOwnAddress)
	s.run("limits", testLimits)
	s.run("memory that one system call fills", testOneSystemCall)
	s.run("a hog that no agent watches", testUnwatchedHog)
	s.run("large reads and writes", testLargeTransfers)
	s.run("the memory that is shown", testMemoryIsShown)
	s.run("a stall", testStall)
	s.run("what the host knows of it", testHostAccounts)
	s.run("a machine that has ended", testEndedDuringSave)
	s.run("clones of a running sandbox diverge", testDivergence)
	s.run("memory and disk agree", testConsistency)
	s.run("streams survive snapshots", testStreams)
	s.run("a chain of snapshots", testChain)
	s.run("prestarted runtimes", testPrestarted)
	s.run("another platform", testOtherPlatform)
	s.run("freeze", testFreeze)
	s.run("without a lease", testStandingStill)
	s.run("a pause", testPause)
	s.run("a process that was running", testRunningProcess)
	s.run("an interpreter that is stopped", testStoppedInterpreter)
	s.run("through the store", testThroughStore)
	s.run("the disk alone", testDiskOnly)
	s.run("a snapshot that does not fit", testFullDisk)
	s.run("an agent that ends during a pause", testBrokenPause)
	s.run("diffs", testDiffs)
	s.run("adoption", testAdoption)
	s.run("workers for isolates", testWorkers)
	if s.host.Platform().Runtime == nodepb.GVisor { // these are about its patches
		s.run("as many files as fit", testManyFiles)
		s.run("copies share memory", testSharedMemory)
		s.run("freed pages leave snapshots", testFreedPagesLeaveSnapshots)
		s.run("mapped files are saved once", testMappedFilesAreSavedOnce)
		s.run("fragmented memory", testFragmentedMemory)
		s.run("a layer that does not fit", testFullDiskUnderALayer)
	}
	ownTests(s)
}

func testContents(s suite) {
	g := s.start()
	s.equal(g.sh("cat /proc/1/comm; hostname; id -un; sudo id -un; pwd"), "skerry-guest\nsandbox\nuser\nroot\n/home/user")
	s.equal(g.sh(`for tool in python3 pip node git curl ps; do command -v $tool >/dev/null || echo no $tool; done`), "")
	s.equal(g.sh("cat <(echo pipe); script -qc tty /dev/null | cut -c1-8"), "pipe\n/dev/pts")

	// A deadline ends all that a command started.
	ctx, cancel := context.WithTimeout(s.Context(), 3*time.Second)
	defer cancel()
	if err := g.stream(ctx, io.Discard, "setsid sleep 600 & sleep 600"); err == nil {
		s.Fatal("sleep ended by itself")
	}
	g.sh("while pgrep -x sleep; do :; done")
}

func (g guest) checkClock() {
	before := time.Now()
	now, err := strconv.ParseInt(g.sh("echo $EPOCHSECONDS"), 10, 64)
	if err != nil || now < before.Unix()-1 || now > time.Now().Unix()+1 {
		g.s.Errorf("the clock is %v off: %v", time.Until(time.Unix(now, 0)), err)
	}
}

func testClones(s suite) {
	time.Sleep(3 * time.Second) // the template's clock is now behind
	seen := map[string]bool{}
	for range 2 {
		g := s.start()
		values := strings.Fields(g.sh(`od -An -N16 -tx8 /dev/urandom; echo $SRANDOM
			ls /etc/mark 2>/dev/null; sudo touch /etc/mark`))
		s.equal(len(values), 3)
		g.checkClock()
		for _, value := range values {
			if seen[value] {
				s.Errorf("%s came twice", value)
			}
			seen[value] = true
		}
	}
}

// Without an egress config, and without a node that serves, a guest reaches nothing. Every
// address here is in this test's namespaces.
func testNetwork(s suite) {
	g, neighbour := s.start(), s.start()
	neighbour.sh(`setsid python3 -m http.server 8000 >/dev/null 2>&1 &
		until curl -so /dev/null localhost:8000; do sleep 0.1; done`)
	s.equal(g.sh("echo $(hostname -I)"), guestpb.Address.Addr().String())
	s.contains(g.sh("ip route show default"), "via "+guestpb.Address.Addr().Prev().String())
	s.equal(g.sh(fmt.Sprintf("curl -sm 2 %s:8000; echo $?", neighbour.Egress().Address())), "28")
}

func testOwnAddress(s suite) {
	parent := s.start()
	parent.python(`import socket
own = "` + guestpb.Address.Addr().String() + `"
listener = socket.create_server((own, 7000))
client = socket.create_connection((own, 7000))
server = listener.accept()[0]
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind((own, 7000))
datagrams.connect((own, 7000))`)
	child := s.restore(parent.save())
	s.equal(child.python(`later = socket.create_connection((own, 7000))
client.send(b"a"); datagrams.send(b"b"); later.send(b"c")
server.recv(1) + datagrams.recv(1) + listener.accept()[0].recv(1)`), "b'abc'")
}

func testLimits(s suite) {
	g := s.start()
	go g.WatchMemory(s.ctx())

	fails := func(script, cause string) {
		s.Helper()
		s.contains(fmt.Sprint(g.stream(s.ctx(), io.Discard, script)), cause)
		s.equal(g.sh("echo answers; pgrep -c bystander"), "answers\n1")
	}
	g.sh(startBystander)
	fails("head -c 80M /dev/zero >fill", "disk is full")
	s.equal(g.python("6 * 7"), "42")
	s.equal(g.sh("rm fill; head -c 30M /dev/zero >fits && echo fits"), "fits")
	fails(`perl -e 'push @all, "x" x 1e7 for 1..300'`, "ran out of memory")
	// These stay, and root is bound too.
	fails(`sudo perl -e 'close STDOUT; close STDERR;
		for (1..3000) { my $child = fork // exit 1; exec "sleep", 3600 unless $child }'`, "ran out of processes")
}

func testDivergence(s suite) {
	parent := s.start()
	parent.python("import random; x = [41]")
	parent.sh("echo before >file; setsid sleep 600 >/dev/null 2>&1 &")
	snapshot := parent.save()
	parent.python("x.append('parent')")
	parent.sh("echo parent >>file")

	a, b := s.restore(snapshot), s.restore(snapshot)
	s.remove(snapshot) // its copies do not need it
	a.python("x.append('a')")
	a.sh("echo a >>file; pkill sleep")
	s.equal(a.python("x")+b.python("x")+parent.python("x"), "[41, 'a'][41][41, 'parent']")
	s.equal(a.sh("cat file")+", "+b.sh("cat file; pgrep -c sleep"), "before\na, before\n1")
	if a.python("random.random()") == b.python("random.random()") {
		s.Error("the clones share their randomness")
	}
}

// Each write goes to the disk itself, and is checked later against a count in memory.
func testConsistency(s suite) {
	g := s.start()
	g.sh(`cat >writer <<-'END'
		n=0
		until [ -e stop ]; do
			n=$((n + 1))
			printf '%4095d\n' $n | dd of=log bs=4096 seek=$((n - 1)) conv=notrunc,fsync status=none
		done
		echo $n >count
	END
	setsid bash writer >/dev/null 2>&1 &
	until [ -s log ]; do sleep 0.1; done`)
	clone := s.restore(g.save())
	g.Destroy()
	s.equal(clone.sh(`touch stop; until [ -s count ]; do sleep 0.1; done
		sync; echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null 2>&1
		tr -d ' ' <log | cmp - <(seq $(cat count)) && echo whole`), "whole")
}

func testStreams(s suite) {
	g := s.start()
	output, feed := io.Pipe()
	ctx := s.ctx()
	go func() { feed.CloseWithError(g.stream(ctx, feed, "seq 600000")) }()
	n := 0
	lines := bufio.NewScanner(output)
	for lines.Scan() {
		n++
		if lines.Text() != strconv.Itoa(n) {
			s.Fatalf("line %d is %q", n, lines.Text())
		}
		if n%200_000 == 1 {
			g.save()
		}
	}
	s.check(lines.Err())
	s.equal(n, 600000)

	// So do calls that begin during one.
	var calls sync.WaitGroup
	saved := make(chan struct{})
	calls.Go(func() {
		for range 10_000 {
			g.Guest().(*http.Transport).CloseIdleConnections()
			if err := g.stream(ctx, io.Discard, "true"); err != nil {
				s.Error(err)
			}
			select {
			case <-saved:
				return
			default:
			}
		}
	})
	defer calls.Wait()
	defer close(saved)
	for range 3 {
		g.save()
	}
}

// Snapshots outlast those before them, and those of a clone its origin.
func testChain(s suite) {
	g := s.start()
	var last *instance.Snapshot
	for i := range 20 {
		g.sh(fmt.Sprintf("echo %d | tee -a /dev/shm/memory >>disk; sync", i+1))
		next := g.save()
		if last != nil {
			s.remove(last)
		}
		last = next
		if i == 9 {
			g.Destroy()
			g = s.restore(last)
		}
	}
	s.equal(s.restore(last).sh(`echo 3 | sudo tee /proc/sys/vm/drop_caches >/dev/null 2>&1
		cmp disk <(seq 20) && cmp /dev/shm/memory disk && echo whole`), "whole")
}

func testOtherPlatform(s suite) {
	foreign := &instance.Snapshot{Dir: s.template.Dir, Snapshot: proto.CloneOf(s.template.Snapshot)}
	foreign.Platform.Cpu = "another-cpu"
	_, err := s.host.Restore(s.ctx(), foreign, instance.ForUser)
	s.contains(fmt.Sprint(err), "another-cpu")
}

func testFreeze(s suite) {
	g := s.start()
	g.sh(tick)
	s.check(g.Machine().Freeze(s.ctx()))
	time.Sleep(5 * time.Second)
	s.check(g.Machine().Thaw(s.ctx()))

	g.Guest().(*http.Transport).CloseIdleConnections() // new ones have to work too
	s.equal(g.sh(longestGap), "stood still")
	g.checkClock()
}

func testStandingStill(s suite) {
	g := s.start()
	hasRun := func() bool {
		before, err := g.Activity(s.ctx())
		time.Sleep(time.Second)
		after, laterErr := g.Activity(s.ctx())
		s.check(errors.Join(err, laterErr))
		return after != before
	}
	g.sh("true")
	for tries := 0; hasRun(); tries++ {
		if tries == 20 {
			s.Fatal("an idle sandbox seems to run")
		}
	}
	// A moment's work counts too.
	g.sh("mkfifo quiet; setsid bash -c 'while :; do read -rt 0.3 <>quiet; done' >/dev/null 2>&1 &")
	time.Sleep(time.Second)
	s.equal(hasRun(), true)
	g.sh(tick)
	s.equal(hasRun(), true)

	s.check(g.FreezeWhile(s.ctx(), func() error {
		time.Sleep(5 * time.Second)
		return nil
	}))
	s.equal(g.sh(longestGap), "stood still")
	g.checkClock()
}

func (g guest) claim(id string) { g.s.check(g.Claim(&nodepb.Place{SandboxId: id, Epoch: 1}, 1)) }

func (g guest) kill() {
	for _, pid := range g.PIDs() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // one may take the others with it
	}
	g.s.await("the machine ends", g.Done())
}

func testAdoption(s suite) {
	kept, crashed, pooled := s.start(), s.start(), s.start()
	kept.claim("kept")
	crashed.claim("crashed")
	kept.sh("echo before >/dev/shm/file")
	earlier := kept.save()
	crashed.kill()

	survivors := s.restartAgent(kept, crashed, pooled)
	s.await("the unclaimed machine ends", pooled.Done())
	s.equal(len(survivors), 2)
	for _, survivor := range survivors {
		s.equal(survivor.Instance != nil, survivor.Claim.Place.SandboxId == "kept")
		if survivor.Instance != nil {
			s.Cleanup(survivor.Instance.Destroy)
			kept = guest{survivor.Instance, s}
		}
	}
	kept.sh("echo after >>/dev/shm/file")
	s.equal(s.restore(kept.save()).sh("cat /dev/shm/file"), "before\nafter")
	s.equal(s.restore(earlier).sh("cat /dev/shm/file"), "before")
	kept.kill()
	s.contains(kept.Cause(), "ended")
}
