// Package assets finds the files that a node needs beside the skerry command.
package assets

import (
	"os"
	"path/filepath"
)

// A Dir holds gVisor and the images.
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
func (d Dir) RootImage() string { return filepath.Join(string(d), "image", "rootfs.erofs") }

// GuestImage holds the guest daemon.
func (d Dir) GuestImage() string { return filepath.Join(string(d), "guest.erofs") }

// GuestInitramfs holds the guest daemon for microVMs.
func (d Dir) GuestInitramfs() string { return filepath.Join(string(d), "guest.cpio") }

// Kernel is the microVMs' stock kernel.
func (d Dir) Kernel() string { return filepath.Join(string(d), "kernel", "vmlinux") }

// Modules holds that kernel's drivers.
func (d Dir) Modules() string { return filepath.Join(string(d), "kernel", "modules.cpio") }

// LabModules holds the drivers with which that kernel can run microVMs itself.
func (d Dir) LabModules() string { return filepath.Join(string(d), "kernel", "host.cpio") }
