package setup

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestBundleFixtures(t *testing.T) {
	const contents = "an image"
	file := bundledFile{
		Part:     "image",
		Name:     "rootfs.erofs",
		Size:     int64(len(contents)),
		SHA256:   fmt.Sprintf("%x", sha256.Sum256([]byte(contents))),
		Modified: time.Unix(1700000000, 0).UTC(),
	}
	pack := func(format uint32, arch string) []byte {
		var out bytes.Buffer
		m := manifest{Format: format, Release: "0.1.0", Arch: arch, Files: []bundledFile{file}}
		storedtest.Check(t, writeBundle(&out, m, []io.Reader{strings.NewReader(contents)}))
		return out.Bytes()
	}
	unpack := func(bundle []byte) *tar.Reader {
		unpacker, _ := zstd.NewReader(nil)
		defer unpacker.Close()
		archive, _ := unpacker.DecodeAll(bundle, nil)
		return tar.NewReader(bytes.NewReader(archive))
	}
	storedtest.Each(t, "bundle", bundleFormat, func(t *testing.T, dir string) {
		for _, arch := range []string{"amd64", "arm64"} {
			storedtest.Check(t, os.WriteFile(filepath.Join(dir, arch), pack(bundleFormat, arch), 0o600))
		}
	}, func(t *testing.T, dir string) {
		bundle, _ := os.ReadFile(filepath.Join(dir, runtime.GOARCH))
		entries := unpack(bundle)
		m, err := readManifest(entries)
		storedtest.Check(t, err)
		header, err := entries.Next()
		storedtest.Check(t, err)
		data, _ := io.ReadAll(entries)
		want := []any{[]bundledFile{file}, "image/rootfs.erofs", contents}
		storedtest.Equal(t, []any{m.Files, header.Name, string(data)}, want)

		// The caller names the file.
		storedtest.Refused(t, dir, "format 99", func() error {
			_, err := readManifest(unpack(pack(storedtest.Later, runtime.GOARCH)))
			return err
		})
	})
}
