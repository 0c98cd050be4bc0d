//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// A release brings another gVisor and another daemon, and writes over the old files.
func TestUpgrade(t *testing.T) {
	lib := t.TempDir()
	t.Setenv("SKERRY_LIB", lib)
	install := func(release string) {
		world{t, &deployment{}}.exec("bash", "-ec", `cd "$1"; rm -rf "$0"/*
			cp -rL gvisor guest.erofs "$0"; ln -s "$PWD/image" "$0"
			echo $2 >"$0/gvisor/VERSION"; echo $2 >>"$0/guest.erofs"; truncate -s %4096 "$0/guest.erofs"`,
			lib, filepath.Join(repo, "lib", "skerry"), release)
	}
	install("old")
	internal := netip.MustParseAddrPort(freePorts(t, 7))
	public := netip.AddrPortFrom(internal.Addr(), internal.Port()+6)
	w := startDeployment(t, "serve", "--listen="+public.String(),
		"--internal="+internal.String(), "--pool=0", "--paused-retention=1h")
	kept := func() (counts []int) {
		for _, folder := range []string{"runtimes", "images"} {
			entries, err := os.ReadDir(filepath.Join(w.dir, "node", folder))
			w.check(err)
			counts = append(counts, len(entries))
		}
		return counts
	}
	restart := func() {
		w.stop()
		w.start()
	}
	paused, running := w.create(options{}), w.create(options{})
	paused.remember("1M")
	running.remember("1M")
	paused.pause()
	w.equal(w.reach(paused).ExpiresAt.Sub(w.reach(paused).EndAt), "1h0m0s")

	// A create that gets as far as the port waits for the node, and for its new templates.
	install("new")
	w.stop()
	created := make(chan error, 1)
	early := world{t, &deployment{client: w.client}}
	go func() {
		b, err := early.tryCreate(options{})
		for ; errors.Is(err, syscall.ECONNREFUSED); b, err = early.tryCreate(options{}) {
			time.Sleep(time.Millisecond)
		}
		if err == nil {
			err = b.Kill(t.Context())
		}
		created <- err
	}()
	w.start()
	w.check(<-created)
	running = w.reach(running)
	snapshot := running.snapshot()
	w.equal(snapshot.RuntimeVersion+" "+w.create(options{}).snapshot().RuntimeVersion, "old+3 new+3")
	w.check(running.Kill(w.Context()))
	restart() // now only the snapshots need the old ones
	paused = w.reach(paused).resume()
	paused.recall()
	clone := w.create(options{Template: snapshot.SnapshotID})
	clone.recall()
	w.equal(kept(), "[2 3]")

	w.check(paused.Kill(w.Context()))
	w.check(clone.Kill(w.Context()))
	w.check(w.client.DeleteSnapshot(w.Context(), snapshot.SnapshotID))
	w.awaitSandboxes("local", 1)
	restart()
	w.eventually("the old ones are removed", func() bool { return fmt.Sprint(kept()) == "[1 2]" })
}
