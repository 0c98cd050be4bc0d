package runtimes

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/ops/shell"
)

const (
	tick = "setsid bash -c 'while :; do echo $EPOCHSECONDS; sleep 0.1; done' >ticks 2>&1 & " +
		"until [ -s ticks ]; do sleep 0.1; done"
	// longestGap prints the most seconds between two ticks, once they have caught up.
	longestGap = `now=$EPOCHSECONDS; until [ $(tail -1 ticks) -ge $now ]; do sleep 0.1; done
		awk 'NR > 1 && $1 - last > gap { gap = $1 - last } { last = $1 }
			END { print (gap >= 3 ? "stood still" : gap) }' ticks`
)

func testPause(s suite) {
	g := s.start()
	g.sh(tick)
	g.save() // the first may have to copy the image
	began := time.Now()
	g.save()
	g.sh("pgrep bash")

	// A deadline counts only the time that the sandbox runs. This one leaves room
	// for the steps around the pause, however slow they are here.
	ctx, cancel := context.WithTimeout(s.Context(), 5*time.Second+4*time.Since(began))
	defer cancel()
	go g.stream(ctx, io.Discard, "touch started; exec sleep 600") //nolint:errcheck // it is cut
	g.sh("until [ -e started ]; do sleep 0.1; done")

	snapshot := g.saveWith(machine.SnapshotOptions{Freeze: true})
	g.Park(true)
	<-ctx.Done()
	s.check(g.Resume(s.ctx()))
	s.equal(g.sh("pgrep -cf '^sleep 600'; "+longestGap), "1\nstood still")
	g.checkClock()
	g.sh("while pgrep -f '^sleep 600'; do sleep 0.2; done")

	// Both the thawed sandbox and a copy of the frozen one can be saved again.
	for _, g := range []guest{g, s.restore(snapshot)} {
		clone := s.restore(g.save())
		s.equal(clone.sh(longestGap), "stood still")
		clone.checkClock()
		clone.Destroy()
	}
}

// A process that was running sees nothing of its parent's time or randomness.
func testRunningProcess(s suite) {
	parent := s.start()
	parent.sh(`setsid python3 -c '
import os, time
while not os.path.exists("stop"): print(int(time.time()), os.urandom(8).hex(), flush=True); time.sleep(0.001)
print("end")' >/dev/shm/log 2>&1 & until [ -s /dev/shm/log ]; do sleep 0.1; done`)
	snapshot := parent.save()
	log := func(g guest) []string {
		defer g.Destroy()
		const script = "sleep 0.2; touch stop; until grep -q end /dev/shm/log; do sleep 0.1; done; " +
			"grep -v end /dev/shm/log"
		return strings.Split(g.sh(script), "\n")
	}
	before := log(parent)
	time.Sleep(4 * time.Second)
	floor := fmt.Sprint(time.Now().Unix() - 2)

	var seen []string
	for range 2 {
		lines := slices.DeleteFunc(log(s.restore(snapshot)), func(line string) bool { return slices.Contains(before, line) })
		s.equal(len(lines) > 1, true)
		for _, line := range lines[1:] { // the first may have been begun before the snapshot
			when, random, _ := strings.Cut(line, " ")
			if when < floor || slices.Contains(seen, random) {
				s.Fatalf("%s is from before %s, or came twice", line, floor)
			}
			seen = append(seen, random)
		}
	}
}

func testStoppedInterpreter(s suite) {
	g := s.start()
	pid := g.python("import os; x = 42; os.getpid()")
	g.sh("kill -STOP " + pid)
	clone := s.restore(g.save())
	clone.sh("kill -CONT " + pid)
	s.equal(clone.python("x"), "42")
}

