package instance

import (
	"maps"
	"slices"
	"sync"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/host/hostmem"
)

// resources are what a host's instances share.
type resources struct {
	memory *hostmem.Meter
	disk   *diskspace.Ledger

	mu        sync.Mutex
	instances map[*Instance]struct{} // from their allocation until their teardown
}

func (r *resources) open(dir string, group *cgroup.Group) {
	r.instances = map[*Instance]struct{}{}
	r.disk = diskspace.NewLedger(dir)
	r.memory = hostmem.NewMeter(group, func() (totalMB int64) {
		totalMB, _ = r.memoryMB()
		return totalMB
	})
}

func (r *resources) memoryMB() (totalMB, endingMB int64) {
	for _, in := range r.list() {
		usedMB := in.MemoryMB()
		totalMB += usedMB
		if in.ending.Load() {
			endingMB += usedMB
		}
	}
	return totalMB, endingMB
}

func (r *resources) add(in *Instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.instances[in] = struct{}{}
}

func (r *resources) remove(in *Instance) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.instances, in)
}

func (r *resources) list() []*Instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.instances))
}

// Working returns the instances that run users' code: sandboxes, builds and start commands.
// They are those for which WatchMemory has been called.
func (h *Host) Working() []*Instance {
	return slices.DeleteFunc(h.resources.list(), func(in *Instance) bool {
		life := in.working.Load()
		return life == nil || (*life).Err() != nil
	})
}

// MachinesMB returns the memory of all instances, and the part of it that destroyed ones are
// about to give back.
func (h *Host) MachinesMB() (totalMB, endingMB int64) { return h.resources.memoryMB() }
