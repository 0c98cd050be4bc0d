package setup

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/tools/server/assets"
)

// exported returns the bundle of a checkout that has built that image.
func exported(t *testing.T, image string) (path string, from *host) {
	from = newHost(t)
	from.write("image/rootfs.erofs", image)
	from.write("image/.done", "")
	from.write("kernel/vmlinux", "a kernel")
	from.write("kernel/modules.cpio", "drivers")
	from.cfg.Images, from.cfg.Export = true, filepath.Join(t.TempDir(), "a bundle")
	from.equal(from.run(), "[]")
	return from.cfg.Export, from
}

func TestABundleCarriesEveryPart(t *testing.T) {
	path, from := exported(t, "first")
	from.cfg.GeoIP = true
	from.publish(databasePath(0), zipped(from.database("DBIP-City-Lite", 1)))
	from.run()

	h := newHost(t)
	h.cfg.Bundle, h.cfg.Images = path, true
	h.equal(h.run(), "[image kernel geoip]")
	h.equal(h.read(assets.Image, assets.RootImageFile), "first")
	h.equal(h.read(assets.GeoIP, "ATTRIBUTION"), from.read(assets.GeoIP, "ATTRIBUTION"))
	h.equal(h.run(), "[]")
	h.equal(h.requests, 0)
	modified := func(h *host) int64 {
		info, err := os.Stat(h.cfg.Lib.Kernel())
		h.check(err)
		return info.ModTime().UnixNano()
	}
	h.equal(modified(h), modified(from))

	// A node goes on reading the image that it has open.
	inUse, err := os.Open(h.cfg.Lib.RootImage())
	h.check(err)
	defer inUse.Close()
	h.cfg.Bundle, _ = exported(t, "second")
	h.equal(h.run(), "[image]")
	h.equal(h.read(assets.Image, assets.RootImageFile), "second")
	h.equal(h.cfg.Lib.Has(assets.GeoIP), true)
	old, err := io.ReadAll(inUse)
	h.check(err)
	h.equal(string(old), "first")

	from.cfg.Bundle = h.cfg.Bundle
	from.fails("would still be used")
}

// formatOne is a manifest as the first release wrote it. Every later one has to read it.
const formatOne = `{"format": 1, "release": "0.1.0", "arch": %q, "files": [
	{"part": "image", "name": "rootfs.erofs", "size": 3, "sha256": "%x", "modified": "2026-01-02T03:04:05Z"}]}`

func TestBadBundlesChangeNothing(t *testing.T) {
	h := newHost(t)
	h.cfg.Bundle, _ = exported(t, "old")
	h.run()
	h.cfg.Bundle = filepath.Join(t.TempDir(), "bundle")
	h.fails("no such file")

	manifest := fmt.Sprintf(formatOne, runtime.GOARCH, sha256.Sum256([]byte("new")))
	image := entry{name: "image/rootfs.erofs", text: "new"}
	packer, err := zstd.NewWriter(nil)
	h.check(err)
	bundle := func(old, new string, files ...entry) []byte {
		first := entry{name: manifestName, text: strings.Replace(manifest, old, new, 1)}
		return packer.EncodeAll(tarOf(append([]entry{first}, files...)...), nil)
	}
	good := bundle("", "", image)
	for _, c := range []struct {
		want string
		data []byte
	}{
		{"not a bundle", nil},
		{"not a bundle", zipped(tarOf(image))},
		{"later release", bundle(`"format": 1, "release": "0.1.0"`, `"format": 2, "release": {}`, image)},
		{"riscv64", bundle(runtime.GOARCH, "riscv64", image)},
		{"checksum", bundle("", "", entry{name: image.name, text: "odd"})},
		{"cut short", bundle("", "")},
		{"in place of", bundle("", "", entry{name: image.name, link: "/etc/passwd"})},
		{"in place of", bundle("", "", entry{name: image.name, text: "newer"})},
		{"no bundle may have", bundle("rootfs.erofs", "../../../x", entry{name: "image/../../../x", text: "new"})},
		{"no bundle may have", bundle(`"image"`, `".."`, entry{name: "../rootfs.erofs", text: "new"})},
		{"lacks the file rootfs.erofs", bundle("rootfs.erofs", "other", entry{name: "image/other", text: "new"})},
		{"free", bundle(`"size": 3`, fmt.Sprint(`"size": `, maxBundledBytes), image)},
	} {
		h.check(os.WriteFile(h.cfg.Bundle, c.data, 0o600))
		h.fails(c.want)
	}
	for i := 8; i < len(good); i += 23 {
		flipped := bytes.Clone(good)
		flipped[i] ^= 0x55
		for _, data := range [][]byte{flipped, good[:i]} {
			h.check(os.WriteFile(h.cfg.Bundle, data, 0o600))
			h.fails("bundle")
		}
	}
	h.check(os.WriteFile(h.cfg.Bundle, good, 0o600))
	h.equal(h.run(), "[image]")
	h.equal(h.read(assets.Image, assets.RootImageFile), "new")
}

func TestWhatAKilledSetupLeftIsRemoved(t *testing.T) {
	h := newHost(t)
	h.cfg.Bundle, _ = exported(t, "image")
	h.run()
	h.check(os.WriteFile(filepath.Join(h.assetDir, "notes"), nil, 0o600))
	whole := h.contents()
	for _, dir := range []string{workDir + "/1", partsDir + "/image-unlinked"} {
		h.check(os.MkdirAll(filepath.Join(h.assetDir, dir), 0o700))
		h.check(os.WriteFile(filepath.Join(h.assetDir, dir, assets.RootImageFile), []byte("half"), 0o600))
	}
	h.run()
	h.equal(h.contents(), whole)
}

func TestBadExports(t *testing.T) {
	h := newHost(t)
	dir := t.TempDir()
	for path, want := range map[string]string{
		dir:                    "regular file",
		dir + "/bundle":        "nothing to put",
		dir + "/absent/bundle": "no such file",
	} {
		h.cfg.Export = path
		h.fails(want)
	}
	left, err := os.ReadDir(dir)
	h.check(err)
	h.equal(left, "[]")
}
