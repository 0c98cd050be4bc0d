// Package assets finds the files that a node needs beside the skerry command.
package assets

import (
	"cmp"
	"os"
	"path/filepath"
)

// A Dir holds gVisor, the guest daemon and the image for isolates.
// In a checkout it also has the parts that make has built.
type Dir string

// Find returns $SKERRY_LIB, or else lib/skerry beside the command's own folder.
func Find() Dir {
	if dir := os.Getenv("SKERRY_LIB"); dir != "" {
		dir, _ = filepath.Abs(dir) // fails only without a working directory, and so will what follows
		return Dir(dir)
	}
	self, _ := os.Executable() // fails only without /proc, which the host checks report
	return Dir(filepath.Join(filepath.Dir(self), "..", "lib", "skerry"))
}

// GVisor is the folder that holds runsc.
func (d Dir) GVisor() string { return filepath.Join(string(d), "gvisor") }

// RootImage is the root filesystem of the stock templates.
func (d Dir) RootImage() string { return d.File(Image, RootImageFile) }

// GuestImage holds the guest daemon.
func (d Dir) GuestImage() string { return filepath.Join(string(d), "guest.erofs") }

// IsolatesImage holds the worker program and the engines.
func (d Dir) IsolatesImage() string { return filepath.Join(string(d), "isolates.erofs") }

// GuestInitramfs holds the guest daemon for microVMs.
func (d Dir) GuestInitramfs() string { return filepath.Join(string(d), "guest.cpio") }

// Kernel is the microVMs' stock kernel.
func (d Dir) Kernel() string { return d.File(Kernel, KernelFile) }

// Modules holds that kernel's drivers.
func (d Dir) Modules() string { return d.File(Kernel, ModulesFile) }

// LabModules holds the drivers with which that kernel can run microVMs itself.
func (d Dir) LabModules() string { return d.File(Kernel, "host.cpio") }

// Seed is the small Debian in which `skerry setup` follows the recipes.
func (d Dir) Seed() string { return filepath.Join(string(d), "seed", "seed.tar.gz") }

// Recipes has a folder for each part that is built, and one for the builder.
func (d Dir) Recipes() string { return filepath.Join(string(d), "recipes") }

// ScratchDir makes a directory in which to try sandboxes. It is not in /tmp,
// which is often memory, and closed to a jail's devices.
func ScratchDir() (string, error) {
	return os.MkdirTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "skerry-")
}
