//go:build e2e

package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/region/regionclient"
	skerry "skerry.dev/skerry/sdk/go"
)

const node = "sjc-node-1"

// idleMachines is a warm sandbox and a prestarted runtime for each stock template.
const idleMachines = 4

func TestNode(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--node-grace=3s")
	w.run("adoption", testAdoption)
	w.run("orphans", testOrphans)
	w.run("stuck deletes", testStuckDeletes)
	w.run("crashed sandbox", testCrashedSandbox)
	w.run("silent for long", testQuietNode)
	w.run("the largest fork", testLargestFork)
	w.run("a stall in the only region", testStallInOnlyRegion)
	w.run("burst", testBurst)
}

func testAdoption(w world) {
	b := w.create(options{Template: api.TemplateInterpreter, Env: map[string]string{"A": "set"}})
	untouched := w.create(options{Env: map[string]string{"A": "set"}})
	b.python("x = 42")
	job := script("echo before; until [ -e go ]; do sleep 0.1; done; echo after; exit 3")
	job.Tag = new("job")
	stream, err := b.processes().Start(w.Context(), job)
	w.check(err)
	for stream.Receive() && stream.Msg().GetEvent().GetData() == nil {
	}

	w.signal(syscall.SIGKILL, node)
	if stream.Receive() || stream.Err() == nil {
		w.Error("a stream through a dead node ended cleanly")
	}
	w.restart(node)
	w.equal(b.python("x"), "42")
	w.restart(node) // this time with SIGTERM
	w.equal(b.sh("touch go; echo $A"), "set")
	w.equal(untouched.sh("echo $A"), "set")

	again, err := b.processes().Connect(w.Context(),
		&processpb.ConnectRequest{Process: &processpb.Selector{By: &processpb.Selector_Tag{Tag: "job"}}})
	w.check(err)
	var output []byte
	var end *processpb.Event_End
	for again.Receive() {
		output = append(output, again.Msg().GetEvent().GetData().GetStdout()...)
		end = again.Msg().GetEvent().GetEnd()
	}
	w.check(again.Err())
	w.equal(string(output), "after\n")
	w.equal(end.GetExitCode(), 3)
	w.awaitMachines(node, idleMachines+2)
}

// createMany returns the sandboxes that were acknowledged, and the errors.
func (w world) createMany(n int) (boxes []box, errs []error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() {
			b, err := w.tryCreate(options{})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				boxes = append(boxes, b)
			} else {
				errs = append(errs, err)
			}
		})
	}
	wg.Wait()
	return boxes, errs
}

func testOrphans(w world) {
	var acknowledged []box
	for _, delay := range []time.Duration{30 * time.Millisecond, 200 * time.Millisecond, 700 * time.Millisecond} {
		w.awaitHealthy("sjc")
		var creates sync.WaitGroup
		creates.Go(func() {
			boxes, errs := w.createMany(12)
			acknowledged = append(acknowledged, boxes...)
			for _, err := range errs {
				if skerry.StatusOf(err) != http.StatusServiceUnavailable {
					w.Error(err)
				}
			}
		})
		time.Sleep(delay)
		w.signal(syscall.SIGKILL, node)
		w.restart(node)
		creates.Wait()
	}
	for _, b := range acknowledged {
		w.equal(b.sh("echo $E2B_SANDBOX_ID"), b.SandboxID)
	}
	w.equal(w.listed(), idsOf(acknowledged...))
	w.awaitMachines(node, idleMachines+len(acknowledged))
	for _, b := range acknowledged {
		w.check(b.Kill(w.Context()))
	}
	w.awaitMachines(node, idleMachines)
}

func testStuckDeletes(w world) {
	w.skerry("tenants", "set", "three", "--max-sandboxes=3")
	tenant, _ := w.newKey("--tenant", "three")
	busy := tenant.create(options{})
	onStalled := tenant.create(options{})
	onDead := tenant.create(options{})
	busy.sh("for i in $(seq 20); do sudo setsid sh -c 'trap \"\" TERM; while :; do :; done' >/dev/null 2>&1 & done")
	w.check(busy.Kill(w.Context()))
	w.signal(syscall.SIGSTOP, node)
	w.check(onStalled.Kill(w.Context()))
	w.signal(syscall.SIGKILL, node)
	w.check(onDead.Kill(w.Context()))
	w.equal(tenant.listed(), "[]")
	_, err := onDead.tryPython("1")
	w.refused(err, http.StatusBadGateway)

	w.restart(node)
	w.awaitMachines(node, idleMachines)
	w.awaitHealthy("sjc")
	for range 3 {
		tenant.create(options{})
	}
}

func testCrashedSandbox(w world) {
	w.awaitMachines(node, idleMachines)
	b := w.create(options{})
	b.sh("true")
	// Warm sandboxes and prestarted runtimes die with it, and must not be handed out.
	group := w.group(node)
	for _, name := range group.Children() {
		w.check(group.Child(name).Destroy(w.Context()))
	}
	w.eventually("it is off the list", func() bool { return !slices.Contains(w.listed(), b.SandboxID) })
	_, err := b.tryPython("1")
	w.refused(err, http.StatusBadGateway, "ended")
	for range 3 {
		w.equal(w.create(options{}).sh("echo fresh"), "fresh")
	}
}

func testQuietNode(w world) {
	b := w.create(options{Timeout: time.Hour})
	b.sh("echo kept >file")
	w.signal(syscall.SIGKILL, node)
	_, err := b.tryPython("1")
	w.refused(err, http.StatusServiceUnavailable, node)
	w.eventually("the status says so", func() bool {
		return strings.Contains(w.skerry("status"), "1 sandboxes wait for node "+node)
	})
	time.Sleep(4 * time.Second) // past the node's grace
	w.equal(w.listed(), idsOf(b))
	w.restart(node)
	w.equal(b.sh("cat file"), "kept")
	w.awaitHealthy("sjc")
}

// A region would be passed over for this, if there were another.
func testStallInOnlyRegion(w world) {
	w.awaitHealthy("sjc")
	scheduler := w.processes("sjc-scheduler")[0].PID
	w.check(syscall.Kill(scheduler, syscall.SIGSTOP))
	time.AfterFunc(regionclient.ShortTimeouts.Silence*5/4, func() { _ = syscall.Kill(scheduler, syscall.SIGCONT) })
	w.equal(w.create(options{}).sh("echo made"), "made")
}

func testBurst(w world) {
	w.awaitHealthy("sjc")
	w.template(api.TemplateBase, "--pool=10")
	w.eventually("the pool is full", func() bool { return w.region("sjc").Nodes[0].Warm[api.TemplateBase] == 10 })
	boxes, errs := w.createMany(100)
	w.equal(errs, "[]")
	w.equal(len(slices.Compact(idsOf(boxes...))), 100)
	hits := 0
	for _, b := range boxes {
		w.equal(b.sh("echo $E2B_SANDBOX_ID"), b.SandboxID)
		if b.FromPool {
			hits++
		}
	}
	w.equal(hits >= 10, true)
	w.equal(w.listed(), idsOf(boxes...))
}

func testLargestFork(w world) {
	w.awaitHealthy("sjc")
	parent := w.create(options{})
	parent.sh("echo kept >/dev/shm/file")
	for _, child := range parent.fork(api.MaxForks) {
		w.equal(child.sh("echo $E2B_SANDBOX_ID $(</dev/shm/file)"), child.SandboxID+" kept")
	}
	w.equal(len(w.listed()), api.MaxForks+1)
	w.equal(w.storedData("sjc"), "[]") // on one node, it needs no store
}
