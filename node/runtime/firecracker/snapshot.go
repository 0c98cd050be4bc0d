package firecracker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
)

const (
	// unsureFile exists while Firecracker's record of changed pages may not be
	// relative to those layers.
	unsureFile = "unsure"

	// What Firecracker writes in its jail.
	newState  = "state.new"
	newMemory = "memory.new"

	rescueTimeout = time.Minute
)

// PrepareSnapshot implements machine.Preparer.
func (v *vm) PrepareSnapshot(ctx context.Context) error {
	if err := v.compact(); err != nil {
		return err
	}
	if err := v.syncDisk(); err != nil {
		return err
	}
	return v.stageDisk(ctx)
}

func (v *vm) compact() error {
	return errors.Join(v.chain(memoryFile).compact(), v.chain(diskFile).compact())
}

func (v *vm) Snapshot(ctx context.Context, dir string, opts machine.SnapshotOptions) error {
	if err := v.compact(); err != nil {
		return err
	}
	save := v.saveAll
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

// saveDisk needs no pause, since the guest has frozen its disk.
func (v *vm) saveDisk(ctx context.Context, dir string, freeze bool) error {
	if err := v.stageDisk(ctx); err != nil {
		return err
	}
	if freeze {
		if err := v.Freeze(ctx); err != nil {
			return err
		}
	}
	if err := v.pushDisk(); err != nil {
		return err
	}
	return v.chain(diskFile).linkTo(dir)
}

// saveAll adds what has changed to the chains of memory and disk, and gives dir both.
func (v *vm) saveAll(ctx context.Context, dir string, freeze bool) error {
	defer v.discardOutput()
	if err := v.settleDisk(ctx); err != nil {
		v.rescue()
		return v.explain(err)
	}
	err := v.capture(ctx)
	if err == nil && !freeze {
		err = v.api.setState(ctx, models.VMStateResumed)
	}
	if err != nil {
		v.rescue()
	}
	v.vsock.cut()
	if err != nil {
		return v.explain(err)
	}

	if err := v.pushMemory(); err != nil {
		return err
	}
	if err := v.pushDisk(); err != nil {
		return err
	}
	return errors.Join(
		v.jail.take(newState, filepath.Join(dir, stateFile)),
		v.chain(memoryFile).linkTo(dir),
		v.chain(diskFile).linkTo(dir),
	)
}

// capture pauses the guest, and has Firecracker save its state and memory.
func (v *vm) capture(ctx context.Context) error {
	kind := models.SnapshotCreateParamsSnapshotTypeDiff
	if v.has(unsureFile) {
		kind = models.SnapshotCreateParamsSnapshotTypeFull
		if err := v.chain(memoryFile).clear(); err != nil {
			return err
		}
	}
	if err := os.WriteFile(v.path(unsureFile), nil, 0o600); err != nil {
		return err
	}
	v.discardOutput() // Firecracker would add to a file that is there
	if err := v.api.setState(ctx, models.VMStatePaused); err != nil {
		return err
	}
	// The snapshot records the rate limit. A paused VM serves no request of its disk.
	if err := v.unthrottleDisk(ctx); err != nil {
		return err
	}
	if err := v.api.save(ctx, kind, newState, newMemory); err != nil {
		return err
	}
	// This has work only if a write came between settleDisk and the pause.
	return v.stageDisk(ctx)
}

// pushMemory adds the pages that Firecracker has saved to the memory's chain.
func (v *vm) pushMemory() error {
	path := v.path(newMemory)
	defer os.Remove(path)
	if err := v.jail.take(newMemory, path); err != nil {
		return err
	}
	below, err := v.chain(memoryFile).paths()
	if err != nil {
		return err
	}
	pages, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer pages.Close()
	// A page that the guest has used and then given back is saved as zeros.
	if err := sparse.Thin(pages, below); err != nil {
		return err
	}
	if err := v.chain(memoryFile).push(path); err != nil {
		return err
	}
	return os.Remove(v.path(unsureFile))
}

// rescue gets the guest running after a snapshot that broke off. If it cannot,
// it ends the VM: a sandbox that is lost says so, and one that is paused hangs.
func (v *vm) rescue() {
	ctx, cancel := context.WithTimeout(context.Background(), rescueTimeout)
	defer cancel()
	defer v.discardOutput()
	state, err := v.api.state(ctx)
	if err == nil && state == models.InstanceInfoStatePaused {
		err = v.resumeUnsaved(ctx)
	}
	if err == nil {
		err = v.unthrottleDisk(ctx)
	}
	if err != nil {
		v.console.add([]byte("\nit could not be resumed after a snapshot: " + err.Error()))
		v.Destroy()
	}
}

// resumeUnsaved resumes a guest that may have been paused with no snapshot since.
func (v *vm) resumeUnsaved(ctx context.Context) error {
	if err := os.WriteFile(v.path(unsureFile), nil, 0o600); err != nil {
		return err
	}
	// Only the attempt matters: it resets vsock, which a resume waits to have confirmed.
	_ = v.api.save(ctx, models.SnapshotCreateParamsSnapshotTypeDiff, newState, newMemory)
	return v.api.setState(ctx, models.VMStateResumed)
}

func (v *vm) discardOutput() {
	// They are left only by a failure.
	_ = os.Remove(v.jail.path(newState))
	_ = os.Remove(v.jail.path(newMemory))
}
