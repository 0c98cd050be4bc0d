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

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/test/need"
)

// oldRelease returns the skerry command of release 33eca20.
func oldRelease(t *testing.T) string {
	long(t)
	command := filepath.Join(repo, ".tools", "old-release", "bin", "skerry")
	need.Built(t, command, "old-release")
	return command
}

// upgradeServer restarts `skerry serve` with this release.
func (w world) upgradeServer() {
	w.stop()
	w.release = ""
	w.start()
}

// That release kept no policy with a snapshot, and no copy of a volume.
func TestSandboxesOfTheFirstRelease(t *testing.T) {
	old := oldRelease(t)
	w := startRelease(t, old, "serve",
		"--listen="+freePorts(t, 1), "--internal="+freePorts(t, 6), "--pool=0", "--store="+t.TempDir())
	dir := filepath.Join(w.dir, "node")
	v := w.volume("old", 0)
	opts := mounting(v)
	opts.Timeout = time.Hour
	running, paused, ended := w.create(opts), w.create(options{}), w.create(options{})
	running.remember("1M")
	running.sh("echo kept >/mnt/old/file")
	paused.remember("1M")
	withSource := paused.snapshot()
	withoutSource := ended.snapshot()
	paused.pause()
	w.check(ended.Kill(w.Context()))

	w.upgradeServer()
	w.skerry("wait")
	clone := w.create(options{Template: withSource.SnapshotID})
	w.equal(*clone.AllowInternetAccess, true)
	clone.wantNoTools()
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

// That release stored each image whole, in chunks.
func TestTemplatesOfTheFirstRelease(t *testing.T) {
	old := oldRelease(t)
	w := startRelease(t, old, "serve",
		"--listen="+freePorts(t, 1), "--internal="+freePorts(t, 6), "--pool=0", "--store="+t.TempDir())
	build, err := w.client.StartBuild(w.Context(), skerry.TemplateBuild{
		NewBuild: api.NewBuild{Name: "flat"},
		Recipe:   api.Recipe{FromTemplate: "base", Steps: []api.Step{{Type: "RUN", Args: []string{"echo old >note"}}}},
	})
	w.check(err)
	w.check(w.client.FollowBuild(w.Context(), build.TemplateID, build.BuildID, nil))
	paused := w.create(options{Template: "flat"})
	paused.pause()

	w.upgradeServer()
	w.skerry("wait")
	w.equal(paused.resume().login("cat note"), "old")
	w.equal(w.create(options{Template: "flat"}).login("cat note"), "old")
	w.build("layered", w.dockerfile("FROM template/flat", "RUN echo new >/home/user/more"))
	w.check(w.client.DeleteTemplate(w.Context(), "flat"))
	w.stop()
	w.start()
	w.equal(w.create(options{Template: "layered"}).login("echo $(cat note more) $(python3 -c 'print(1)')"), "old new 1")
}

// That release gave its nodes the deployment's keys, and kept no parts in its store.
func TestKeysAndPartsOfTheFirstRelease(t *testing.T) {
	old := oldRelease(t)
	n := newInternet(t)
	safe := t.TempDir()
	internal := freePorts(t, 6)
	flags := n.flags("--listen="+freePorts(t, 1), "--internal="+internal,
		"--pool=0", "--store="+filepath.Join(safe, "store"))
	w := online{startRelease(t, old, "serve", flags...), n}
	key := w.env["E2B_API_KEY"]
	secret := w.newSecret("kept")
	running, paused := w.create(withCredentials()), w.create(withCredentials())
	w.wantCredentials(running, secret)
	paused.remember("1M")
	paused.pause()

	w.upgradeServer()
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
