//go:build e2e

package e2e

import (
	_ "embed"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/proto/e2b/processpb"
	skerry "skerry.dev/skerry/sdk/go"
)

var (
	memorySeed = flag.Uint64("memory-seed", 0, "the first seed of TestMemoryAgainstModel; 0 picks one")
	memoryRuns = flag.Uint64("memory-runs", 0, "how many seeds it tries; 0 is one with -short, and otherwise five")
)

//go:embed testdata/memory.py
var memoryProgram []byte

const (
	// minGenerations leaves out the small checkpoints.
	minGenerations = 20
	// maxRollback is in generations, of which a round adds seven.
	maxRollback = 3
	// smallCheckpoints are more than a chain of layers may have.
	smallCheckpoints = 24
	// maxWaiting bounds the sandboxes that are left alone, to be checked later.
	maxWaiting = 3
)

// TestMemoryAgainstModel changes a guest's memory and files at random, between every kind of
// checkpoint and restore. A seed fixes the operations, though not how far a thread gets.
func TestMemoryAgainstModel(t *testing.T) {
	t.Parallel()
	first := *memorySeed
	runs := *memoryRuns
	if first == 0 {
		first = 1 + rand.Uint64N(1<<32)
	}
	if runs == 0 && testing.Short() {
		runs = 1
	} else if runs == 0 {
		runs = 5
	}
	w := startWorld(t, "--regions=2", "--schedulers=1", "--pool=0")
	for seed := first; seed < first+runs; seed++ {
		w.run(fmt.Sprint("seed ", seed), func(w world) {
			w.Logf("to repeat it: go test -tags e2e -run TestMemoryAgainstModel ./tools/test/e2e "+
				"-args -memory-runs=1 -memory-seed=%d", seed)
			walk := &memoryWalk{world: w, rng: rand.New(rand.NewPCG(seed, 0))}
			walk.start()
			walk.walk()
		})
	}
}

// A modelled sandbox runs testdata/memory.py.
type modelled struct {
	box
	model *memoryModel
}

type modelledSnapshot struct {
	id, region string
	model      *memoryModel
}

type memoryWalk struct {
	world
	rng       *rand.Rand
	current   modelled
	waiting   []modelled
	snapshots []modelledSnapshot
}

// Each step takes a checkpoint of the current sandbox, or restores one, or both.
var memorySteps = []struct {
	name string
	take func(*memoryWalk)
}{
	{"fork, and go on in the child", (*memoryWalk).forkToChild},
	{"fork, and go on in the source", (*memoryWalk).forkAside},
	{"snapshot", (*memoryWalk).snapshot},
	{"snapshot, and go on in a clone", (*memoryWalk).clone},
	{"pause, and thaw", func(w *memoryWalk) { w.pauseAndResume(false) }},
	{"pause, and restore", func(w *memoryWalk) { w.pauseAndResume(true) }},
	{"roll back", (*memoryWalk).rollBack},
	{"move", (*memoryWalk).move},
}

func (w *memoryWalk) start() {
	b := w.create(options{Timeout: time.Hour})
	w.check(b.WriteFile(w.Context(), "memory.py", memoryProgram))
	w.equal(b.sh("python3 memory.py start"), "")
	w.current = modelled{b, &memoryModel{processes: []*modelProcess{{id: 0}}}}
	w.change(150, largeSpan)
}

func (w *memoryWalk) walk() {
	w.round()
	w.checkpointOften()
	for w.current.model.generation < minGenerations {
		w.round()
	}
	for _, s := range append(w.waiting, w.current) {
		w.finish(s)
	}
}

// round takes each step once. Reading a page may hide a fault in saving it, so
// most checkpoints follow no full check, and some follow no operation at all.
func (w *memoryWalk) round() {
	for _, i := range w.rng.Perm(len(memorySteps)) {
		if w.rng.IntN(3) == 0 {
			w.apply(w.current, 0, (*batch).startCounters)
		}
		w.Logf("generation %d, in %s: %s", w.current.model.generation, w.current.SandboxID, memorySteps[i].name)
		memorySteps[i].take(w)
		if w.rng.IntN(6) == 0 {
			w.apply(w.current, 0, (*batch).addFullCheck)
		}
		w.change(oneOf(w.rng, 0, 5, 40, 80), largeSpan)
	}
}

// checkpointOften has one machine merge its layers, and then checks a copy of the result.
func (w *memoryWalk) checkpointOften() {
	generation := w.current.model.generation
	w.Logf("generation %d, in %s: %d small checkpoints", generation, w.current.SandboxID, smallCheckpoints)
	for range smallCheckpoints {
		w.change(6, smallSpan)
		w.snapshot()
		w.current.model.generation = generation
	}
	w.finish(w.fork())
}

func (w *memoryWalk) fork() modelled {
	w.current.model.generation++
	return modelled{w.current.fork(1)[0], w.current.model.clone()}
}

func (w *memoryWalk) forkAside() { w.leave(w.fork()) }

func (w *memoryWalk) forkToChild() { w.switchTo(w.fork()) }

func (w *memoryWalk) snapshot() {
	w.current.model.generation++
	w.snapshots = append(w.snapshots, modelledSnapshot{
		w.current.snapshot().SnapshotID, w.current.Region, w.current.model.clone(),
	})
}

