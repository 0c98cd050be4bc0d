// Package firecracker runs machines as Firecracker microVMs, under its jailer.
//
// It uses the SDK's API client and models, but not its Machine, whose VM ends
// with a context and cannot be adopted by a later process.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/singleflight"

	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/proto/nodepb"
)

// recipe is part of the version. Raise it when a change to devices or their
// paths would keep older snapshots from restoring.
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
	merges singleflight.Group // by snapshot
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
		Version:      fmt.Sprintf("%s+%d/linux-%s", series(r.cfg.Release), recipe, series(machine.HostKernel())),
		SharesMemory: true,
		BootFiles:    slices.DeleteFunc([]string{r.cfg.Kernel, r.cfg.Modules}, func(path string) bool { return path == "" }),
	}
}

// Boot implements machine.Runtime.
func (r *Runtime) Boot(ctx context.Context, spec machine.Spec) (machine.Machine, error) {
	v, err := r.launch(ctx, spec, map[string]string{imageFile: spec.RootImage, kernelFile: r.cfg.Kernel})
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		v.jail.create(initrdFile, func(f *os.File) error { return Initramfs(f, r.cfg.Modules, spec.GuestImage) }),
		v.jail.create(diskFile, func(f *os.File) error { return FormatDisk(ctx, f, spec.DiskMB) }),
	)
	if err == nil {
		err = v.api.boot(ctx, spec.Shape)
	}
	return v.started(err)
}

// Launch implements machine.Runtime.
func (r *Runtime) Launch(ctx context.Context, spec machine.Spec) (machine.Shell, error) {
	v, err := r.launch(ctx, spec, map[string]string{imageFile: spec.RootImage})
	return shell{r, v}, err
}

// Adopt implements machine.Runtime.
func (r *Runtime) Adopt(spec machine.Spec) (machine.Machine, error) {
	process, err := machine.AdoptProcess(spec.Dir)
	if err != nil {
		return nil, err
	}
	v := newVM(spec, process, openConsole(spec.Dir))
	if !v.layersIntact() {
		// The last agent ended during a snapshot, and may have left the guest paused.
		v.rescue()
	}
	return v, nil
}
