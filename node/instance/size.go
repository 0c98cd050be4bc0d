package instance

import (
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
)

// Shape returns the instance's limits.
func (in *Instance) Spec() *directorypb.MachineSpec { return in.shape }

// OwnMemory is as in machine.Info.
func (in *Instance) OwnMemory() bool { return in.runtime.Info().OwnMemory }

// DiskBytes returns what the instance's writable layer takes of the host's disk.
func (in *Instance) DiskBytes() int64 { return in.machine.DiskBytes() }

// SnapshotBytes estimates what a snapshot would take of the host's disk.
func (in *Instance) SnapshotBytes(opts machine.SnapshotOptions) int64 {
	memoryMB := in.MemoryMB()
	if opts.DiskOnly && in.OwnMemory() {
		memoryMB = 0
	} else if opts.DiskOnly {
		memoryMB = in.heapMB() // which holds its files' names
	}
	bytes := memoryMB<<20 + in.DiskBytes()
	if opts.DiskOnly {
		bytes += 2 * in.sharedBytes(machine.Disk) // it is copied to the writable layer first
	}
	return bytes
}

// UsedMB is what counts against the instance's limit. Unlike MemoryMB, it includes the memory
// that it shares with its snapshots, so that forking cannot raise the limit.
func (in *Instance) UsedMB() int64 { return in.MemoryMB() + in.sharedBytes(machine.Memory)>>20 }

func (in *Instance) sharedBytes(of machine.Resource) int64 {
	if sharer, ok := in.machine.(machine.Sharer); ok {
		return sharer.SharedBytes(of)
	}
	return 0
}

// heapMB is what the runtime's own kernel uses. The guest's memory is shared, and not counted.
func (in *Instance) heapMB() int64 {
	used, _ := in.group.Memory() // zero once it is gone
	return used.Private >> 20
}
