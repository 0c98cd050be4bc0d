//go:build e2e

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

func TestRAndJava(t *testing.T) {
	t.Parallel()
	w := startWithExtras(t, "languages")
	w.Log(w.exec(filepath.Join(sdks, "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "extras/test_r_and_java.py"))
	w.equal(w.create(options{Template: "base"}).sh("command -v R || echo none"), "none")
	w.buildFrom("code-interpreter-v1", "test -x /usr/bin/R && test -x /usr/bin/java")
}

func TestDesktop(t *testing.T) {
	t.Parallel()
	w := startWithExtras(t, "desktop")
	sdk := filepath.Join(repo, ".tools", "desktop-sdk")
	need.Built(t, sdk, "desktop-sdk")
	w.Log(w.exec(filepath.Join(sdk, "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "extras/test_desktop.py"))
	modules := "NODE_PATH=" + filepath.Join(sdk, "node_modules")
	w.contains(w.exec("env", modules, "node", "--test-reporter=tap", "extras/desktop.test.cjs"), "\nok 1 ", "# fail 0")
}

// A copy of the stock image stands in for an extra one, which only one of two regions has.
func TestAnExtraImageGoesWhereItsSandboxesGo(t *testing.T) {
	long(t)
	lib := t.TempDir()
	world{t, &deployment{}}.exec("bash", "-ec", `cd "$0"; cp "$1/guest.erofs" .; ln -s "$1"/{gvisor,image} .
		cp -rL image desktop; truncate -s +4096 desktop/rootfs.erofs; mv desktop later`,
		lib, filepath.Join(repo, "lib", "skerry"))
	t.Setenv("SKERRY_LIB", lib)
	w := launchWorld(t, &deployment{extras: "desktop"},
		"dev", "--listen=127.0.0.1:0", "--regions=2", "--schedulers=1", "--pool=0")
	partsIn := func(region string) int {
		return len(filesUnder(filepath.Join(w.storeDir(region), "snapshots", "skerry")))
	}
	w.check(os.Rename(filepath.Join(lib, "later"), filepath.Join(lib, "desktop")))
	w.restart("sjc-node")
	w.skerry("wait")
	w.equal(partsIn("sjc"), 3)

	b := w.create(options{Template: "desktop"})
	b.remember("1M")
	w.eventually("the store has the image that is now in use", func() bool { return partsIn("sjc") == 4 })
	w.skerry("wait")
	w.equal(partsIn("fra"), 3)
	w.buildFrom("desktop", "true")
	w.eventually("the sandbox moves", func() bool { // the image may take longer to arrive than one call waits
		return w.http("POST", "/sandboxes/"+b.SandboxID+"/migrate", `{"region": "fra"}`).status/100 == 2
	})
	b.recall()

	// An upgrade takes the image away.
	paused := w.create(options{Template: "desktop"})
	paused.remember("1M")
	paused.pause()
	w.check(os.RemoveAll(filepath.Join(lib, "desktop")))
	w.restart("sjc-node")
	w.skerry("wait")
	paused.resume().recall()
	_, err := w.tryCreate(options{Template: "desktop"})
	w.refused(err, http.StatusServiceUnavailable, "the image desktop is not installed")
}

// buildFrom builds a template on another with one step, and runs that again in a sandbox of the result.
func (w world) buildFrom(template, step string) {
	w.Helper()
	dir := w.TempDir()
	dockerfile := "FROM template/" + template + "\nRUN " + step + " && echo built >/mark\n"
	w.check(os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte(dockerfile), 0o644))
	w.build("on-"+template, dir)
	w.equal(w.create(options{Template: "on-" + template}).sh(step+" && cat /mark"), "built")
}

// testWithoutExtraImages is for a world whose nodes have none.
func testWithoutExtraImages(w world) {
	_, err := w.tryCreate(options{Template: "desktop"})
	w.refused(err, http.StatusServiceUnavailable, "the image desktop is not installed", "skerry setup", "make build")
	w.buildFails([]string{"on-desktop", "--from=desktop", "--start-cmd=true"}, "the image desktop is not installed")

	// What a tenant has by that name goes first.
	b := w.create(options{Template: "base"})
	b.sh("echo snapshot >mark")
	b.named("desktop")
	w.equal(w.create(options{Template: "desktop"}).sh("cat mark"), "snapshot")
	w.equal(w.http("DELETE", "/templates/desktop", "").status, http.StatusNoContent)
	w.build("desktop", "--from=base", "--memory-mb=300")
	w.equal(int(w.create(options{Template: "desktop"}).info().MemoryMB), 300)
	w.equal(w.http("DELETE", "/templates/desktop", "").status, http.StatusNoContent)
}
