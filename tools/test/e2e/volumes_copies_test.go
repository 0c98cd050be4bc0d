//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestVolumesOutliveTheirHomes(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--nodes=2", "--pool=0", "--node-grace=8s")
	w.run("a drain loses nothing", testVolumeDrain)
	w.run("a home is lost, and returns", testVolumeHomeLost)
	w.run("a home reboots in order", testVolumeHomeReboot)
	w.run("a home has an empty disk", testVolumeEmptyDisk)
	w.eventually("the store has nothing of the deleted volumes", func() bool {
		return countFiles(filepath.Join(w.dir, "sjc-store", "volumes")) == 0
	})
}

func countFiles(dir string) (count int) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			count++
		}
		return nil
	})
	return count
}

func (v volume) now() api.Volume {
	v.w.Helper()
	fresh, err := v.w.client.Volume(v.w.Context(), v.VolumeID)
	v.w.check(err)
	return fresh.Volume
}

// awaitCopies returns once the store has been given two more copies of a volume that keeps changing.
// The second is from after the call.
func (v volume) awaitCopies(store string) {
	v.w.Helper()
	seen := map[time.Time]bool{}
	v.w.eventually("the volume has been copied", func() bool {
		v.write("clock", time.Now().String())
		manifests, _ := filepath.Glob(filepath.Join(store, "volumes", "manifests", "*", v.VolumeID, "*[0-9]"))
		for _, path := range manifests {
			if info, err := os.Stat(path); err == nil {
				seen[info.ModTime()] = true
			}
		}
		return len(seen) > 3
	})
}

// createAwayFrom returns a sandbox that mounts a volume, and is not on its home.
func (w world) createAwayFrom(v volume) box {
	w.Helper()
	for range 20 {
		b := w.create(mounting(v))
		found, _ := filepath.Glob(filepath.Join(w.dir, v.Node, "machines", "*", "claim"))
		if !anyContains(found, b.SandboxID) {
			return b
		}
	}
	w.Fatal("every sandbox is on the volume's home")
	return box{}
}

func anyContains(paths []string, text string) bool {
	for _, path := range paths {
		if data, _ := os.ReadFile(path); strings.Contains(string(data), text) {
			return true
		}
	}
	return false
}

func testVolumeDrain(w world) {
	v := w.volume("drained", 0)
	const db = "/mnt/drained/db"
	writers := []box{w.create(mounting(v)), w.create(mounting(v))}
	writers[0].holdLock("/mnt/drained/lock")
	for _, b := range writers {
		b.sh(ledgerCommand(db, 1))
		b.sh("(" + ledgerCommand(db, 1e6) + "; touch ~/done) &>~/added &")
	}
	w.skerry("node", "drain", v.Node)
	defer w.skerry("node", "undrain", v.Node)
	w.equal(v.now().Node != v.Node && v.now().Rewound == nil, true)
	v.write("after", "through the gateway")

	added := len(writers)
	for _, b := range writers {
		b.sh("touch ~/stop")
	}
	for _, b := range writers {
		var count int
		output := b.sh("until [ -e ~/done ]; do sleep 0.05; done; cat ~/added")
		if _, err := fmt.Sscan(output, &count); err != nil {
			w.Fatalf("a writer failed: %s", output)
		}
		added += count
	}
	w.equal(writers[1].ledgerRows(db), added)
	w.equal(writers[1].canLock("/mnt/drained/lock"), false)
	w.equal(writers[0].pokeHolder(), "written")
	w.eventually("the old home has erased it", func() bool {
		return countFiles(filepath.Join(w.dir, v.Node, "volumes")) == 0
	})
}