// clone may delete the snapshot from under its copy.
func (w *memoryWalk) clone() {
	w.snapshot()
	last := w.snapshots[len(w.snapshots)-1]
	w.switchTo(modelled{w.create(options{Template: last.id, Timeout: time.Hour}), last.model.clone()})
	if w.rng.IntN(2) == 0 {
		w.check(w.client.DeleteSnapshot(w.Context(), last.id))
		w.snapshots = without(w.snapshots, last)
	}
}

func (w *memoryWalk) pauseAndResume(restore bool) {
	w.current.pause()
	resumed, err := w.current.tryResume(skerry.ConnectOptions{Timeout: time.Hour, BypassPool: restore})
	w.check(err)
	w.current.box = resumed
	w.current.model.generation++
}

// rollBack goes to a recent snapshot, so that each round gains generations.
func (w *memoryWalk) rollBack() {
	choices := slices.DeleteFunc(slices.Clone(w.snapshots), func(s modelledSnapshot) bool {
		return s.region != w.current.Region || s.model.generation < w.current.model.generation-maxRollback
	})
	if len(choices) == 0 {
		w.snapshot()
		choices = w.snapshots[len(w.snapshots)-1:]
		w.change(40, largeSpan)
	}
	to := oneOf(w.rng, choices...)
	w.apply(w.current, 0, (*batch).addFullCheck) // it is the last chance
	w.check(w.current.Rollback(w.Context(), to.id))
	w.current.model = to.model.clone()
}

func (w *memoryWalk) move() {
	other := map[string]string{"sjc": "fra", "fra": "sjc"}[w.current.Region]
	moved, err := w.current.Migrate(w.Context(), other)
	w.check(err)
	w.equal(moved.Region, other)
	w.current.Region = other
	w.current.model.generation++
}

func (w *memoryWalk) switchTo(s modelled) {
	w.leave(w.current)
	w.current = s
}

// leave lets a sandbox diverge from its relatives, which must not notice.
func (w *memoryWalk) leave(s modelled) {
	w.apply(s, largeSpan, func(b *batch) { b.addRandom(oneOf(w.rng, 0, 20)) })
	w.waiting = append(w.waiting, s)
	if len(w.waiting) > maxWaiting {
		w.finish(w.waiting[0])
		w.waiting = w.waiting[1:]
	}
}

func (w *memoryWalk) finish(s modelled) {
	w.apply(s, 0, (*batch).addFullCheck)
	w.check(s.Kill(w.Context()))
}

func (w *memoryWalk) change(operations, maxSpan int) {
	w.apply(w.current, maxSpan, func(b *batch) { b.addRandom(operations) })
}

// apply has the guest do what fill has done to its model.
func (w *memoryWalk) apply(s modelled, maxSpan int, fill func(*batch)) {
	w.stopCounters(s)
	b := &batch{memoryModel: s.model, rng: w.rng, maxSpan: maxSpan}
	fill(b)
	var texts []string
	for _, request := range b.requests {
		texts = append(texts, request.text)
	}
	for i, reply := range w.send(s, texts) {
		if want := b.requests[i].want; reply != want {
			w.Fatalf("generation %d, in %s: %q: %s\nThe requests before it: %q",
				s.model.generation, s.SandboxID, texts[i], describeMismatch(reply, want), texts[:i])
		}
	}
}

func (w *memoryWalk) stopCounters(s modelled) {
	var texts []string
	for _, c := range s.model.counters {
		texts = append(texts, fmt.Sprint(c.process, " stop_counter ", c.word))
	}
	for i, reply := range w.send(s, texts) {
		steps, err := strconv.Atoi(reply)
		w.check(err)
		s.model.counters[i].replay(steps)
	}
	s.model.counters = nil
}

// send returns a reply for each request.
func (w *memoryWalk) send(s modelled, requests []string) []string {
	if len(requests) == 0 {
		return nil
	}
	args := append([]string{"-c", `python3 -S memory.py "$@" 2>&1 || cat memory.log`, "bash"}, requests...)
	output, err := s.tryStart(&processpb.StartRequest{Process: &processpb.Config{Cmd: "bash", Args: args}})
	w.check(err)
	replies := strings.Split(output, "\n")
	if len(replies) != len(requests) || strings.Contains(output, "Traceback") {
		w.Fatalf("generation %d, in %s: the guest has failed, at one of %q:\n%s",
			s.model.generation, s.SandboxID, requests, output[max(0, len(output)-2000):])
	}
	return replies
}

// describeMismatch says which pages differ, if both replies are checksums.
func describeMismatch(got, want string) string {
	gotSums, wantSums := strings.Fields(got), strings.Fields(want)
	if len(gotSums) != len(wantSums) || len(wantSums) == 1 {
		return fmt.Sprintf("got %.200q, want %.200q", got, want)
	}
	zeroSum := pageChecksums(make([]byte, pageSize))
	var wrong []int
	var areZeros, shouldBeZeros int
	for i := range wantSums {
		if gotSums[i] == wantSums[i] {
			continue
		}
		wrong = append(wrong, i)
		switch zeroSum {
		case gotSums[i]:
			areZeros++
		case wantSums[i]:
			shouldBeZeros++
		}
	}
	return fmt.Sprintf("%d of %d pages are wrong, starting with %v; %d are zeros, and %d should be",
		len(wrong), len(wantSums), wrong[:min(len(wrong), 20)], areZeros, shouldBeZeros)
}
