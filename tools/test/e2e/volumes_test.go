//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

func TestVolumes(t *testing.T) {
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--nodes=2", "--pool=0")
	w.run("Python", func(w world) {
		w.Log(w.exec(filepath.Join(sdks, "venv", "bin", "python"), "-B", "-m", "pytest", "-q", "python/volumes.py"))
	})
	w.run("JavaScript", func(w world) { w.javascript("js/volumes.test.cjs") })
	w.run("ordinary tools work", testVolumeTools)
	w.run("a full volume loses nothing", testFullVolume)
	w.run("refusals", testVolumeRefusals)
	w.run("locks hold across sandboxes", testVolumeLocks)
	w.run("two SQLite writers", testSQLiteWriters)
	w.run("mounts follow a sandbox's life", testMountsThroughLife)
}

// A volume is deleted when its test ends.
type volume struct {
	*skerry.Volume
	w world
}

func (w world) volume(name string, sizeMB int64) volume {
	w.Helper()
	v, err := w.client.CreateVolume(w.Context(), api.NewVolume{Name: name, SizeMB: sizeMB})
	w.check(err)
	w.atEnd(func(ctx context.Context) error { return w.client.DeleteVolume(ctx, v.VolumeID) })
	return volume{v, w}
}

func (v volume) write(path, text string) {
	v.w.Helper()
	_, err := v.Write(v.w.Context(), path, strings.NewReader(text))
	v.w.check(err)
}

func (v volume) read(path string) string {
	v.w.Helper()
	file, err := v.Open(v.w.Context(), path)
	v.w.check(err)
	defer file.Close()
	text, err := io.ReadAll(file)
	v.w.check(err)
	return strings.TrimSpace(string(text))
}

// mounting puts each volume at /mnt/NAME.
func mounting(volumes ...volume) (opts options) {
	for _, v := range volumes {
		opts.Volumes = append(opts.Volumes, api.VolumeMount{Name: v.Name, Path: "/mnt/" + v.Name})
	}
	return opts
}

func testVolumeTools(w world) {
	v := w.volume("tools", 0)
	a, b := w.create(mounting(v)), w.create(mounting(v))
	w.equal(a.sh(`set -e; cd /mnt/tools
		mkdir -p d/e; echo one >d/e/f; echo two >>d/e/f; mv d g
		ln -s g/e/f link; ln g/e/f hard; chmod 600 hard; truncate -s 7 link
		stat -c '%a %h %s %U' g/e/f; touch -d @86400 hard; stat -c %Y g/e/f
		cp /bin/echo program; ./program ran
		exec 3<>scratch; rm scratch; echo unnamed >&3; df . >/dev/null; stat -L -c %s /dev/fd/3
		git init -q r; cd r; echo x >x; git add x
		git -c user.name=a -c user.email=a@a.test commit -qm first`), "600 2 7 user\n86400\nran\n8")
	w.equal(b.sh(`cd /mnt/tools; cat link; echo; git -C r log --format=%s
		ln -s /etc/passwd absolute; ln -s ../../header relative`), "one\ntwo\nfirst")
	w.equal(v.read("link"), "one\ntwo")
	for _, link := range []string{"absolute", "relative"} {
		_, err := v.Open(w.Context(), link)
		w.refused(err, http.StatusNotFound)
	}

	// What a mount has just looked at is not served stale.
	a.sh(`cd /mnt/tools; (while [ ! -e stop ]; do stat g/e/f new; done; touch stopped) &>/dev/null &`)
	w.check(v.Remove(w.Context(), "g"))
	v.write("g/e/f", "replaced")
	w.equal(a.sh("cat /mnt/tools/g/e/f; touch /mnt/tools/stop"), "replaced")

	w.check(w.client.DeleteVolume(w.Context(), v.VolumeID))
	left, err := filepath.Glob(filepath.Join(w.dir, "*", "volumes", v.VolumeID))
	w.check(err)
	w.equal(len(left), 0)
	w.contains(b.sh("echo x >/mnt/tools/late"), "No such device")
}

func testFullVolume(w world) {
	v := w.volume("small", 1)
	v.write("file", "old")
	// The MultiReader hides the length.
	_, err := v.Write(w.Context(), "file", io.MultiReader(strings.NewReader(strings.Repeat("x", 2<<20))))
	w.refused(err, http.StatusInsufficientStorage, "full")
	cut := io.MultiReader(strings.NewReader(strings.Repeat("x", 500<<10)), iotest.ErrReader(errors.New("cut")))
	_, err = v.Write(w.Context(), "file", cut)
	w.contains(fmt.Sprint(err), "cut")
	w.equal(v.read("file"), "old")

	b := w.create(mounting(v))
	w.contains(b.sh("head -c 2M /dev/zero >/mnt/small/big"), "No space left on device")
	// What a sandbox has deleted and still has open goes with it.
	b.sh("cd /mnt/small; truncate -s 900K big; exec 3<big; rm big; sleep 600 &>/dev/null &")
	most := func() error {
		_, err := v.Write(w.Context(), "most", strings.NewReader(strings.Repeat("x", 900<<10)))
		return err
	}
	w.refused(most(), http.StatusInsufficientStorage)
	w.check(b.Kill(w.Context()))
	w.eventually("the room is free", func() bool { return most() == nil })
}

