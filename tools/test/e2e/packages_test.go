//go:build e2e

package e2e

import (
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"testing"

	"skerry.dev/skerry/geo"
	"skerry.dev/skerry/geo/geotest"
)

// buildEnv is from before TestMain, so that a build finds the user's caches.
var buildEnv = os.Environ()

// One host gets the .deb, is set up from a bundle, and then moves to what `make install` brings.
func TestPackages(t *testing.T) {
	long(t)
	if os.Geteuid() != 0 {
		t.Skip("installing needs root")
	}
	t.Parallel()
	h := newBareHost(world{t, &deployment{}})
	dist := func(pattern string) string {
		found, _ := filepath.Glob(filepath.Join(repo, "dist", pattern))
		if len(found) != 1 {
			t.Fatalf("dist has %q for %s; run `make dist`", found, pattern)
		}
		return found[0]
	}
	deb, tarball := dist("*_"+goruntime.GOARCH+".deb"), dist("*-"+goruntime.GOARCH+".tar.gz")
	h.contains(h.exec("sh", "-ec", `cd "$0/dist"; sha256sum -c SHA256SUMS`, repo),
		".deb: OK", ".tar.gz: OK", ".whl: OK", ".tgz: OK")
	h.contains(h.exec("tar", "-tf", dist("*.tgz")), "package/dist/worker.js", "package/dist/types/index.d.ts")
	h.contains(h.exec("python3", "-m", "zipfile", "-l", dist("*.whl")), "skerry/__init__.py", "skerry/py.typed")

	h.check(os.MkdirAll(h.path("var/lib/dpkg"), 0o755))
	dpkg := func(args ...string) {
		h.exec("dpkg", append([]string{"--root", h.root, "--log", os.DevNull, "--force-script-chrootless"}, args...)...)
	}
	dpkg("--install", deb)
	version := strings.Replace(h.exec("dpkg-deb", "--field", deb, "Version"), "~", "-", 1)
	h.contains(h.inside("/usr/bin/skerry", "version"), "skerry "+strings.TrimSpace(version)+" linux/")
	h.contains(h.inside("/busybox", "cat", "/usr/lib/skerry/gvisor/LICENSE", "/usr/lib/skerry/gvisor/NOTICE"),
		"Apache License", "Skerry has changed")
	h.run("units", func(w world) { checkUnits(w, h) })

	nothingYet := exec.Command("nsenter", h.enter("/usr/bin/skerry", "serve")...)
	output, _ := nothingYet.CombinedOutput()
	h.contains(string(output), "run `skerry setup`")
	h.skerry("setup", "--export", h.path("tmp/bundle"))
	h.contains(h.inside("/usr/bin/skerry", "setup", "--bundle", "/tmp/bundle",
		"--download-geoip", "--geoip-mirror", geoIPMirror(h.world)), "new", "DB-IP")

	// The old release differs in its daemon, and the operator has changed its configuration.
	h.exec("truncate", "-s", "+4096", h.path("usr/lib/skerry/guest.erofs"))
	h.check(os.WriteFile(h.path("etc/skerry/skerry.yaml"), []byte("gateway:\n  listen: 127.0.0.1:31000\n"), 0o644))
	flags := []string{"--internal=127.0.0.1:31010", "--pool=0", "--position=0,0"}
	t.Cleanup(func() {
		// Not by an installed command, which may be what has failed.
		h.exec("cp", program, h.path("purger"))
		h.inside("/purger", "node", "purge", "--dir", "/var/lib/skerry/node")
		h.wantNothingLeft()
	})
	stop := h.serve("/usr/bin/skerry", flags...)
	regions, err := h.client.Regions(t.Context())
	h.check(err)
	h.equal(int(regions[0].DistanceKm), 111) // one degree, by the database that setup has downloaded
	sandbox := h.create(options{})
	sandbox.remember("1M")

	dpkg("--install", deb)
	stop()
	stop = h.serve("/usr/bin/skerry", flags...)
	h.equal(h.url(), "http://127.0.0.1:31000")
	sandbox = h.reach(sandbox)
	sandbox.recall()
	sandbox.pause()
	stop()

	dpkg("--remove", "skerry")
	h.run("the tarball", func(w world) {
		w.check(os.Mkdir(h.path("opt"), 0o755))
		w.exec("tar", "-xf", tarball, "-C", h.path("opt"), "--strip-components=1")
		w.contains(h.inside("/opt/bin/skerry", "doctor"), "/opt/lib/skerry", "ran Python")
	})
	h.run("a clone", func(w world) {
		if _, err := os.Stat(filepath.Join(repo, ".git")); err != nil {
			w.Skip("this is not a git repository")
		}
		clone := w.TempDir()
		w.exec("git", "clone", "--quiet", "file://"+repo, clone)
		install := exec.CommandContext(w.Context(), "make", "-C", clone, "install", "DESTDIR="+h.root)
		install.Env = buildEnv
		if output, err := install.CombinedOutput(); err != nil {
			w.Fatalf("make install: %v\n%s", err, output)
		}
		w.check(os.RemoveAll(clone))
		h := &bareHost{w, h.root, h.holder}
		h.serve("/usr/local/bin/skerry", flags...)
		w.reach(sandbox).resume().recall()
		w.equal(w.create(options{}).sh("echo $((6 * 7))"), "42")
	})
}

func checkUnits(w world, h *bareHost) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		w.Skip("systemd-analyze is not installed")
	}
	w.contains(h.inside("/busybox", "cat", "/etc/passwd"), "skerry-gateway:", "skerry-scheduler:")
	// systemd looks for each unit's program.
	units := w.TempDir()
	w.exec("sh", "-ec", `cd "$0/usr/lib/systemd/system"
		for unit in *; do sed "s#/usr/bin/skerry#$0&#" $unit >"$1/$unit"; done`, h.root, units)
	// Before version 254 it warns of DelegateSubgroup, which the units can do without.
	const verify = `cd "$0"; ls; systemd-analyze verify ./* 2>&1 | grep skerry | grep -v DelegateSubgroup || true`
	w.equal(w.exec("sh", "-ec", verify, units),
		"skerry-gateway.service\nskerry-node.service\nskerry-scheduler.service\nskerry-shutdown.service\nskerry.service\n")
}

// geoIPMirror serves a database that puts loopback one degree north of 0,0.
func geoIPMirror(w world) (url string) {
	path := filepath.Join(w.TempDir(), "city.mmdb")
	geotest.Write(w, path, "DBIP-City-Lite", map[string]*geo.Point{"127.0.0.0/8": {Lat: 1}})
	database, err := os.ReadFile(path)
	w.check(err)
	mirror := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		zipper := gzip.NewWriter(out)
		defer zipper.Close()
		_, _ = zipper.Write(database)
	}))
	w.Cleanup(mirror.Close)
	return mirror.URL
}
