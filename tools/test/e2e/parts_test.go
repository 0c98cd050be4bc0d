//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	skerry "skerry.dev/skerry/sdk/go"
)

// installOtherBuild fills lib with a runtime, a guest image and a stock image that have other
// names than the checkout's.
func installOtherBuild(t *testing.T, lib string) {
	world{t, &deployment{}}.exec("bash", "-ec", `cd "$1"; cp -rL gvisor guest.erofs image "$0"
		cd "$0"; echo other >gvisor/VERSION
		for image in guest.erofs image/rootfs.erofs; do echo other >>$image; truncate -s %4096 $image; done`,
		lib, filepath.Join(repo, "lib", "skerry"))
}

// A server is lost. Its successor has another image and another runtime, a backup, and a copy of the store.
func TestANewHostRestoresFromTheStoreAndABackupAlone(t *testing.T) {
	long(t)
	oldLib, safe := t.TempDir(), t.TempDir()
	installOtherBuild(t, oldLib)
	t.Setenv("SKERRY_LIB", oldLib)
	w := startDeployment(t, "serve", "--listen=127.0.0.1:0", "--internal="+freePorts(t, 6), "--pool=0")
	key := w.env["E2B_API_KEY"]
	file := filepath.Join(safe, "backup")
	store, copied := filepath.Join(w.dir, "node", "store"), filepath.Join(safe, "store")
	paused := w.create(options{})
	paused.remember("1M")
	snapshot := paused.snapshot()
	paused.pause()
	w.build("derived", w.dockerfile("FROM template/base", "RUN echo 21 >/opt/half"))
	w.skerry("backup", file)
	w.skerry("store", "copy", store, copied)

	w.stop()
	w.skerry("node", "purge", "--dir", filepath.Join(w.dir, "node"))
	w.check(os.RemoveAll(w.dir))
	w.check(os.RemoveAll(oldLib))
	t.Setenv("SKERRY_LIB", filepath.Join(repo, "lib", "skerry"))
	w.env = map[string]string{"SKERRY_ADMIN_KEY": w.env["SKERRY_ADMIN_KEY"]}
	w.skerry("restore", file, "--dir", w.dir, "--yes")
	w.skerry("store", "copy", copied, store)

	// A store without the parts is noticed before anything is given up.
	w.check(os.RemoveAll(filepath.Join(store, "snapshots", "skerry")))
	w.start()
	w.contains(w.fails(nil, "restore", "finish", "--yes"), "its store lacks runtime other+3", "nothing has been changed")
	w.contains(w.fails(nil, "wait", "--timeout=0"), "its store lacks runtime other+3")
	w.skerry("store", "copy", copied, store)
	w.contains(w.skerry("restore", "finish", "--yes"), "finished")
	w.skerry("wait")

	w.client = skerry.New(w.url(), key)
	resumed := w.reach(paused).resume()
	resumed.recall()
	w.equal(resumed.sh("python3 -c 'import pandas; print(21 * 2)'"), "42") // it reads its old image
	clone := w.create(options{Template: snapshot.SnapshotID})
	clone.recall()
	w.equal(clone.snapshot().RuntimeVersion, "other+3")
	w.equal(strings.HasPrefix(w.create(options{}).snapshot().RuntimeVersion, "other"), false)

	// A template keeps the stock image that it was built on, and so does one that is built on that.
	w.build("further", w.dockerfile("FROM template/derived", "RUN echo 2 >/opt/twice"))
	const product = "python3 -c \"import pandas; print($(cat /opt/half) * $(cat /opt/twice))\""
	w.equal(w.create(options{Template: "further"}).login(product), "42")
}

// The standby's node has another build than the one that the sandbox runs on.
func TestAStandbyRegionIsGivenTheParts(t *testing.T) {
	long(t)
	lib := t.TempDir()
	installOtherBuild(t, lib)
	// A node that is restarted takes the build that this link leads to then.
	link := filepath.Join(t.TempDir(), "lib")
	relink := func(to string) {
		_ = os.Remove(link) // it is not there at first
		if err := os.Symlink(to, link); err != nil {
			t.Fatal(err)
		}
	}
	relink(filepath.Join(repo, "lib", "skerry"))
	t.Setenv("SKERRY_LIB", link)
	w := startWorld(t, "--regions=2", "--schedulers=1", "--pool=0")
	relink(lib)
	w.restart("sjc-node")
	w.skerry("wait")
	relink(filepath.Join(repo, "lib", "skerry"))
	w.restart("fra-node")
	w.skerry("wait")
	partsIn := func(region string) int {
		return len(filesUnder(filepath.Join(w.storeDir(region), "snapshots", "skerry")))
	}
	w.eventually("sjc has dropped the parts that nothing needs", func() bool { return partsIn("sjc") == 3 })

	b := w.create(options{Metadata: map[string]string{"skerry.durable": "1h"}})
	b.remember("1M")
	w.equal(b.snapshot().RuntimeVersion, "other+3")
	w.equal(w.http("POST", "/sandboxes/"+b.SandboxID+"/checkpoint", "").status/100, 2)
	w.equal(partsIn("fra"), 6)
	w.equal(w.http("POST", "/sandboxes/"+b.SandboxID+"/migrate", `{"region": "fra"}`).status/100, 2)
	w.awaitSandboxes("fra", 1)
	b.recall()
}
