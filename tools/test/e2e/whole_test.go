//go:build e2e

package e2e

import (
	"encoding/json"
	"net/http"
	"syscall"
	"testing"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/tools/ops/bench"
)

// TestWholePath runs under both runtimes.
func TestWholePath(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1")
	w.run("the SDK: snapshots, forks and pauses", func(w world) { w.javascript("js/snapshots.test.cjs") })
	w.run("output across pauses", testOutputAcrossPauses)
	w.run("a certificate newer than the snapshot", testStaleClock)

	w.run("a restarted node adopts", func(w world) {
		b := w.create(options{Template: api.TemplateInterpreter})
		w.equal(b.Runtime, runtime)
		b.python("x = 42")
		snapshot := b.snapshot()
		w.equal(snapshot.Runtime, runtime)
		paused := w.create(options{Template: snapshot.SnapshotID})
		paused.pause()
		w.signal(syscall.SIGKILL, node)
		w.restart(node)
		w.equal(b.python("x"), "42")
		w.awaitHealthy("sjc")
		w.equal(paused.resume().python("x"), "42")
	})

	w.run("a tenant that needs microVMs", func(w world) {
		w.skerry("tenants", "set", "strict", "--microvm-only")
		tenant, _ := w.newKey("--tenant", "strict")
		b, err := tenant.tryCreate(options{})
		if runtime == nodepb.Firecracker {
			w.check(err)
			w.equal(b.sh("grep -c hypervisor /proc/cpuinfo; test -b /dev/vda && echo disk"), "2\ndisk")
		} else {
			w.refused(err, http.StatusServiceUnavailable, "without microVMs")
		}
	})

	w.run("bench", func(w world) {
		long(w.T)
		var report bench.Report
		printed := w.skerry("bench", "--template=base", "--samples=1",
			"--idle=5", "--in-use-mb=0", "--download-mb=4", "--json", probeFlag)
		w.check(json.Unmarshal([]byte(printed), &report))
		w.equal(report.Runtime, runtime)
		w.equal(len(report.Measures), 18)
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
