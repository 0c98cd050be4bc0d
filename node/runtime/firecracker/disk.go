package firecracker

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/sparse"
)

// Firecracker does not say which blocks a guest has written. So the disk is compared with its
// layers while the guest runs, and the blocks that differ are staged as the next layer.
//
// Before each comparison, the disk's modification time is set to zero. Any write changes that.
// If it is still zero in the pause, the staged layer is exact, and the disk need not be read.

const (
	// stagedFile, in a machine's directory, is the next layer of its disk.
	stagedFile = "disk.staged"
	// throttledFile exists while the disk's rate limit may be holding its requests back.
	throttledFile = "throttled"
)

// restoreDisk gives the VM a copy of a snapshot's disk.
func (v *vm) restoreDisk(snapshot string) error {
	if err := (chain{snapshot, diskFile}).linkTo(v.path(machine.LayersDir)); err != nil {
		return err
	}
	layers, err := v.chain(diskFile).paths()
	if err != nil {
		return err
	}
	v.diskStaged = true
	return v.jail.create(diskFile, func(disk *os.File) error {
		if err := sparse.Merge(disk, layers); err != nil {
			return err
		}
		return zeroTimes(disk)
	})
}

func zeroTimes(f *os.File) error {
	return os.NewSyscallError("futimes", unix.Futimes(int(f.Fd()), make([]unix.Timeval, 2)))
}

// diskChanged reports whether the disk may differ from its layers and the staged one.
func (v *vm) diskChanged() bool {
	info, err := os.Lstat(v.jail.path(diskFile))
	return !v.diskStaged || err != nil || info.ModTime().UnixNano() != 0
}

// stageDisk brings the staged layer up to date. If the guest writes meanwhile, that layer is
// not exact, and diskChanged says so.
func (v *vm) stageDisk(ctx context.Context) error {
	if !v.diskChanged() {
		return nil
	}
	v.diskStaged = false
	disk, err := v.jail.open(diskFile)
	if err != nil {
		return err
	}
	defer disk.Close()
	if err := zeroTimes(disk); err != nil {
		return err
	}
	// A write sets the time before it copies its data. The thread that writes also answers
	// this call, so a write whose time has just been zeroed is over by the reply.
	if _, err := v.api.state(ctx); err != nil {
		return err
	}
	if err := v.diffDisk(disk); err != nil {
		_ = os.Remove(v.path(stagedFile)) // the host's disk may be full
		return err
	}
	v.diskStaged = true
	return nil
}

func (v *vm) diffDisk(disk *os.File) error {
	layers, err := v.chain(diskFile).paths()
	if err != nil {
		return err
	}
	staged, err := os.OpenFile(v.path(stagedFile), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	err = sparse.Diff(staged, disk, append(layers, staged.Name()))
	return errors.Join(err, staged.Close())
}

// syncDisk writes the disk out, as Firecracker would otherwise do in the pause.
func (v *vm) syncDisk() error {
	disk, err := v.jail.open(diskFile)
	if err != nil {
		return err
	}
	defer disk.Close()
	return disk.Sync()
}

// settleDisk is the last step before a pause. It stages the disk with its requests held back,
// so that even a guest that writes all the time leaves nothing for the pause. The caller has
// to call unthrottleDisk, also after an error.
func (v *vm) settleDisk(ctx context.Context) error {
	if err := v.syncDisk(); err != nil {
		return err
	}
	if !v.diskChanged() {
		return nil
	}
	if err := os.WriteFile(v.path(throttledFile), nil, 0o600); err != nil {
		return err
	}
	if err := v.api.limitDisk(ctx, oneRequest()); err != nil {
		return err
	}
	if err := v.syncDisk(); err != nil {
		return err
	}
	if err := v.stageDisk(ctx); err != nil {
		return err
	}
	return v.stageDisk(ctx) // in case that one request was a write
}

func (v *vm) unthrottleDisk(ctx context.Context) error {
	if !v.has(throttledFile) {
		return nil
	}
	if err := v.api.limitDisk(ctx, limit(diskBytes, diskRequests)); err != nil {
		return err
	}
	return os.Remove(v.path(throttledFile))
}

// pushDisk adds the staged layer to the disk's chain, unless it is empty.
func (v *vm) pushDisk() error {
	staged := v.path(stagedFile)
	empty, err := sparse.Empty(staged)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if empty {
		return os.Remove(staged)
	}
	if err := os.Chmod(staged, 0o444); err != nil {
		return err
	}
	return v.chain(diskFile).push(staged)
}
