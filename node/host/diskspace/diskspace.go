// Package diskspace keeps a reserve on a node's disk that guests cannot take.
//
// The reserve is given out in steps, so that whoever filled the disk is refused first:
//
//	free space     what may still grow
//	Reserve        nothing below this line for volumes, builds, snapshots and large sandboxes
//	SaveFloor      pauses, checkpoints, resumes and a store on the same disk, down to here
//	Floor          sandboxes that use less than Grace, down to here
//	0              Skerry's own logs and records
package diskspace

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

const (
	maxReserve = 2 << 30
	// A small disk keeps one part in reserveShare.
	reserveShare = 4
	// Grace is how many bytes a sandbox may use and still count as small.
	Grace = 64 << 20
	// Under gVisor, a larger one also leaves free one part in Share of what it uses. So the
	// largest is refused first. The figure is fixed in deploy/gvisor/patches.
	Share = 8
)

// ErrFull means that a write would take from the reserve.
var ErrFull = errors.New("the node's disk is full")

// A Disk is a filesystem at one moment, in bytes.
type Disk struct{ Size, Free int64 }

// Measure describes the filesystem that holds dir.
func Measure(dir string) (Disk, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return Disk{}, fmt.Errorf("measuring the disk under %s: %w", dir, err)
	}
	return Disk{Size: int64(fs.Blocks) * fs.Bsize, Free: int64(fs.Bavail) * fs.Bsize}, nil
}

// Reserve is what guests have to leave free.
func (d Disk) Reserve() int64 { return min(maxReserve, d.Size/reserveShare) }

// SaveFloor is what has to stay free even when a sandbox's state is at stake.
func (d Disk) SaveFloor() int64 { return d.Reserve() / 4 * 3 }

// Floor is the part of the reserve that is for Skerry alone.
func (d Disk) Floor() int64 { return d.Reserve() / 2 }

// Low reports whether the disk is too full to be given more sandboxes.
func (d Disk) Low() bool { return d.Free < d.Reserve()+d.Reserve()/8 }

// Check returns an ErrFull unless so many bytes can be written with keep left free.
func (d Disk) Check(bytes, keep int64) error {
	if d.Free-keep >= bytes {
		return nil
	}
	return fmt.Errorf("%w: %d MB are needed, and of the %d that are free it keeps %d in reserve; "+
		"delete sandboxes, snapshots or volumes, or have the operator add space",
		ErrFull, (bytes+1<<20-1)>>20, max(0, d.Free)>>20, keep>>20)
}

// Available returns how many bytes guests may still take from the filesystem that holds dir.
func Available(dir string) (int64, error) {
	d, err := Measure(dir)
	return max(0, d.Free-d.Reserve()), err
}
