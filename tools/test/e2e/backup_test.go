//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	skerry "skerry.dev/skerry/sdk/go"
)

// A server loses its disk. What is left is a backup, a copy of its store, and the admin key.
func TestBackupAndRestore(t *testing.T) {
	long(t)
	t.Parallel()
	w := startDeployment(t, "serve", "--listen=127.0.0.1:0", "--internal="+freePorts(t, 6), "--pool=0")
	safe := t.TempDir()
	key := w.env["E2B_API_KEY"]
	file, store := filepath.Join(safe, "backup"), filepath.Join(w.dir, "node", "store")
	w.build("own", "--from", "base",
		"--start-cmd", "echo built >/tmp/mark; sleep infinity", "--ready-cmd", "test -s /tmp/mark")
	w.newSecret("token")
	paused, running := w.create(options{Template: "own"}), w.create(options{Template: "own"})
	paused.sh("echo kept >/dev/shm/mark")
	paused.pause()

	w.contains(w.skerry("backup", file), "is whole", "sandboxes=2", "secrets=1")
	info, err := os.Stat(file)
	w.check(err)
	w.equal(info.Mode(), os.FileMode(0o600))
	w.contains(w.fails(nil, "backup", filepath.Join(w.dir, "env")), "is not a backup")
	w.seedCopy(store, filepath.Join(safe, "store"))
	// Three of the five are parts.
	w.contains(w.skerry("store", "copy", store, filepath.Join(safe, "store"), "--json"), `"snapshots": 5`)

	w.check(w.client.DeleteSecret(t.Context(), "token"))
	w.contains(w.fails(nil, "restore", file), "token", "nothing was done")
	w.contains(w.skerry("restore", file, "--yes"), "returns", "finished")

	w.stop()
	w.skerry("node", "purge", "--dir", filepath.Join(w.dir, "node"))
	w.check(os.RemoveAll(w.dir))
	w.env = map[string]string{"SKERRY_ADMIN_KEY": w.env["SKERRY_ADMIN_KEY"]}
	w.contains(w.skerry("backup", "verify", file, "--json"), `"region": "local"`)
	w.contains(w.skerry("restore", file, "--dir", w.dir, "--yes"), "skerry restore finish")
	w.seedCopy(filepath.Join(safe, "store"), store)
	w.skerry("store", "copy", filepath.Join(safe, "store"), store)
	w.start()
	w.contains(w.skerry("status"), "skerry restore finish")
	w.contains(w.skerry("restore", "finish", "--yes"), "gone", running.SandboxID, "finished")
	w.awaitHealthy("local")

	w.client = skerry.New(w.url(), key)
	w.equal(w.listed(), []string{paused.SandboxID})
	resumed, err := w.client.Connect(t.Context(), paused.SandboxID, skerry.ConnectOptions{})
	w.check(err)
	w.equal(strings.Fields(box{resumed, w}.sh("cat /dev/shm/mark /tmp/mark")), []string{"kept", "built"})
	w.contains(w.create(options{Template: "own"}).sh("cat /tmp/mark"), "built")
	w.contains(w.skerry("backup", file), "secrets=1")
}
