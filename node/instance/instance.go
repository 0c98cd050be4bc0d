package instance

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/egress"
	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
)

const teardownTimeout = 30 * time.Second

// An Instance is a running machine. It is safe for concurrent use.
type Instance struct {
	host     *Host
	id       string
	shape    *directorypb.MachineSpec
	images   *nodepb.Images
	root     RootImage // not set for the installed one, nor once adopted
	platform *nodepb.Platform
	runtime  machine.Runtime
	group    *cgroup.Group
	slot     *network.Slot        // nil until made
	outlet   *egress.SandboxProxy // made with slot
	machine  machine.Machine      // nil until started

	guest     atomic.Pointer[guestClient]
	detached  bool          // by Park
	snapshots atomic.Uint64 // counts their starts and their ends
	saving    sync.Mutex
	stalled   atomic.Bool
	working   atomic.Pointer[context.Context] // WatchMemory's
	memory    memoryReading
	leeway    leeway
	load      diskLoad
	destroy   sync.Once
}

func (h *Host) newInstance(id string) *Instance {
	return &Instance{host: h, id: id, group: h.group.Child(id)}
}

func (in *Instance) dir() string { return in.host.path(machinesDir, in.id) }

func (in *Instance) spec() machine.Spec {
	return machine.Spec{
		ID: in.id, Dir: in.dir(), Group: in.group, Network: in.slot, KillAboveMB: in.limitMB() + maxGraceMB,
		Hardware: machine.Hardware{
			RootImage: cmp.Or(in.root.Path, in.host.imagePath(in.images.GetRoot())), GuestImage: in.host.imagePath(in.images.GetGuest()),
			CPUs: int(in.shape.Cpus), MemoryMB: int(in.shape.MemoryMb), DiskMB: int(in.shape.DiskMb),
		},
	}
}

func (in *Instance) attach(m machine.Machine) {
	in.machine = m
	in.load.follow(m)
	in.connect()
}

// PIDs returns the instance's host processes.
func (in *Instance) PIDs() []int { return in.group.PIDs() }

// Outlet returns the instance's way out, which is shut at first.
func (in *Instance) Outlet() *egress.SandboxProxy { return in.outlet }

// Network returns the instance's link.
func (in *Instance) Network() machine.Network { return in.slot }

func (in *Instance) setSlot(slot *network.Slot) {
	in.slot, in.outlet = slot, in.host.egress.ForSandbox(slot.GuestPrefix().Addr())
}

// Machine returns the runtime's handle.
func (in *Instance) Machine() machine.Machine { return in.machine }

// Done is closed once the machine has ended.
func (in *Instance) Done() <-chan struct{} { return in.machine.Done() }

// Cause says, for its user, why the machine ended by itself. Call it before Destroy.
func (in *Instance) Cause() string {
	if in.group.OOMKilled() && !in.group.OwnLimitReached() {
		return "its node ran out of memory"
	}
	if in.group.OOMKilled() {
		return fmt.Sprintf("it ran out of memory; its template allows %d MB", in.shape.MemoryMb)
	}
	cause := "its kernel or its first process ended"
	if console := in.machine.Console(); console != "" {
		cause += "; the end of its console:\n" + console
	}
	return cause
}

// Destroy ends the instance and cuts its connections. What it held on the host
// is freed in the background.
func (in *Instance) Destroy() {
	in.destroy.Do(func() {
		if in.outlet != nil {
			in.outlet.Remove()
		}
		if in.machine != nil {
			in.machine.Destroy()
			in.Detach()
		}
		in.host.teardowns.Go(in.teardown)
	})
}

func (in *Instance) teardown() {
	ctx, cancel := context.WithTimeout(context.Background(), teardownTimeout)
	defer cancel()
	if in.machine != nil {
		select {
		case <-in.Done():
		case <-ctx.Done():
		}
	}
	// A snapshot that was under way fails now, and must be done with the directory.
	in.saving.Lock()
	defer in.saving.Unlock()
	if in.root.Release != nil {
		defer in.root.Release()
	}
	in.memory.close()
	in.load.end()
	in.host.resources.remove(in)
	err := in.group.Destroy(ctx)
	if err == nil {
		if in.slot != nil {
			in.slot.Remove()
		}
		err = os.RemoveAll(in.dir())
	}
	if err != nil {
		in.host.cfg.Logger.Error("tearing down a machine; the next start tries again", "machine", in.id, "error", err)
	}
}
