package assets

import (
	"os"
	"path/filepath"

	"skerry.dev/skerry/tools/server/datadir"
)

const (
	defaultDir  = "/var/lib/skerry-assets"
	dirVariable = "SKERRY_ASSETS"
)

// A Part is a folder of files that no package has, and that `skerry setup` prepares.
type Part string

// The parts, by the names of their folders.
const (
	Image       Part = "image"
	Kernel      Part = "kernel"
	Firecracker Part = "firecracker"
	GeoIP       Part = "geoip"
)

// The files that make each part whole.
const (
	RootImageFile   = "rootfs.erofs"
	KernelFile      = "vmlinux"
	ModulesFile     = "modules.cpio"
	FirecrackerFile = "firecracker"
	JailerFile      = "jailer"
	GeoIPFile       = "city.mmdb"
)

// Parts lists them all.
var Parts = append([]Part{Image, Kernel, Firecracker, GeoIP}, extraParts()...)

// Needs returns the files without which the part is of no use.
func (p Part) Needs() []string {
	if p.IsExtra() {
		return []string{RootImageFile}
	}
	return map[Part][]string{
		Image:       {RootImageFile},
		Kernel:      {KernelFile, ModulesFile},
		Firecracker: {FirecrackerFile, JailerFile},
		GeoIP:       {GeoIPFile},
	}[p]
}

// Prepared returns where `skerry setup` puts the parts. That is beside the roles'
// state, so that a node can hard-link its image, and outside it, since it holds no secret.
func Prepared() string {
	if dir := os.Getenv(dirVariable); dir != "" {
		dir, _ = filepath.Abs(dir) // fails as in Find
		return dir
	}
	return datadir.Own(defaultDir)
}

// Overrides reports whether d has a part of its own, which goes before a prepared one.
func (d Dir) Overrides(p Part) bool {
	_, err := os.Stat(filepath.Join(string(d), string(p)))
	return err == nil
}

// Folder returns where a part is, or would be.
func (d Dir) Folder(p Part) string {
	if d.Overrides(p) {
		return filepath.Join(string(d), string(p))
	}
	if os.Getenv(dirVariable) == "" { // a user's own part goes before the host's
		return datadir.Existing(filepath.Join(defaultDir, string(p)))
	}
	return filepath.Join(Prepared(), string(p))
}

// File returns where a part's file is, or would be.
func (d Dir) File(p Part, name string) string { return filepath.Join(d.Folder(p), name) }

// Optional is like File, but returns "" if there is no such file.
func (d Dir) Optional(p Part, name string) string {
	if _, err := os.Stat(d.File(p, name)); err != nil {
		return ""
	}
	return d.File(p, name)
}

// Has reports whether a part is there, and whole.
func (d Dir) Has(p Part) bool {
	for _, name := range p.Needs() {
		if d.Optional(p, name) == "" {
			return false
		}
	}
	return true
}
