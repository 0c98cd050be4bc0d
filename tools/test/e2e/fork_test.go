//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func testFork(w world) {
	parent := w.create(options{
		Template: api.TemplateInterpreter,
		Env:      map[string]string{"A": "set"},
		Metadata: map[string]string{"k": "v"},
	})
	parent.python("import os, random, uuid, numpy; x = [1]; own, rng = random.Random(), numpy.random.default_rng()")
	command, err := parent.Start(w.Context(), "echo before; until [ -e go ]; do sleep 0.05; done; cat go")
	w.check(err)

	children := parent.fork(3)
	var values []string
	for i, b := range append(children, parent) {
		w.equal(b.python(fmt.Sprintf("x.append(%d); x", i)), fmt.Sprintf("[1, %d]", i))
		w.equal(b.sh("echo $A $E2B_SANDBOX_ID; pgrep -of '^/bin/bash -l' | wc -l"), "set "+b.SandboxID+"\n1")
		w.equal(b.Metadata, "map[k:v]")
		values = append(values, b.SandboxID, b.EnvdAccessToken, b.TrafficAccessToken)
		random := b.python("f'{random.random()} {numpy.random.rand()} {uuid.uuid4()} {os.urandom(8).hex()}'")
		values = append(values, strings.Fields(random)...)
		values = append(values, b.python("own.random()"), b.python("rng.random()"))
	}
	w.equal(len(slices.Compact(slices.Sorted(slices.Values(values)))), 4*9)
	w.equal(w.listed(), idsOf(append(children, parent)...))
	childWithParentsToken := []string{
		api.HeaderSandboxID + ": " + children[0].SandboxID, api.HeaderAccessToken + ": " + parent.EnvdAccessToken,
	}
	w.equal(w.http("GET", "/files?path=.bashrc", "", childWithParentsToken...).status,
		http.StatusUnauthorized)

	// The parent's stream was never cut, and hears nothing of a child.
	children[0].sh("echo child >tmp; mv tmp go")
	parent.sh("echo parent >tmp; mv tmp go")
	var output strings.Builder
	_, err = command.Wait(w.Context(), &output, io.Discard)
	w.check(err)
	w.equal(output.String(), "before\nparent\n")

	// A seed that the user set is kept, also in the forks of a sandbox that is paused.
	parent.python("random.seed(7); numpy.random.seed(7)")
	parent.pause()
	for _, child := range parent.fork(2) {
		w.equal(child.python("random.randrange(1000), int(numpy.random.randint(1000))"), "(331, 175)")
	}
	w.equal(parent.state(), api.StatePaused)
}

func (b box) diff(since string) (lines []string) {
	b.w.Helper()
	diff, err := b.Diff(b.w.Context(), since, "")
	b.w.check(err)
	for _, c := range diff.Changes {
		lines = append(lines, c.Change+" "+strings.TrimPrefix(c.Path, "/home/user/"))
	}
	return lines
}

func testRollback(w world) {
	b := w.create(options{Template: api.TemplateInterpreter})
	b.python("x = 'start'")
	b.sh("echo 1 >changed; touch removed")
	w.equal(b.diff(""), "[added changed added removed]")
	_, err := b.Diff(w.Context(), api.SinceFork, "")
	w.refused(err, http.StatusConflict, "no fork")
	b.named("start")

	children := b.fork(2)
	winner, loser := children[0], children[1]
	winner.python("x = 'won'")
	winner.sh("echo 2 >changed; rm removed; touch added")
	const changes = "[added added changed changed removed removed]"
	w.equal(fmt.Sprint(winner.diff(""), winner.diff(api.SinceFork), winner.diff("start")), changes+" "+changes+" "+changes)
	w.equal(append(loser.diff(""), b.diff(api.SinceFork)...), "[]")
	winner.pause()
	winner.named("won")
	_, err = loser.Diff(w.Context(), "won", "")
	w.refused(err, http.StatusConflict, "own past")
	_, err = winner.Diff(w.Context(), "", "")
	w.refused(err, http.StatusConflict, "paused")
	w.equal(winner.resume().diff(""), changes)
	w.check(winner.Kill(w.Context()))

	w.check(b.Rollback(w.Context(), "won"))
	w.equal(b.python("import os; x + ' ' + os.environ['E2B_SANDBOX_ID']")+" "+b.sh("echo $E2B_SANDBOX_ID"),
		"won "+b.SandboxID+" "+b.SandboxID)
	w.equal(fmt.Sprint(b.diff(""), b.diff("start")), "[] "+changes)
	b.pause()
	w.check(b.Rollback(w.Context(), "start"))
	w.equal(b.python("x")+" "+b.sh("cat changed"), "start 1")
	w.awaitSandboxes("sjc", 2)
}

func testForkSpills(w world) {
	// A node has room for 1,200 MB, and so for five of these. Copies do not share a mapped file.
	parent := w.create(options{})
	parent.sh(`yes | head -c 200M >/dev/shm/large
		setsid python3 -c 'import mmap, os, time
mapped = mmap.mmap(os.open("/dev/shm/large", os.O_RDWR), 0)
mapped.find(b"n")
open("mapped", "w").close()
time.sleep(600)' >/dev/null 2>&1 &
		until [ -e mapped ]; do sleep 0.1; done`)
	w.eventually("its node has counted it", func() bool {
		nodes := w.region("sjc").Nodes
		return nodes[0].MemoryMB+nodes[1].MemoryMB-nodes[0].FreeMemoryMB-nodes[1].FreeMemoryMB > 200
	})
	children, errs := parent.tryFork(12)
	w.equal(len(children) > 5 && len(errs) > 0, true)
	for _, err := range errs {
		w.refused(err, http.StatusServiceUnavailable, "full")
	}
	for _, child := range children {
		w.equal(child.sh("tail -c 2 /dev/shm/large"), "y")
	}

	// A frozen sandbox gives way to one that wants to run.
	frozen := func() (n uint32) {
		for _, node := range w.region("sjc").Nodes {
			n += node.Frozen
		}
		return n
	}
	parent.pause()
	w.equal(frozen(), 1)
	extra := w.onceThereIsRoom(func() (box, error) {
		children, errs := parent.tryFork(1)
		if len(errs) > 0 {
			return box{}, errs[0]
		}
		return children[0], nil
	})
	w.eventually("it is no longer frozen", func() bool { return frozen() == 0 })
	_, err := parent.tryResume(skerry.ConnectOptions{})
	w.refused(err, http.StatusServiceUnavailable, "full")
	w.check(extra.Kill(w.Context()))
	resumed := w.onceThereIsRoom(func() (box, error) { return parent.tryResume(skerry.ConnectOptions{}) })
	w.equal(resumed.sh("tail -c 2 /dev/shm/large"), "y")
}

// onceThereIsRoom repeats a call that is refused because the nodes are full. A node measures its
// memory only once a second, and may last have done so during a save.
func (w world) onceThereIsRoom(start func() (box, error)) (started box) {
	w.Helper()
	w.eventually("a node has room", func() bool {
		var err error
		started, err = start()
		if err != nil {
			w.refused(err, http.StatusServiceUnavailable, "full")
		}
		return err == nil
	})
	return started
}
