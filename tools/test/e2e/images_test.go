//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"golang.org/x/crypto/bcrypt"

	"skerry.dev/skerry/proto/buildpb"
)

var registryTools = filepath.Join(repo, ".tools", "registry")

const registryUser, registryPassword = "builder", "open sesame: $1"

// tarOf takes "file=contents", "symlink->target" and "link=>file". A file whose name ends
// in "+" may bind low ports.
func (w world) tarOf(entries ...string) []byte {
	var data bytes.Buffer
	archive := tar.NewWriter(&data)
	for _, entry := range entries {
		i := strings.IndexAny(entry, "=>")
		h := &tar.Header{Name: entry[:i], Mode: 0o755}
		contents := ""
		switch {
		case entry[i] == '>':
			h.Name = entry[:i-1]
			h.Typeflag = tar.TypeSymlink
			h.Linkname = entry[i+1:]
		case strings.HasPrefix(entry[i:], "=>"):
			h.Typeflag = tar.TypeLink
			h.Linkname = entry[i+2:]
		default:
			contents = entry[i+1:]
			if strings.HasSuffix(h.Name, "+") {
				capabilities := "\x01\x00\x00\x02\x00\x04" + strings.Repeat("\x00", 14)
				h.PAXRecords = map[string]string{buildpb.CapabilityRecord: capabilities}
			}
		}
		h.Size = int64(len(contents))
		w.check(archive.WriteHeader(h))
		_, _ = io.WriteString(archive, contents)
	}
	w.check(archive.Close())
	return data.Bytes()
}

// busyBox is a root filesystem with no bash, no C library and no users.
func (w world) busyBox() []string {
	program := filepath.Join(registryTools, "busybox")
	entries := []string{"bin/busybox=" + w.fileText(program)}
	for applet := range strings.FieldsSeq(w.exec(program, "--list")) {
		if applet != "busybox" {
			entries = append(entries, "bin/"+applet+"=>bin/busybox")
		}
	}
	return entries
}

// standInFiles add to busyBox what a distribution's image has: users, a directory behind a link, and a
// program with capabilities.
func (w world) standInFiles() []byte {
	return w.tarOf(append(w.busyBox(),
		"etc/passwd=root:x:0:0::/root:/bin/sh\nweb:x:33:34::/srv:/bin/sh\n",
		"etc/group=root:x:0:\nweb:x:34:\nstaff:x:50:web\n",
		"root/.profile=", "tmp/.keep=", "run/.keep=", "usr/lib/.keep=", "lib->usr/lib",
		"usr/bin/cat+="+w.fileText(filepath.Join(registryTools, "busybox")))...)
}

func (w world) imageOf(architecture string, layers ...[]string) v1.Image {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, Config: v1.Config{Env: []string{"PATH=/image/bin:/bin", "FROM_IMAGE=yes"}},
	})
	w.check(err)
	for _, entries := range layers {
		data := w.tarOf(entries...)
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(data)), nil
		})
		w.check(err)
		image, err = mutate.AppendLayers(image, layer)
		w.check(err)
	}
	return image
}

// smallImage has a profile that drops the image's PATH, as Debian's and Alpine's do.
func (w world) smallImage() v1.Image {
	return w.imageOf(goruntime.GOARCH, append(w.busyBox(), "gone=1", "kept=old"), []string{
		".wh.gone=", "kept=new", "image/bin/tool=#!/bin/sh\necho tool",
		`etc/profile=export PATH=/bin; for f in /etc/profile.d/*.sh; do [ -r "$f" ] && . "$f"; done; true`,
	})
}

// startRegistry returns the reference of smallImage in a real registry, which wants a password.
func (w world) startRegistry() string {
	dir := w.TempDir()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	w.check(err)
	address := free.Addr().String()
	w.check(free.Close())
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	w.check(err)
	config := fmt.Sprintf(`{version: 0.1, log: {level: error}, storage: {filesystem: {rootdirectory: %q}}, `+
		`http: {addr: %q}, auth: {htpasswd: {realm: test, path: %q}}}`,
		dir, address, w.putFile(dir, "users", registryUser+":"+string(hash)+"\n"))
	registry := exec.CommandContext(w.Context(),
		filepath.Join(registryTools, "docker-registry"), "serve", w.putFile(dir, "config.yml", config))
	w.check(registry.Start())
	w.Cleanup(func() { _ = registry.Wait() })
	w.eventually("the registry answers", func() bool {
		resp, err := http.Get("http://" + address)
		return err == nil && resp.Body.Close() == nil
	})
	ref, err := name.ParseReference(address + "/team/small:1")
	w.check(err)
	login := &authn.Basic{Username: registryUser, Password: registryPassword}
	w.check(remote.Write(ref, w.smallImage(), remote.WithAuth(login)))
	return ref.String()
}

// saved returns a file as `docker save` used to write it.
func (w world) saved(image v1.Image) string {
	file := filepath.Join(w.TempDir(), "saved.tar")
	w.check(tarball.WriteToFile(file, name.MustParseReference("small:1"), image))
	return file
}

// laidOut returns a compressed archive of an OCI layout.
func (w world) laidOut(image v1.Image) string {
	dir := filepath.Join(w.TempDir(), "layout")
	path, err := layout.Write(dir, empty.Index)
	w.check(err)
	w.check(path.AppendImage(image))
	w.exec("tar", "-czf", dir+".tgz", "-C", dir, ".")
	w.check(os.RemoveAll(dir))
	return dir + ".tgz"
}
