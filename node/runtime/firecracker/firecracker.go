// Package firecracker runs machines as Firecracker microVMs, under its jailer.
//
// It uses the SDK's API client and models, but not its Machine, whose VM ends
// with a context and cannot be adopted by a later process.
package firecracker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/nodepb"
)

// recipe is part of the version. A change to devices or their paths that would keep
// older snapshots from restoring has to raise it, and Kept then has to return a
// runtime that follows the old one.
const recipe = 1

// Config says where the parts are.
type Config struct {
	Binaries
	// Kernel is an uncompressed ELF file.
	Kernel string
	// Modules is a cpio archive of the kernel's drivers, or empty if they are built in.
	Modules string
}

// Runtime implements machine.Runtime.
type Runtime struct {
	cfg    Config
	memory memoryFiles
}

// New checks the parts. Whether KVM works shows only when a guest boots.
func New(cfg Config) (*Runtime, error) {
	if _, err := findMkfs(); err != nil {
		return nil, err
	}
	return &Runtime{cfg: cfg}, CheckKernel(cfg.Kernel)
}

// Info implements machine.Runtime.
func (r *Runtime) Info() machine.Info {
	return machine.Info{
		Name: nodepb.Firecracker,
		// A patch release keeps the snapshot format. KVM's state may differ between kernels.
		Version:     fmt.Sprintf("%s+%d/linux-%s", series(r.cfg.Release), recipe, series(machine.HostKernel())),
		CPUFeatures: guestFeatures(),
		OwnClock:    true,
		OwnMemory:   true,
		Programs:    map[string]string{"firecracker": r.cfg.Firecracker, "jailer": r.cfg.Jailer},
		BootFiles:   slices.DeleteFunc([]string{r.cfg.Kernel, r.cfg.Modules}, func(path string) bool { return path == "" }),
	}
}

// Kept implements machine.Runtime.
func (r *Runtime) Kept(dir string) (_ machine.Runtime, err error) {
	cfg := r.cfg
	firecracker, jailer := filepath.Join(dir, "firecracker"), filepath.Join(dir, "jailer")
	cfg.Binaries, err = FindBinaries(context.Background(), firecracker, jailer)
	return &Runtime{cfg: cfg}, err
}

// Files implements machine.Runtime.
func (r *Runtime) Files(dir string) (map[string][]string, error) {
	files := map[string][]string{}
	if err := (chain{dir, diskFile}).addTo(files); err != nil {
		return nil, err
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s has no disk: %w", dir, os.ErrNotExist)
	}
	state := filepath.Join(dir, stateFile)
	if exists(state) { // a snapshot of the disk alone has none
		files[stateFile] = []string{state}
	}
	return files, chain{dir, memoryFile}.addTo(files)
}

// Boot implements machine.Runtime.
func (r *Runtime) Boot(ctx context.Context, spec machine.Spec) (machine.Machine, error) {
	const maxCPUs = 32 // Firecracker's own limit
	if spec.CPUs > maxCPUs {
		return nil, fmt.Errorf("a microVM has at most %d CPUs, not %d; ask for fewer, or use a node that runs gVisor",
			maxCPUs, spec.CPUs)
	}
	shared, err := imageFiles(spec.RootImage)
	if err != nil {
		return nil, err
	}
	imageLayers := len(shared)
	shared[kernelFile] = r.cfg.Kernel
	v, err := r.launch(ctx, spec, shared)
	if err != nil {
		return nil, err
	}
	if spec.Disk != "" {
		err = v.restoreDisk(spec.Disk)
	} else {
		err = v.jail.create(diskFile, func(f *os.File) error { return FormatDisk(ctx, f, spec.DiskMB) })
	}
	if err == nil {
		err = v.jail.create(initrdFile, func(f *os.File) error { return Initramfs(f, r.cfg.Modules, spec.GuestImage) })
	}
	if err == nil {
		err = v.api.boot(ctx, spec.Hardware, imageLayers)
	}
	return v.started(err)
}

// Launch implements machine.Runtime.
func (r *Runtime) Launch(ctx context.Context, spec machine.Spec) (machine.Prestarted, error) {
	shared, err := imageFiles(spec.RootImage)
	if err != nil {
		return nil, err
	}
	v, err := r.launch(ctx, spec, shared)
	return prestarted{r, v}, err
}

// Adopt implements machine.Runtime.
func (r *Runtime) Adopt(spec machine.Spec) (machine.Machine, error) {
	process, err := machine.AdoptProcess(spec.Dir)
	if err != nil {
		return nil, err
	}
	if err := adoptLayers(spec.Dir); err != nil {
		return nil, err
	}
	v := newVM(spec, process, openConsole(spec.Dir))
	if v.has(unsureFile) || v.has(throttledFile) {
		// The last agent ended during a snapshot, and may have left the guest paused or its disk throttled.
		v.Continue()
		v.rescue()
	}
	return v, nil
}
