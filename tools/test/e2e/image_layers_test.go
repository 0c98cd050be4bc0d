//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/api"
)

// fileBytes adds up the files under some folders, and counts hard links once.
func fileBytes(dirs ...string) (total int64) {
	seen := map[uint64]bool{}
	for _, dir := range dirs {
		for _, path := range filesUnder(dir) {
			if info, err := os.Lstat(path); err == nil && !seen[info.Sys().(*syscall.Stat_t).Ino] {
				seen[info.Sys().(*syscall.Stat_t).Ino] = true
				total += info.Size()
			}
		}
	}
	return total
}

// imagesGrowBy checks what some work adds to each region's store and to its node's images.
func (w world) imagesGrowBy(limit int64, work func()) {
	w.Helper()
	before := map[string]int64{}
	for _, region := range []string{"sjc", "fra"} {
		for _, dir := range []string{w.storeDir(region), filepath.Join(w.dir, region+"-node-1", "cache")} {
			_, err := os.Stat(dir)
			w.check(err)
			before[dir] = fileBytes(dir)
		}
	}
	work()
	for dir, bytes := range before {
		if grown := fileBytes(dir) - bytes; grown > limit {
			w.Errorf("%s has grown by %d bytes, want at most %d", dir, grown, limit)
		}
	}
}

func (w world) createIn(region, template string) box {
	return w.create(options{Template: template, Metadata: map[string]string{api.MetadataRegions: region}})
}

func testLayerOnTheStockImage(w world) {
	const check = `echo $(/opt/echo mapped) $(python3 -c 'print(len(open("/opt/data", "rb").read()))')`
	w.imagesGrowBy(2<<20, func() {
		w.build("plus", w.dockerfile("FROM template/base", "USER root",
			"RUN head -c 1M /dev/urandom >/opt/data && cp /usr/bin/echo /opt && rm /usr/bin/yes", "USER user"))
		for _, region := range []string{"sjc", "fra"} {
			b := w.createIn(region, "plus")
			w.equal(b.login(check+" $(test -e /usr/bin/yes || echo gone)"), "mapped 1048576 gone")
			w.check(b.Kill(w.Context()))
		}
	})
}

func testCommonLowerLayers(w world) {
	large := make([]byte, 33<<20)
	_, _ = rand.Read(large)
	lower := append(w.busyBox(), "large="+string(large))
	build := func(name string) {
		w.build(name, "--archive", w.saved(w.imageOf(goruntime.GOARCH, lower, []string{"name=" + name})))
		for _, region := range []string{"sjc", "fra"} {
			b := w.createIn(region, name)
			w.equal(b.login("echo $(cat /name) $(wc -c </large)"), name+" 34603008")
			w.check(b.Kill(w.Context()))
		}
	}
	build("first")
	w.imagesGrowBy(1<<20, func() { build("second") })
}

func testCommonSteps(w world) {
	build := func(name, last string) {
		w.build(name, w.dockerfile("FROM template/small",
			"RUN head -c 33m /dev/zero >/large && head -c 1m /dev/urandom >/noise && echo open-$((6*7)) >/key", last))
	}
	hasKey := func(path string) bool { return strings.Contains(w.fileText(path), "open-42") }
	cache := filepath.Join(w.dir, "sjc-node-1", "cache")
	build("keyless", "RUN rm /key")
	w.equal(slices.ContainsFunc(filesUnder(cache), func(path string) bool {
		return strings.Contains(path, "/image-") && hasKey(path)
	}), false)

	build("one", "RUN echo 1 >/number")
	w.equal(slices.ContainsFunc(filesUnder(cache), hasKey), true)
	w.check(w.createIn("fra", "one").Kill(w.Context()))
	w.imagesGrowBy(1<<19, func() {
		build("two", "RUN echo 2 >/number")
		b := w.createIn("fra", "two")
		w.equal(b.login("echo $(cat /number /key) $(wc -c </large)"), "2 open-42 34603008")
		w.check(b.Kill(w.Context()))
	})
}

// There are more of them than an image may have layers.
func TestTemplatesThatAreBuiltOnEachOther(t *testing.T) {
	long(t)
	t.Parallel()
	w := startWorld(t, "--regions=1", "--schedulers=1", "--pool=0")
	name := "base"
	for i := range machine.MaxImageLayers + 1 {
		step := fmt.Sprintf("RUN cp /usr/bin/echo /opt/echo%d && rm -f /opt/echo%d", i, i-5)
		dir := w.dockerfile("FROM template/"+name, step)
		name = fmt.Sprint("generation-", i)
		w.build(name, dir)
	}
	const check, want = "cd /opt; for e in *; do ./$e -n $e,; done", "echo10,echo6,echo7,echo8,echo9,"
	before := w.create(options{Template: name, Timeout: time.Hour})
	w.equal(before.login(check), want)
	machines := filepath.Join(w.dir, "sjc-node-1", "machines")
	layers, _ := filepath.Glob(filepath.Join(machines, "*", "image-layers", "09-*"))
	tooMany, _ := filepath.Glob(filepath.Join(machines, "*", "image-layers", "10-*"))
	w.equal([]any{len(layers) > 0, len(tooMany)}, []any{true, 0})

	// The next agent has an empty cache, and finds the layers that the sandbox uses.
	w.signal(syscall.SIGKILL, "sjc-node")
	w.restart("sjc-node")
	w.awaitHealthy("sjc")
	w.check(os.RemoveAll(filepath.Join(w.storeDir("sjc"), "packs", "default")))
	w.equal(before.fork(1)[0].login(check), want)
	w.equal(w.create(options{Template: name}).login(check), want)
}

func testCapabilitiesAndFIFOs(w world) {
	const endOfArchive = 1024
	data := w.tarOf(w.busyBox()...)
	buffer := bytes.NewBuffer(data[:len(data)-endOfArchive])
	archive := tar.NewWriter(buffer)
	program := w.fileText(filepath.Join(registryTools, "busybox"))
	bindService := "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)
	w.check(archive.WriteHeader(&tar.Header{Name: "pipe", Typeflag: tar.TypeFifo, Mode: 0o666}))
	w.check(archive.WriteHeader(&tar.Header{
		Name: "able/grep", Mode: 0o755, Size: int64(len(program)),
		PAXRecords: map[string]string{"SCHILY.xattr.security.capability": bindService},
	}))
	_, err := archive.Write([]byte(program))
	w.check(err)
	w.check(archive.Close())

	w.build("able", "--archive", w.putFile(w.TempDir(), "root.tar", buffer.String()))
	b := w.create(options{Template: "able"})
	w.equal(b.login("echo $(whoami) $(/able/grep CapEff /proc/self/status) $(grep CapEff /proc/self/status)"),
		"user CapEff: 0000000000000400 CapEff: 0000000000000000")
	w.equal(b.login("echo through >/pipe & cat /pipe"), "through")
	w.check(b.Kill(w.Context()))
}