func testVolumeHomeLost(w world) {
	v := w.volume("lost", 0)
	const db = "/mnt/lost/db"
	b := w.createAwayFrom(v)
	b.sh(ledgerCommand(db, 5))
	b.sh("(" + ledgerCommand(db, 1e6) + "; touch ~/done) &>~/added &")
	v.awaitCopies(filepath.Join(w.dir, "sjc-store"))
	v.write("last", "acknowledged")
	w.signal(syscall.SIGKILL, v.Node)

	w.eventually("the volume is back", func() bool { return v.now().Rewound != nil })
	w.equal(v.now().Node != v.Node, true)
	w.contains(b.sh("touch ~/stop; until [ -e ~/done ]; do sleep 0.05; done; cat ~/added"), "sqlite3.OperationalError")
	rows := b.ledgerRows(db)
	w.equal(rows >= 5, true)
	w.equal(b.sh("rm ~/stop; "+ledgerCommand(db, 1)), "1")
	v.write("last", "since")

	w.restart(v.Node)
	var recovered *skerry.Volume
	w.eventually("the old home's writes are in a volume", func() bool {
		all, err := w.client.Volumes(w.Context())
		w.check(err)
		for _, other := range all {
			if other.RecoveredFrom == v.VolumeID {
				recovered, err = w.client.Volume(w.Context(), other.VolumeID)
				w.check(err)
			}
		}
		return recovered != nil
	})
	w.equal(recovered.Name, "lost-recovered")
	w.equal(volume{recovered, w}.read("last"), "acknowledged")
	w.equal(v.read("last"), "since")
	w.equal(b.ledgerRows(db), rows+1)
	w.check(w.client.DeleteVolume(w.Context(), recovered.VolumeID))
}

func testVolumeHomeReboot(w world) {
	v := w.volume("rebooted", 0)
	b := w.create(mounting(v))
	b.holdLock("/mnt/rebooted/file")
	w.equal(b.pokeHolder(), "written")
	w.skerry("dev", "reboot", "--dir", w.dir, v.Node)
	w.awaitHealthy("sjc")
	w.equal(b.pokeHolder(), "written")
	w.equal(v.read("file"), "poked\npoked")
	w.equal(v.now().Rewound == nil, true)
}

func testVolumeEmptyDisk(w world) {
	v := w.volume("wiped", 0)
	b := w.create(mounting(v))
	v.awaitCopies(filepath.Join(w.dir, "sjc-store"))
	b.sh("echo just before the stop >/mnt/wiped/file")
	w.signal(syscall.SIGTERM, v.Node)
	w.awaitEnd(v.Node)
	w.check(os.RemoveAll(filepath.Join(w.dir, v.Node, "volumes")))
	w.restart(v.Node)
	w.awaitHealthy("sjc")
	w.equal(b.sh("cat /mnt/wiped/file"), "just before the stop")
	w.equal(v.read("file"), "just before the stop")
	w.equal(v.now().Node == v.Node && v.now().Rewound == nil, true)
}

func TestVolumesComeBackFromABackup(t *testing.T) {
	long(t)
	t.Parallel()
	w := startDeployment(t, "serve", "--listen=127.0.0.1:0", "--internal="+freePorts(t, 6), "--pool=0")
	safe := t.TempDir()
	key := w.env["E2B_API_KEY"]
	file, store := filepath.Join(safe, "backup"), filepath.Join(w.dir, "node", "store")
	fill := func(name string) {
		created, err := w.client.CreateVolume(t.Context(), api.NewVolume{Name: name})
		w.check(err)
		v := volume{created, w}
		v.write("file", "of "+name)
		v.awaitCopies(store)
	}
	fill("older")
	w.skerry("backup", file)
	fill("newer")
	w.contains(w.skerry("store", "copy", store, filepath.Join(safe, "store"), "--json"), `"volumes": 2`)

	w.stop()
	w.skerry("node", "purge", "--dir", filepath.Join(w.dir, "node"))
	w.check(os.RemoveAll(w.dir))
	w.env = map[string]string{"SKERRY_ADMIN_KEY": w.env["SKERRY_ADMIN_KEY"]}
	w.skerry("restore", file, "--dir", w.dir, "--yes")
	w.skerry("store", "copy", filepath.Join(safe, "store"), store)
	w.start()
	w.contains(w.skerry("restore", "finish", "--yes"), "/older", "/newer", "from the store's copy")
	w.awaitHealthy("local")

	w.client = skerry.New(w.url(), key)
	w.eventually("both are back", func() bool {
		all, err := w.client.Volumes(t.Context())
		return err == nil && len(all) == 2 && all[0].Rewound != nil && all[1].Rewound != nil
	})
	b := w.create(options{Volumes: []api.VolumeMount{{Name: "older", Path: "/older"}, {Name: "newer", Path: "/newer"}}})
	w.equal(b.sh("cat /older/file; echo; cat /newer/file"), "of older\nof newer")
}
