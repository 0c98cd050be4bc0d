package setup

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"

	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/tools/server/assets"
)

// A bundle is a tar archive under Zstandard: a manifest, and then the files that it
// lists, in that order, each as PART/NAME.
const (
	bundleFormat     = 1
	manifestName     = "manifest.json"
	maxManifestBytes = 1 << 20
	maxBundledBytes  = 1 << 50
)

type manifest struct {
	Format  uint32        `json:"format"`
	Release string        `json:"release"` // the one that wrote the bundle; any release may read it
	Arch    string        `json:"arch"`
	Files   []bundledFile `json:"files"`
}

type bundledFile struct {
	Part       assets.Part `json:"part"`
	Name       string      `json:"name"`
	Size       int64       `json:"size"`
	SHA256     string      `json:"sha256"`
	Executable bool        `json:"executable,omitempty"`
	// Modified is kept, since a node knows its guest kernel by that.
	Modified time.Time `json:"modified"`
}

func (f bundledFile) path() string { return string(f.Part) + "/" + f.Name }

func (f bundledFile) mode() fs.FileMode {
	if f.Executable {
		return 0o755
	}
	return 0o644
}

var fileNamePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

var errNotBundle = errors.New("it is not a bundle, as `skerry setup --export` writes")

// readManifest returns a manifest whose names are all safe to use.
func readManifest(entries *tar.Reader) (*manifest, error) {
	header, err := entries.Next()
	if err != nil || header.Name != manifestName || header.Size > maxManifestBytes {
		return nil, errNotBundle
	}
	text, err := io.ReadAll(entries)
	if err != nil {
		return nil, damaged(err)
	}
	// A later format may differ in everything but this field.
	var head struct{ Format uint32 }
	var m manifest
	if json.Unmarshal(text, &head) != nil || head.Format == 0 {
		return nil, errNotBundle
	}
	if err := stored.CheckFormat(head.Format, bundleFormat); err != nil {
		return nil, err
	}
	if json.Unmarshal(text, &m) != nil || len(m.Files) == 0 {
		return nil, errNotBundle
	}
	if m.Arch != runtime.GOARCH {
		return nil, fmt.Errorf("it is for %.20q, and this host is %s; export one on a host like this", m.Arch, runtime.GOARCH)
	}
	for _, f := range m.Files {
		safeName := slices.Contains(assets.Parts, f.Part) && fileNamePattern.MatchString(f.Name)
		if !safeName || f.Size < 0 || f.Size > maxBundledBytes {
			return nil, fmt.Errorf("it lists %.100q, which no bundle may have", f.path())
		}
	}
	return &m, nil
}

func damaged(err error) error {
	return fmt.Errorf("it is damaged or cut short; copy it again: %w", err)
}

// hashFile leaves f at its start.
func hashFile(ctx context.Context, f *os.File) (string, error) {
	sum := sha256.New()
	_, err := io.Copy(sum, interruptible{ctx, io.NewSectionReader(f, 0, maxBundledBytes)})
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}
