//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"skerry.dev/skerry/node/host/netns"
	"skerry.dev/skerry/proto/api"
)

func TestFailover(t *testing.T) {
	t.Parallel()
	w := startWorld(t)
	w.run("dead region", testDeadRegion)
	w.run("stalled region", testStalledRegion)
	w.run("cut-off region", testCutOffRegion)
	w.run("a revoked key", testRevocation)
	w.run("region without a node", testRegionWithoutNode)
	w.run("no federation", testNoFederation)
	w.run("no region", testNoRegion)
}

func testDeadRegion(w world) {
	b := w.create(options{Location: paris, Template: api.TemplateInterpreter})
	b.python("x = 42")
	w.signal(syscall.SIGKILL, "fra")
	other := w.create(options{Location: paris})
	w.equal(other.Region, "sjc")
	w.equal(w.region("fra").Healthy, false)
	list := w.http("GET", "/v2/sandboxes", "")
	w.equal(list.header.Get(api.HeaderMissingRegions), "fra")
	w.contains(list.body, other.SandboxID)
	_, err := w.tryCreate(options{Metadata: map[string]string{api.MetadataRegions: "fra"}})
	w.refused(err, http.StatusServiceUnavailable, "fra: ")
	_, err = b.tryPython("x")
	w.refused(err, http.StatusServiceUnavailable, "unreachable")

	w.restart("fra")
	w.awaitHealthy("fra")
	w.equal(b.python("x"), "42")
	w.equal(w.create(options{Location: paris}).Region, "fra")
}

func testStalledRegion(w world) {
	w.awaitSandboxes("fra", 0)
	w.signal(syscall.SIGSTOP, "fra")
	b := w.create(options{Location: paris})
	w.equal(b.Region, "sjc")

	// The request still waits in fra's socket. Whatever comes of it is nobody's.
	w.signal(syscall.SIGCONT, "fra")
	w.eventually("fra is healthy", func() bool {
		w.equal(w.listed(), idsOf(b))
		return w.region("fra").Healthy
	})
	w.awaitSandboxes("fra", 0)
}

// setLink connects a region to the others, or cuts it off.
func (w world) setLink(region string, set func(netlink.Link) error) {
	ns, err := netns.Open(fmt.Sprintf("/proc/%d/ns/net", w.processes(region)[0].PID))
	w.check(err)
	defer ns.Close()
	w.check(ns.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return set(link)
	}))
}

func testCutOffRegion(w world) {
	b := w.create(options{Location: jakarta})
	b.sh("echo kept >file")
	w.setLink("sin", netlink.LinkSetDown)
	if _, err := b.trySh("echo late >file"); err == nil { // it must not arrive once the link is back
		w.Error("a call got through")
	}
	first := w.create(options{Location: jakarta, IdempotencyKey: "during the cut"})
	w.equal(first.Region, "fra")
	_, err := b.tryPython("1")
	w.refused(err, http.StatusServiceUnavailable)

	w.setLink("sin", netlink.LinkSetUp)
	w.awaitHealthy("sin")
	w.eventually("no closed connection to a node is still sending", func() bool {
		const finWait = ":1F40 04 " // to port 8000
		sockets, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/tcp", w.processes("gateway")[0].PID))
		return err == nil && !strings.Contains(string(sockets), finWait)
	})
	w.equal(b.sh("cat file"), "kept")
	w.equal(w.create(options{Location: jakarta, IdempotencyKey: "during the cut"}).SandboxID, first.SandboxID)
	w.awaitSandboxes("sin", 1)
}

func testRegionWithoutNode(w world) {
	w.signal(syscall.SIGSTOP, "sjc-node")
	b := w.create(options{Location: seattle})
	w.equal(b.Region, "fra")
	w.signal(syscall.SIGCONT, "sjc-node")
	w.awaitHealthy("sjc")
	w.awaitSandboxes("sjc", 0)
	w.equal(w.listed(), idsOf(b))
}

