package instance

import (
	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/proto/directorypb"
)

// Shape returns the instance's limits.
func (in *Instance) Shape() *directorypb.Shape { return in.shape }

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
	return memoryMB<<20 + in.DiskBytes()
}

// heapMB is what the runtime's own kernel uses. The guest's memory is shared, and not counted.
func (in *Instance) heapMB() int64 {
	used, _ := in.group.Memory() // zero once it is gone
	return used.Private >> 20
}
