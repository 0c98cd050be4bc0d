package instance

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/host/network"
	"skerry.dev/skerry/node/instance/guestclient"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

const teardownTimeout = 30 * time.Second

// An Instance is a running machine. It is safe for concurrent use.
//
// It joins parts that each have one job and their own state. Where their locks nest, the
// freezer's turn comes first.
type Instance struct {
	host     *Host
	id       string
	dir      machineDir
	spec     *directorypb.MachineSpec
	images   *nodepb.Images
	root     RootImage // not set for the installed one, nor once adopted
	rootPath string    // of that, for the runtime
	platform *nodepb.Platform
	runtime  machine.Runtime
	group    *cgroup.Group
	gpus     *machine.GPUs // nil if it has none, and empty once adopted

	// These two are nil until the network is made.
	slot   *network.Slot
	egress *StoredEgress
	// These two are nil until the machine has started.
	machine machine.Machine
	guest   *guestclient.Client

	freezer
	memory memoryAccount
	load   diskLoad

	detached bool                            // by Park
	working  atomic.Pointer[context.Context] // WatchMemory's
	destroy  sync.Once
	ending   atomic.Bool // set by Destroy
}

func (h *Host) newInstance(id string) *Instance {
	in := &Instance{host: h, id: id, dir: machineDir(h.path(machinesDir, id)), group: h.group.Child(id)}
	in.markPath = in.dir.path(frozenFile)
	in.freezer.group = in.group
	in.memory.group = in.group
	return in
}

// configure says what the instance runs.
func (in *Instance) configure(rt machine.Runtime, spec *directorypb.MachineSpec, images *nodepb.Images) {
	in.runtime = rt
	in.spec = spec
	in.images = images
	in.host.kept.NoteUse(images)
	in.memory.limitMB = memoryLimitMB(spec)
	in.memory.ownMemory = rt.Info().OwnMemory
}

func (in *Instance) setSlot(slot *network.Slot) {
	address := slot.Address()
	in.slot = slot
	in.egress = &StoredEgress{SandboxProxy: in.host.egress.ForSandbox(address), address: address, dir: in.dir}
}

// runtimeSpec tells the runtime what to run and where.
func runtimeSpec(in *Instance) machine.Spec {
	return machine.Spec{
		ID:          in.id,
		Dir:         string(in.dir),
		Group:       in.group,
		Network:     in.slot,
		GPUs:        in.gpus,
		KillAboveMB: in.memory.limitMB + maxGraceMB,
		Hardware: machine.Hardware{
			RootImage:  cmp.Or(in.rootPath, in.host.kept.ImagePath(in.images.GetRoot())),
			GuestImage: in.host.kept.ImagePath(in.images.GetGuest()),
			CPUs:       int(in.spec.Cpus),
			MemoryMB:   int(in.spec.MemoryMb),
			DiskMB:     int(in.spec.DiskMb),
		},
	}
}

// attach gives the instance and its parts the machine, once that has started.
func (in *Instance) attach(m machine.Machine) {
	in.machine = m
	in.guest = guestclient.New(m, in.runtime.Info().OwnClock)
	in.freezer.machine = m
	in.freezer.guest = in.guest
	in.memory.machine = m
	in.load.follow(m)
}

// Egress returns the instance's way out, which is shut at first.
func (in *Instance) Egress() Egress { return in.egress }

// Network returns the instance's link.
func (in *Instance) Network() machine.Network { return in.slot }

// Guest returns the transport to the guest daemon. Nothing that it returns is to be trusted.
func (in *Instance) Guest() http.RoundTripper { return in.guest.Transport() }

// Detach cuts the connections to the guest daemon, and leaves the instance as it is.
func (in *Instance) Detach() { in.guest.Close() }

// Flush makes the streams of the guest's commands send what there is, and end.
func (in *Instance) Flush(ctx context.Context) error {
	_, err := in.guest.Control().Flush(ctx, &guestpb.FlushRequest{})
	return err
}

// LayersDir is where a runtime that loads on demand links the layers that the instance uses.
func (in *Instance) LayersDir() string { return in.dir.path(machine.LayersDir) }

// Machine returns the runtime's handle.
func (in *Instance) Machine() machine.Machine { return in.machine }

// Done is closed once the machine has ended.
func (in *Instance) Done() <-chan struct{} { return in.machine.Done() }

// Ended reports whether the machine has ended. One that is ending is not seen as Done until
// its memory has been freed, so this waits for that or for a sign of life.
func (in *Instance) Ended(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), guestTimeout)
	defer cancel()
	if !in.MayBeFrozen() || in.group.OOMKilled() {
		_ = in.guest.Ping(ctx) // it returns as soon as the machine is done
	}
	select {
	case <-in.Done():
		return true
	default:
		return false
	}
}

// Cause says, for its user, why the machine ended by itself. Call it before Destroy.
func (in *Instance) Cause() string {
	if in.group.OOMKilled() && !in.group.OwnLimitReached() {
		return "its node ran out of memory"
	}
	if in.group.OOMKilled() {
		return fmt.Sprintf("it ran out of memory; its template allows %d MB", in.spec.MemoryMb)
	}
	cause := "its kernel or its first process ended"
	if console := in.machine.Console(); console != "" {
		cause += "; the end of its console:\n" + console
	}
	return cause
}

// Destroy ends the instance and cuts its connections. What it had on the host
// is freed in the background.
func (in *Instance) Destroy() {
	in.destroy.Do(func() {
		in.ending.Store(true)
		if in.egress != nil {
			in.egress.Remove()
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
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.root.Release != nil {
		defer in.root.Release()
	}
	in.memory.reading.close()
	in.load.end()
	in.host.resources.remove(in)
	err := in.group.Destroy(ctx)
	if err == nil {
		if in.slot != nil {
			in.slot.Remove()
		}
		err = os.RemoveAll(string(in.dir)) // which frees its GPUs
	}
	if err != nil {
		in.host.GPUs.NoteStuck(string(in.dir))
		in.host.cfg.Logger.Error("tearing down a machine; the next start tries again", "machine", in.id, "error", err)
	}
}
