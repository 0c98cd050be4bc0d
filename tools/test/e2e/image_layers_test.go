//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"syscall"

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
		for _, dir := range []string{w.storeDir(region), filepath.Join(w.dir, region+"-node", "cache")} {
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
