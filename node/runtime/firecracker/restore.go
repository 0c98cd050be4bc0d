package firecracker

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/runtime/machine"
)

// oldLayersDir is what earlier releases had in place of machine.LayersDir.
const oldLayersDir = "base"

// A prestarted runtime is a jailed Firecracker that has no guest yet.
type prestarted struct {
	runtime *Runtime
	vm      *vm
}

func (p prestarted) Restore(ctx context.Context, dir string) (machine.Machine, error) {
	v := p.vm
	err := errors.Join(
		chain{dir, memoryFile}.linkTo(v.path(machine.LayersDir)),
		p.runtime.memory.attach(v, dir),
		os.Link(filepath.Join(dir, stateFile), v.jail.path(stateFile)),
		v.restoreDisk(dir),
	)
	if err == nil {
		err = v.api.load(ctx)
	}
	return v.started(err)
}

// adoptLayers takes over the layers in the directory of a machine that an earlier release started.
func adoptLayers(machineDir string) error {
	dir := filepath.Join(machineDir, machine.LayersDir)
	old := filepath.Join(machineDir, oldLayersDir)
	if exists(old) {
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
		if err := os.Rename(old, dir); err != nil {
			return err
		}
	}
	// One that was booted, and never saved, has neither.
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(chain{dir, memoryFile}.rename(), chain{dir, diskFile}.rename())
}
