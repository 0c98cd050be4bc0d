//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/nodepb"
)

// awaitNoOwnLayers waits until no node has a layer that it has stored for the tenant.
func (w world) awaitNoOwnLayers() {
	w.Helper()
	w.eventually("the nodes have let go of the layers", func() bool {
		found, _ := filepath.Glob(filepath.Join(w.dir, "*", "layers", "*", "whole", "*,default,*"))
		return len(found) == 0
	})
}

// stallPack makes reads of a pack that has only noise hang, until end is called. Then it is
// back, or else lost.
func (w world) stallPack() (end func(back bool)) {
	packs := slices.DeleteFunc(w.stored("sjc", "packs/default"), func(path string) bool {
		info, err := os.Stat(path)
		return err != nil || info.Size() < 8<<20
	})
	pack := packs[len(packs)/2]
	aside := filepath.Join(w.dir, "pack")
	pipe := filepath.Join(w.dir, "pipe")
	w.check(errors.Join(os.Rename(pack, aside), unix.Mkfifo(pipe, 0o600), os.Link(pipe, pack)))
	return func(back bool) {
		if back {
			w.check(os.Rename(aside, pack))
		} else {
			w.check(errors.Join(os.Remove(pack), os.Remove(aside)))
		}
		writer, err := os.OpenFile(pipe, os.O_RDWR, 0)
		w.check(err)
		w.check(errors.Join(writer.Close(), os.Remove(pipe)))
	}
}

// startOnDemand returns a sandbox that runs though a part of its snapshot is delayed.
func (w world) startOnDemand() (b box, snapshot string, end func(back bool)) {
	w.awaitNothingSaved("sjc")
	source := w.create(options{})
	source.remember("96M")
	snapshot = source.snapshot().SnapshotID
	w.check(source.Kill(w.Context()))
	w.restart("sjc-node") // which empties their caches
	w.awaitNoOwnLayers()

	end = w.stallPack()
	b = w.create(options{Template: snapshot})
	w.equal(b.sh("echo runs"), "runs")
	return b, snapshot, end
}

func testLateLayers(w world) {
	if runtime != nodepb.GVisor {
		w.Skip("a microVM waits for its layers")
	}
	b, snapshot, end := w.startOnDemand()
	w.check(w.client.DeleteSnapshot(w.Context(), snapshot))
	w.eventually("the snapshot is discarded", func() bool { return len(w.stored("sjc", "snapshots")) == 0 })
	w.restart("sjc-node")
	w.equal(b.awaitAnswer("echo still runs"), "still runs")
	end(true)
	b.recall()
	b.pause()
	b.resume().recall()
	w.check(b.Kill(w.Context()))

	b, _, end = w.startOnDemand()
	end(false)
	w.awaitSandboxes("sjc", 0)
	_, err := b.tryPython("1")
	w.contains(fmt.Sprint(err), "could not be read from the store", "is missing")
}