func testVolumeRefusals(w world) {
	v, other := w.volume("mine", 0), w.volume("other", 0)
	_, err := w.client.CreateVolume(w.Context(), api.NewVolume{Name: "mine"})
	w.refused(err, http.StatusConflict)
	for _, c := range []struct {
		rest, cause string
		status      int
	}{
		{`[{"name": "missing", "path": "/v"}]`, "missing was not found", 404},
		{`[{"name": "mine", "path": "v"}]`, "absolute", 400},
		{`[{"name": "mine", "path": "/mnt/../proc/x"}]`, "overlaps", 400},
		{`[{"name": "mine", "path": "/a/b"}, {"name": "other", "path": "/a"}]`, "overlaps", 400},
		{`[{"name": "mine", "path": "/v"}], "metadata": {"skerry.durable": "10s"}`, "skerry.durable", 400},
		{`[{"name": "mine", "path": "/etc/passwd"}]`, "not a directory", 503},
	} {
		r := w.http("POST", "/sandboxes", `{"templateID": "base", "volumeMounts": `+c.rest+`}`)
		w.contains(r.body, c.cause)
		w.equal(r.status, c.status)
	}

	stranger, key := w.newKey("--tenant=stranger")
	_, err = stranger.client.Volume(w.Context(), v.VolumeID)
	w.refused(err, http.StatusNotFound)
	w.refused(stranger.client.DeleteVolume(w.Context(), v.VolumeID), http.StatusNotFound)
	_, err = stranger.tryCreate(mounting(v))
	w.refused(err, http.StatusNotFound)
	other.Token = v.Token
	_, err = other.List(w.Context(), "/")
	w.refused(err, http.StatusUnauthorized)

	theirs := stranger.volume("mine", 0)
	theirs.write("file", "theirs")
	w.lacks(w.skerry("volume", "list"), theirs.VolumeID)
	w.skerry("keys", "revoke", key.ID)
	_, err = theirs.List(w.Context(), "/")
	w.refused(err, http.StatusUnauthorized, "revoked")
}

// testMountsThroughLife has a volume on each node, so that one is always reached through the other.
func testMountsThroughLife(w world) {
	x, y := w.volume("x", 0), w.volume("y", 0)
	w.equal(x.Node != y.Node, true)
	b := w.create(mounting(x, y))
	w.equal(fmt.Sprint(b.VolumeMounts), "[{x /mnt/x} {y /mnt/y}]")
	// Each of these would be missing, or there twice, if an operation were lost or repeated.
	b.sh(`mkdir /mnt/x/work; cd /mnt/x/work; exec 3>>log 4>>/mnt/y/log
		(for ((i = 1; i < 1000000; i++)); do echo $i >&3 && echo $i >&4 && [ ! -e ~/stop ] || break; done
			echo $i >~/last) &>~/errors &`)
	count := func(v volume, path string) int {
		w.Helper()
		lines := strings.Fields(v.read(path))
		for i, line := range lines {
			if line != fmt.Sprint(i+1) {
				w.Fatalf("line %d of %s is %q", i+1, v.Name, line)
			}
		}
		return len(lines)
	}
	goesOn := func() {
		w.Helper()
		before := count(y, "log")
		w.eventually("the writer goes on", func() bool { return count(y, "log") > before+1 })
	}
	goesOn()
	b.pause()
	b = b.resume()
	goesOn()
	b.pause()
	b, err := b.tryResume(skerry.ConnectOptions{BypassPool: true})
	w.check(err)
	goesOn()
	w.signal(syscall.SIGTERM, "sjc-node", "sjc-scheduler")
	w.signal(syscall.SIGKILL, "gateway")
	w.awaitEnd("sjc-node", "sjc-scheduler")
	w.restart("sjc-node", "sjc-scheduler", "gateway")
	w.awaitHealthy("sjc")
	goesOn()
	last := b.sh("touch ~/stop; until [ -s ~/last ]; do sleep 0.05; done; cat ~/errors ~/last")
	w.equal(fmt.Sprint(count(x, "work/log"), count(y, "log")), last+" "+last)

	snapshot, err := b.Snapshot(w.Context(), skerry.SnapshotOptions{})
	w.check(err)
	b.fork(1)[0].sh("echo child >>/mnt/y/note")
	w.check(b.Rollback(w.Context(), snapshot.SnapshotID))
	w.equal(b.sh("echo parent >>/mnt/y/note; cat /mnt/y/note"), "child\nparent")

	const seen = "grep -c ' /mnt/' /proc/mounts; ls /mnt/x /mnt/y | xargs"
	w.equal(w.create(options{Template: snapshot.SnapshotID}).sh(seen), "0\n/mnt/x: /mnt/y:")
	swapped := options{Template: snapshot.SnapshotID, Volumes: []api.VolumeMount{{Name: "y", Path: "/mnt/x"}}}
	w.equal(w.create(swapped).sh(seen), "1\n/mnt/x: log note /mnt/y:")

	_, err = b.Pause(w.Context(), skerry.PauseOptions{FilesOnly: true})
	w.check(err)
	w.equal(b.resume().sh(seen), "2\n/mnt/x: work /mnt/y: log note")
}

func (w world) awaitEnd(prefixes ...string) {
	w.Helper()
	for _, p := range w.processes(prefixes...) {
		w.eventually(p.Name+" ends", func() bool { return syscall.Kill(p.PID, 0) != nil })
	}
}
