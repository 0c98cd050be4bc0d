package firecracker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/node/sparse"
)

const (
	// baseDir, in a machine's directory, links to the layers of its last snapshot.
	baseDir = "base"
	// unsureFile exists while Firecracker's record of changed pages may not be
	// relative to baseDir.
	unsureFile = "unsure"
	// mergedFile, in a snapshot, is its memory as one file. The first restore makes it.
	mergedFile = "merged"

	// What Firecracker writes in its jail.
	newState  = "state.new"
	newMemory = "memory.new"

	rescueTimeout = time.Minute
)

type shell struct {
	runtime *Runtime
	vm      *vm
}

func (s shell) Restore(ctx context.Context, dir string) (machine.Machine, error) {
	v := s.vm
	memory, err := s.runtime.memoryOf(dir)
	if err == nil {
		err = errors.Join(
			os.Link(memory, v.jail.path(memoryFile)),
			os.Link(filepath.Join(dir, stateFile), v.jail.path(stateFile)),
			v.jail.create(diskFile, func(f *os.File) error { return sparse.Merge(f, layers(dir, diskFile)) }),
			v.rebase(dir),
		)
	}
	if err == nil {
		err = v.api.load(ctx)
	}
	return v.started(err)
}

// memoryOf returns the one file that all copies of a snapshot map.
func (r *Runtime) memoryOf(dir string) (string, error) {
	stack := layers(dir, memoryFile)
	if len(stack) == 1 {
		return stack[0], nil
	}
	path := filepath.Join(dir, mergedFile)
	_, err, _ := r.merges.Do(dir, func() (any, error) {
		if _, err := os.Stat(path); err == nil {
			return nil, nil
		}
		return nil, sparse.MergeToFile(path, stack)
	})
	return path, err
}

func (v *vm) path(name string) string { return filepath.Join(v.spec.Dir, name) }

func (v *vm) layersIntact() bool {
	_, err := os.Stat(v.path(unsureFile))
	return errors.Is(err, os.ErrNotExist)
}

// rebase makes a snapshot the one that the next is relative to.
func (v *vm) rebase(snapshot string) error {
	base := v.path(baseDir)
	if err := errors.Join(os.RemoveAll(base), os.Mkdir(base, 0o700)); err != nil {
		return err
	}
	return errors.Join(linkLayers(base, memoryFile, layers(snapshot, memoryFile)), linkLayers(base, diskFile, layers(snapshot, diskFile)))
}

func (v *vm) Snapshot(ctx context.Context, dir string, opts machine.SnapshotOptions) error {
	save := v.addLayers
	if opts.DiskOnly {
		save = v.saveDisk
	}
	err := save(ctx, dir, opts.Freeze)
	if err != nil && opts.Freeze {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rescueTimeout)
		defer cancel()
		err = errors.Join(err, v.Thaw(ctx))
	}
	return err
}

// saveDisk needs no pause, since the guest is holding its disk still.
func (v *vm) saveDisk(ctx context.Context, dir string, freeze bool) error {
	if freeze {
		if err := v.Freeze(ctx); err != nil {
			return err
		}
	}
	diskCopy, err := os.Create(layerPath(dir, diskFile, 0))
	if err != nil {
		return err
	}
	return errors.Join(v.copyDisk(diskCopy), diskCopy.Close())
}

func (v *vm) copyDisk(to *os.File) error {
	disk, err := v.jail.open(diskFile)
	if err != nil {
		return err
	}
	defer disk.Close()
	return sparse.Overlay(to, disk)
}

// addLayers adds a layer of memory and one of disk to those of the last snapshot.
func (v *vm) addLayers(ctx context.Context, dir string, freeze bool) error {
	kind := models.SnapshotCreateParamsSnapshotTypeDiff
	if !v.layersIntact() {
		kind = models.SnapshotCreateParamsSnapshotTypeFull
		if err := os.RemoveAll(v.path(baseDir)); err != nil {
			return err
		}
	}
	memory, disk := filepath.Join(dir, "new-memory"), filepath.Join(dir, "new-disk")
	diskCopy, err := os.Create(disk)
	if err != nil {
		return err
	}
	defer diskCopy.Close()
	if err := os.WriteFile(v.path(unsureFile), nil, 0o600); err != nil {
		return err
	}
	if err = v.capture(ctx, kind, diskCopy); err == nil && !freeze {
		err = v.api.setState(ctx, models.VMStateResumed)
	}
	if err != nil {
		v.rescue()
	}
	if v.vsock.cut(); err != nil {
		return v.explain(err)
	}

	memoryBelow, diskBelow := layers(v.path(baseDir), memoryFile), layers(v.path(baseDir), diskFile)
	err = errors.Join(v.jail.take(newState, filepath.Join(dir, stateFile)), v.jail.take(newMemory, memory), sparse.Thin(diskCopy, diskBelow))
	if err == nil {
		err = errors.Join(stack(dir, memoryFile, memoryBelow, memory), stack(dir, diskFile, diskBelow, disk))
	}
	if err == nil {
		err = v.rebase(dir)
	}
	if err != nil {
		return err
	}
	return os.Remove(v.path(unsureFile))
}

// capture pauses the guest, and saves its memory and disk.
func (v *vm) capture(ctx context.Context, kind string, diskCopy *os.File) error {
	v.discardOutput() // Firecracker would add to a file that is there
	if err := v.api.setState(ctx, models.VMStatePaused); err != nil {
		return err
	}
	// This also completes the disk's requests in flight.
	if err := v.api.save(ctx, kind, newState, newMemory); err != nil {
		return err
	}
	return v.copyDisk(diskCopy)
}

// rescue gets the guest running after a snapshot that broke off. If it cannot,
// it ends the VM: a sandbox that is lost says so, and one that is paused hangs.
func (v *vm) rescue() {
	ctx, cancel := context.WithTimeout(context.Background(), rescueTimeout)
	defer cancel()
	defer v.discardOutput()
	state, err := v.api.state(ctx)
	if err == nil && state == models.InstanceInfoStatePaused {
		// Only the attempt matters: it resets vsock, which a resume waits to have confirmed.
		_ = v.api.save(ctx, models.SnapshotCreateParamsSnapshotTypeDiff, newState, newMemory)
		err = v.api.setState(ctx, models.VMStateResumed)
	}
	if err != nil {
		v.console.add([]byte("\nit could not be resumed after a snapshot: " + err.Error()))
		v.Destroy()
	}
}

func (v *vm) discardOutput() {
	// They are there only after a failure.
	_ = os.Remove(v.jail.path(newState))
	_ = os.Remove(v.jail.path(newMemory))
}