// throughStore returns a snapshot as another node would have it.
func (s suite) throughStore(regionStore testStore, snapshot *instance.Snapshot) (_ *instance.Snapshot, added int64) {
	files, err := s.host.Files(snapshot)
	s.check(err)
	ref := &nodepb.StoredRef{Tenant: "t", Id: fmt.Sprint(time.Now().UnixNano())}
	sizes, err := regionStore.Put(s.ctx(), ref, snapshot.Snapshot, files, store.PutOptions{Layers: regionStore})
	s.check(err)
	added = sizes.Added
	s.remove(snapshot)

	manifest, err := regionStore.Manifest(s.ctx(), ref)
	s.check(err)
	fetched := &instance.Snapshot{Dir: s.TempDir(), Snapshot: manifest.Snapshot}
	s.check(regionStore.Fetch(s.ctx(), manifest, fetched.Dir, store.Base{}))
	return fetched, added
}

// A testStore also remembers which layers it has, as a node's cache would.
type testStore struct {
	*store.Store
	layers map[string]store.LayerID // by name
}

func (t testStore) Identify(path string) store.LayerID { return t.layers[filepath.Base(path)] }

func (t testStore) Record(path string, id store.LayerID) { t.layers[filepath.Base(path)] = id }

func (s suite) newStore() testStore {
	b, err := bucket.Open(s.ctx(), s.TempDir())
	s.check(err)
	regionStore, err := store.New(b, nil)
	s.check(err)
	s.check(regionStore.Found(s.ctx(), "region"))
	return testStore{regionStore, map[string]store.LayerID{}}
}

func testThroughStore(s suite) {
	g, regionStore := s.start(), s.newStore()
	g.sh("head -c 100M /dev/urandom >/dev/shm/memory; head -c 4M /dev/urandom >disk; cksum /dev/shm/memory disk >sums")
	snapshot, first := s.throughStore(regionStore, g.save())
	g.Destroy()

	g = s.restore(snapshot)
	s.equal(g.sh("cksum /dev/shm/memory disk | cmp - sums && echo whole"), "whole")
	g.sh("dd if=/dev/urandom of=/dev/shm/memory bs=1M seek=40 count=1 conv=notrunc; cksum /dev/shm/memory disk >sums")
	snapshot, second := s.throughStore(regionStore, g.save())
	g.Destroy()
	s.Logf("the first snapshot added %d bytes, and the second %d", first, second)
	if second > first/10 {
		s.Error("the second is not only what changed")
	}
	s.equal(s.restore(snapshot).sh("cksum /dev/shm/memory disk | cmp - sums && echo whole"), "whole")
}

func testDiskOnly(s suite) {
	g := s.start()
	const describe = `cat kept link; stat -c '%h %a %s' kept sparse; ls /usr/bin/git 2>/dev/null
		python3 -c 'import os; print(os.getxattr("kept", "user.a"))'`
	g.sh(`echo kept >kept; ln kept hard; ln -s kept link; chmod 640 kept; truncate -s 40M sparse; sudo rm /usr/bin/git
		python3 -c 'import os; os.setxattr("kept", "user.a", b"b")'
		touch /dev/shm/memory; setsid sleep 600 >/dev/null 2>&1 &`)
	want := g.sh(describe)
	snapshot, added := s.throughStore(s.newStore(), g.saveWith(machine.SnapshotOptions{DiskOnly: true}))
	s.equal(added < 1<<20, true)
	s.equal(g.sh("echo later >later; sync; pgrep -c sleep"), "1")

	booted := s.restore(snapshot)
	s.remove(snapshot)
	s.equal(booted.sh(describe), want)
	s.equal(booted.sh("ls /dev/shm later 2>/dev/null; pgrep -c sleep; echo more >>kept; hostname -I | wc -w"),
		"/dev/shm:\n0\n1")
	s.equal(s.restore(booted.save()).sh("cat hard"), "kept\nmore")

	g.saveWith(machine.SnapshotOptions{DiskOnly: true, Freeze: true})
	s.check(g.Unfreeze(s.ctx()))
	s.equal(g.sh("echo again >>later; sync; cat later"), "later\nagain")
}