func testNoFederation(w world) {
	w.signal(syscall.SIGKILL, "fra", "sin")
	w.restart("gateway", "sjc") // they have only what they cached
	w.awaitHealthy("sjc")
	w.equal(w.create(options{Location: paris}).sh("echo alone"), "alone")
	_, err := w.admin.CreateKey(w.Context(), api.NewKey{})
	w.refused(err, http.StatusServiceUnavailable, "federation")
}

func testNoRegion(w world) {
	w.signal(syscall.SIGKILL, "sjc")
	_, err := w.tryCreate(options{})
	w.refused(err, http.StatusServiceUnavailable, "sjc: ", "fra: ", "sin: ")
}

func TestFullRegion(t *testing.T) {
	t.Parallel()
	// A fifth is kept free, which leaves each node room for two.
	w := startWorld(t, "--regions=2", "--schedulers=1", "--nodes=2", "--node-memory-mb=1500", "--reserve-mb=512")
	var mu sync.Mutex
	var wg sync.WaitGroup
	var last box
	outcomes := map[string]int{}
	for range 12 {
		wg.Go(func() {
			b, err := w.tryCreate(options{Location: paris})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				outcomes[b.Region]++
				last = b
				return
			}
			text := err.Error()
			if strings.Contains(text, "full") && strings.Contains(text, "fra: ") && strings.Contains(text, "sjc: ") {
				text = "full"
			}
			outcomes[text]++
		})
	}
	wg.Wait()
	w.equal(outcomes, "map[fra:4 full:4 sjc:4]")
	for _, name := range []string{"fra", "sjc"} {
		w.awaitSandboxes(name, 4)
		w.equal(w.region(name).Healthy, true)
		w.equal(w.region(name).Nodes[0].Sandboxes, 2)
	}
	_, err := w.tryCreate(options{})
	w.refused(err, http.StatusServiceUnavailable, "full")
	w.check(last.Kill(w.Context()))
	w.equal(w.create(options{Location: paris}).Region, last.Region)
}

// createGetAndKill makes three calls, each of which goes to the leader.
func (w world) createGetAndKill() error {
	b, err := w.tryCreate(options{})
	if err != nil {
		return err
	}
	if _, err := w.client.Get(w.Context(), b.SandboxID); err != nil {
		return err
	}
	return b.Kill(w.Context())
}

func TestSchedulers(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--snapshot-entries=16", "--pool=4")
	kept := w.create(options{Template: api.TemplateInterpreter, Metadata: map[string]string{"kept": "yes"}})
	kept.python("x = 42")

	w.run("a change of leader is only a wait", func(w world) {
		var rounds atomic.Int64
		var stop atomic.Bool
		var clients sync.WaitGroup
		defer clients.Wait()
		defer stop.Store(true)
		for range 3 {
			clients.Go(func() {
				for i := 0; i < 1000 && !stop.Load(); i++ {
					if err := w.createGetAndKill(); err != nil {
						w.Error(err)
					}
					rounds.Add(1)
				}
			})
		}
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGKILL} {
			var leader string
			w.eventually("there is a leader", func() bool { leader = w.region("sjc").Leader; return leader != "" })
			w.signal(signal, leader)
			before := rounds.Load()
			w.eventually("clients get on", func() bool { return rounds.Load() > before+8 })
			w.restart(leader)
		}
	})
	w.equal(w.listed(), idsOf(kept))
	w.awaitSandboxes("sjc", 1)

	w.run("sandboxes outlast a lost majority, and the record a restart from disk", func(w world) {
		for _, p := range w.processes("sjc-scheduler") {
			w.eventually(p.Name+" has a snapshot", func() bool {
				entries, _ := os.ReadDir(filepath.Join(w.dir, p.Name, "region", "snapshots"))
				return len(entries) > 0
			})
		}
		last := w.create(options{})
		before := w.http("GET", "/v2/sandboxes", "").body
		w.signal(syscall.SIGKILL, "sjc-scheduler")
		w.equal(kept.python("x"), "42")
		w.restart("sjc-scheduler", "gateway")
		w.awaitHealthy("sjc")
		w.equal(last.sh("echo here"), "here")
		w.eventually("the list is as it was", func() bool { return w.http("GET", "/v2/sandboxes", "").body == before })
		w.equal(kept.python("x"), "42")
	})
}
