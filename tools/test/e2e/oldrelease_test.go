//go:build e2e

package e2e

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	skerry "skerry.dev/skerry/sdk/go"
)

// oldReleaseVariable names a checkout of release 33eca20 in which `make build` has run.
const oldReleaseVariable = "SKERRY_TEST_OLD_RELEASE"

// useOldRelease makes it the program, and returns the one that it has replaced.
func useOldRelease(t *testing.T) (current string) {
	old := os.Getenv(oldReleaseVariable)
	if old == "" {
		t.Skip("NOT run; set " + oldReleaseVariable + " to a built checkout of 33eca20")
	}
	current = program
	t.Cleanup(func() { program = current })
	program = filepath.Join(old, "bin", "skerry")
	return current
}

// That release kept no policy with a snapshot, and no copy of a volume.
func TestSandboxesOfTheFirstRelease(t *testing.T) {
	current := useOldRelease(t)
	w := startDeployment(t, "serve", "--listen="+freePorts(t, 1), "--internal="+freePorts(t, 6), "--pool=0", "--store="+t.TempDir())
	dir, v := filepath.Join(w.dir, "node"), w.volume("old", 0)
	opts := mounting(v)
	opts.Timeout = time.Hour
	running, paused, ended := w.create(opts), w.create(options{}), w.create(options{})
	running.remember("1M")
	running.sh("echo kept >/mnt/old/file")
	paused.remember("1M")
	withSource, withoutSource := paused.snapshot(), ended.snapshot()
	paused.pause()
	w.check(ended.Kill(w.Context()))

	w.stop()
	program = current
	w.start()
	w.skerry("wait")
	w.equal(*w.create(options{Template: withSource.SnapshotID}).AllowInternetAccess, true)
	w.equal(*w.create(options{Template: withoutSource.SnapshotID}).AllowInternetAccess, false)

	w.skerry("node", "shutdown", "--dir", dir)
	w.stop()
	w.skerry("node", "purge", "--dir", dir)
	w.start()
	running.recall()
	w.equal(running.sh("cat /mnt/old/file"), "kept")
	paused.resume().recall()
	w.eventually("all is well", func() bool { return strings.Contains(w.skerry("status"), "No problems.") })
}

// That release gave its nodes the deployment's keys, and kept no parts in its store.
func TestKeysAndPartsOfTheFirstRelease(t *testing.T) {
	current := useOldRelease(t)
	n, safe, internal := newInternet(t), t.TempDir(), freePorts(t, 6)
	flags := n.flags("--listen="+freePorts(t, 1), "--internal="+internal, "--pool=0", "--store="+filepath.Join(safe, "store"))
	w := online{startDeployment(t, "serve", flags...), n}
	key, secret := w.env["E2B_API_KEY"], w.newSecret("kept")
	running, paused := w.create(withCredentials()), w.create(withCredentials())
	w.wantCredentials(running, secret)
	paused.remember("1M")
	paused.pause()

	w.stop()
	program = current
	w.start()
	w.wantCredentials(running, secret)
	w.eventually("the node has deleted the deployment's keys", func() bool {
		_, err := os.Stat(filepath.Join(w.dir, "node", "credentials", "seal.key"))
		return errors.Is(err, fs.ErrNotExist)
	})
	w.wantCredentials(running, secret)
	w.skerry("wait")
	w.contains(w.skerry("credentials", "rotate"), "generation 1")
	w.wantCredentials(running, secret)
	w.check(running.Kill(w.Context()))
	file := filepath.Join(safe, "backup")
	w.skerry("backup", file)

	// A new host has only the backup and the store.
	w.stop()
	w.skerry("node", "purge", "--dir", filepath.Join(w.dir, "node"))
	w.check(os.RemoveAll(w.dir))
	w.env = map[string]string{"SKERRY_ADMIN_KEY": w.env["SKERRY_ADMIN_KEY"]}
	w.skerry("restore", file, "--dir", w.dir, "--yes")
	w.start()
	w.skerry("restore", "finish", "--yes")
	w.skerry("wait")
	w.client = skerry.New(w.url(), key)
	resumed := w.reach(paused).resume()
	resumed.recall()
	w.wantCredentials(resumed, secret)
}
