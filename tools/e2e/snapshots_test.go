//go:build e2e

package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/bench"
)

// TestWholePath is the one end-to-end test that runs under both runtimes.
func TestWholePath(t *testing.T) {
	w := startWorld(t, "--regions=1", "--schedulers=1")
	w.run("the SDK, a snapshot and two clones", func(w world) { w.javascript("js/snapshots.test.cjs") })

	w.run("a restarted node adopts", func(w world) {
		b := w.create(options{Template: api.TemplateInterpreter})
		w.equal(b.Runtime, runtime)
		b.python("x = 42")
		snapshot := b.snapshot()
		w.equal(snapshot.Runtime, runtime)
		w.signal(syscall.SIGKILL, node)
		w.restart(node)
		w.equal(b.python("x"), "42")
		w.awaitHealthy("sjc")
		w.equal(w.create(options{Template: snapshot.SnapshotID}).python("x"), "42")
	})

	w.run("a tenant that needs microVMs", func(w world) {
		w.skerry("tenants", "set", "strict", "--microvm-only")
		tenant, _ := w.newKey("--tenant", "strict")
		if b, err := tenant.tryCreate(options{}); runtime == nodepb.Firecracker {
			w.check(err)
			w.equal(b.sh("grep -c hypervisor /proc/cpuinfo; test -b /dev/vda && echo disk"), "2\ndisk")
		} else {
			w.refused(err, http.StatusServiceUnavailable, "without microVMs")
		}
	})

	w.run("bench", func(w world) {
		var report bench.Report
		w.check(json.Unmarshal([]byte(w.skerry("bench", "--template=base", "--samples=1", "--idle=20", "--json", probeFlag)), &report))
		w.equal(report.Runtime, runtime)
		w.equal(len(report.Measures), 6)
		for _, target := range report.Targets {
			if target.Value <= 0 {
				w.Errorf("%+v", target)
			} else if target.Unit == "MB" {
				w.Logf("%s: %.1f MB (%s)", target.Name, target.Value, target.Rule)
			}
		}
		w.equal(w.listed(), "[]")
	})
}

func (b box) snapshot() api.Snapshot {
	b.w.Helper()
	snapshot, err := b.Snapshot(b.w.Context())
	b.w.check(err)
	return snapshot
}

func (w world) snapshots(query string, headers ...string) (ids []string, next string) {
	r := w.http("GET", "/snapshots"+query, "", headers...)
	var list []api.Snapshot
	w.check(json.Unmarshal([]byte(r.body), &list))
	for _, s := range list {
		ids = append(ids, s.SnapshotID)
	}
	return ids, r.header.Get(api.HeaderNextToken)
}

func TestSnapshots(t *testing.T) {
	w := startWorld(t, "--regions=2", "--schedulers=1", "--nodes=2", "--pool=0")
	b := w.create(options{Location: paris, Metadata: map[string]string{api.MetadataRegions: "fra"}})
	b.sh("echo kept >file")
	first, second := b.snapshot().SnapshotID, b.snapshot().SnapshotID
	other := w.create(options{}).snapshot().SnapshotID
	w.check(b.Kill(w.Context()))
	files := func(id string) []string {
		paths, _ := filepath.Glob(filepath.Join(w.dir, "*", "saved", id+"*"))
		return paths
	}
	holder := filepath.Base(filepath.Dir(filepath.Dir(files(first)[0])))

	w.run("are listed in pages", func(w world) {
		page, next := w.snapshots("?limit=2")
		rest, end := w.snapshots("?limit=2&nextToken=" + next)
		w.equal(append(page, append(rest, end)...), []string{other, second, first, ""})
		own, _ := w.snapshots("?sandboxID=" + b.SandboxID)
		w.equal(own, []string{second, first})
	})

	w.run("belong to one tenant", func(w world) {
		stranger, key := w.newKey("--tenant", "stranger")
		_, err := stranger.tryCreate(options{Template: first})
		w.refused(err, http.StatusNotFound)
		w.refused(stranger.client.DeleteSnapshot(w.Context(), first), http.StatusNotFound)
		listed, _ := w.snapshots("", "X-API-Key: "+key.Secret)
		w.equal(listed, "[]")
		w.refused(w.client.DeleteSnapshot(w.Context(), api.TemplateBase), http.StatusForbidden)
	})

	w.run("restore only where they can", func(w world) {
		for range 3 {
			clone := w.create(options{Template: first, Location: seattle})
			w.equal(clone.Region+" "+clone.Metadata[api.MetadataRegions]+" "+clone.sh("cat file"), "fra fra kept")
		}
		_, err := w.tryCreate(options{Template: first, Metadata: map[string]string{api.MetadataRegions: "fra,sjc"}})
		w.refused(err, http.StatusBadRequest, "inherits")
		_, err = w.tryCreate(options{Template: other, Metadata: map[string]string{api.MetadataRegions: "fra"}})
		w.refused(err, http.StatusBadRequest, "leaves out")
	})

	w.run("a kill during one leaves nothing", func(w world) {
		doomed := w.create(options{})
		doomed.sh("head -c 300M /dev/zero >/dev/shm/large")
		var snapshot api.Snapshot
		var taking sync.WaitGroup
		taking.Go(func() { snapshot, _ = doomed.Snapshot(w.Context()) }) // either may win
		time.Sleep(50 * time.Millisecond)
		w.check(doomed.Kill(w.Context()))
		if taking.Wait(); snapshot.SnapshotID != "" {
			w.check(w.client.DeleteSnapshot(w.Context(), snapshot.SnapshotID))
		}
		w.eventually("only the three are on disk", func() bool { return len(files("")) == 3 })
	})

	w.run("outlast their region's processes, and are repaired", func(w world) {
		w.signal(syscall.SIGKILL, holder)
		_, err := w.tryCreate(options{Template: first})
		w.refused(err, http.StatusServiceUnavailable, "fra: ")
		w.check(w.client.DeleteSnapshot(w.Context(), second))
		w.signal(syscall.SIGKILL, "sjc-node")
		w.check(os.RemoveAll(files(other)[0]))

		w.restart("fra", "sjc-node")
		w.eventually("one is left, in the record and on disk", func() bool {
			listed, _ := w.snapshots("")
			return slices.Equal(listed, []string{first}) && len(files(second)) == 0
		})
		w.equal(w.create(options{Template: first}).sh("cat file"), "kept")
	})
}