func testFullDisk(s suite) {
	g := s.start()
	g.sh("head -c 8M /dev/urandom >file; cksum file >sum")
	earlier := g.save()
	for _, opts := range []machine.SnapshotOptions{{}, {Freeze: true}, {DiskOnly: true, Freeze: true}} {
		dir := s.TempDir()
		s.check(unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"))
		_, err := g.trySave(dir, opts)
		s.check(unix.Unmount(dir, unix.MNT_DETACH))
		// A microVM writes its memory in its jail, and fails only when that is moved.
		s.contains(strings.ReplaceAll(fmt.Sprint(err), "invalid cross-device link", "no space left"), "no space left")
		s.equal(g.sh("echo more >>log; sync; cksum file | cmp - sum && echo runs"), "runs")
	}
	s.equal(s.restore(g.save()).sh("wc -l <log"), "3")
	s.equal(s.restore(earlier).sh("cksum file | cmp - sum && echo whole"), "whole")
}

func testBrokenPause(s suite) {
	whole, disk := s.start(), s.start()
	whole.claim("whole")
	disk.claim("disk")
	whole.saveWith(machine.SnapshotOptions{Freeze: true})
	disk.saveWith(machine.SnapshotOptions{Freeze: true, DiskOnly: true})
	survivors := s.restartAgent(whole, disk)
	s.equal(len(survivors), 2)
	for _, survivor := range survivors {
		g := guest{survivor.Instance, s}
		s.Cleanup(g.Destroy)
		s.equal(g.MayBeFrozen(), true)
		s.check(g.Unfreeze(s.ctx()))
		s.equal(g.sh("echo runs >file; sync; cat file"), "runs")
		s.equal(g.MayBeFrozen(), false)
	}
}

func (g guest) diff(query string) (lines []string) {
	req, err := http.NewRequestWithContext(g.s.ctx(), "GET", shell.URL+guestpb.DiffPath+"?"+query, nil)
	g.s.check(err)
	resp, err := g.client().Do(req)
	g.s.check(err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return []string{resp.Status}
	}
	var diff api.Diff
	g.s.check(json.NewDecoder(resp.Body).Decode(&diff))
	for _, c := range diff.Changes {
		lines = append(lines, c.Change+" "+c.Path)
	}
	return lines
}

func testDiffs(s suite) {
	g := s.start()
	s.equal(g.diff(""), "[]")
	script, err := os.ReadFile("testdata/shuffle.py")
	s.check(err)
	g.sh("cat >/dev/shm/shuffle.py <<'END'\n" + string(script) + "END")
	shuffle := func(g guest, command string) string { return g.sh("sudo python3 -B /dev/shm/shuffle.py " + command) }

	// The same random changes, as the daemon sees them and as a walk of every file does.
	var marks []string
	for round := range 3 {
		shuffle(g, fmt.Sprint("note ", round))
		snapshot := g.save()
		marks = append(marks, snapshot.Mark)
		if round == 1 {
			g.Destroy()
			g = s.restore(snapshot)
		}
		shuffle(g, fmt.Sprint("change ", round))
		for since, mark := range marks {
			want := shuffle(g, fmt.Sprint("compare ", since))
			s.equal(strings.Count(want, "\n") > 10, true)
			s.equal(strings.Join(slices.Sorted(slices.Values(g.diff("since="+mark))), "\n"), want)
		}
	}
	s.equal(g.diff(""), g.diff("since="+marks[1]))
	s.equal(g.diff("since=unknown"), "[409 Conflict]")

	g.sh("mkdir -p 'a b/c' 'a bc'; touch 'a b/c/d' 'a bc/e' /dev/shm/memory")
	s.equal(g.diff("path=/home/user/a+b/"), "[added /home/user/a b added /home/user/a b/c added /home/user/a b/c/d]")
	s.equal(g.diff("path=/dev"), "[]")
}
