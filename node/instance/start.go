package instance

import (
	"context"
	"errors"
	"fmt"
	"os"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/host/cgroup"
	"skerry.dev/skerry/node/instance/kept"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

// maxTasks bounds the host threads of one machine.
const maxTasks = 8192

// A Purpose says what a copy is for.
type Purpose int

// The purposes.
const (
	// ForUser restores as fast as possible.
	ForUser Purpose = iota
	// ForPool yields the CPU to running sandboxes, and also warms the copy up.
	ForPool
	// ForResume is ForUser, for a sandbox that goes on from its own snapshot.
	ForResume
)

// A Prestarted is an instance whose runtime has been launched ahead of need, and that lacks only
// its snapshot. It is used once.
type Prestarted struct {
	in        *Instance
	processes machine.Prestarted
}

// Launch prestarts a runtime for a snapshot.
func (h *Host) Launch(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Prestarted, error) {
	in, err := h.allocateFor(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	p := &Prestarted{in: in}
	err = startup{in, purpose}.attempt(func() (err error) {
		p.processes, err = in.runtime.Launch(ctx, runtimeSpec(in))
		return err
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

// Fits reports whether it can restore a snapshot.
func (p *Prestarted) Fits(snapshot *Snapshot) bool {
	here, needed := p.in.platform, snapshot.Platform
	return !snapshot.DiskOnly && here.Version == needed.GetVersion() && here.Suits(needed) &&
		proto.Equal(p.in.images, snapshot.Images) && proto.Equal(p.in.spec, snapshot.Spec)
}

// Destroy frees one that will not be used.
func (p *Prestarted) Destroy() { p.in.Destroy() }

// Restore starts a copy of a snapshot, with the right time and randomness of its own.
func (p *Prestarted) Restore(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Instance, error) {
	return startup{p.in, purpose}.restore(ctx, snapshot, func() (machine.Machine, error) {
		return p.processes.Restore(ctx, snapshot.Dir)
	})
}

// Restore is Launch and then Prestarted.Restore, or for a snapshot of a disk, a boot.
func (h *Host) Restore(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Instance, error) {
	if snapshot.DiskOnly {
		return h.bootDisk(ctx, snapshot, purpose)
	}
	in, err := h.allocateFor(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	return startup{in, purpose}.restore(ctx, snapshot, func() (machine.Machine, error) {
		return machine.Restore(ctx, in.runtime, runtimeSpec(in), snapshot.Dir)
	})
}

// Boot starts a new kernel, and prepares it to be a template.
func (h *Host) Boot(ctx context.Context, spec *directorypb.MachineSpec) (*Instance, error) {
	in, err := allocateToBoot(ctx, h, spec)
	if err != nil {
		return nil, err
	}
	return startup{in, ForUser}.boot(ctx, "", func() error {
		req := &guestpb.PrepareRequest{PreloadInterpreter: spec.PreloadInterpreter, StartServices: true}
		return h.prepareGuest(ctx, in, req)
	})
}

func allocateToBoot(ctx context.Context, h *Host, spec *directorypb.MachineSpec) (*Instance, error) {
	images := &nodepb.Images{Guest: h.kept.Installed().Guest}
	if spec.Image == nil {
		var err error
		if images.Root, err = h.kept.RootFor(spec); err != nil {
			return nil, err
		}
	}
	return h.allocate(ctx, h.cfg.Runtime, spec, images)
}

func (h *Host) prepareGuest(ctx context.Context, in *Instance, req *guestpb.PrepareRequest) error {
	req.Roots = h.egress.GuestRoots()
	req.MemoryMb = in.spec.MemoryMb
	return in.guest.Prepare(ctx, req)
}

// bootDisk starts a new kernel, with the installed daemon, on a snapshot of a disk.
func (h *Host) bootDisk(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Instance, error) {
	rt, err := h.kept.RuntimeFor(snapshot.Snapshot)
	if err != nil {
		return nil, err
	}
	images := &nodepb.Images{Root: snapshot.Images.GetRoot(), Guest: h.kept.Installed().Guest}
	in, err := h.allocate(ctx, rt, snapshot.Spec, images)
	if err != nil {
		return nil, err
	}
	done, err := startup{in, purpose}.makeRoomFor(ctx, snapshot)
	if err != nil {
		in.Destroy()
		return nil, err
	}
	return startup{in, ForUser}.boot(ctx, snapshot.Dir, func() error {
		defer done()
		req := &guestpb.RefreshRequest{MemoryMb: snapshot.Spec.GetMemoryMb(), StartServices: true}
		return in.guest.Individualise(ctx, req)
	})
}

func (h *Host) allocateFor(ctx context.Context, snapshot *Snapshot) (*Instance, error) {
	rt, err := h.kept.RuntimeFor(snapshot.Snapshot)
	if err != nil {
		return nil, err
	}
	return h.allocate(ctx, rt, snapshot.Spec, snapshot.Images)
}

// allocate makes what a machine needs from the host.
func (h *Host) allocate(
	ctx context.Context, rt machine.Runtime, spec *directorypb.MachineSpec, images *nodepb.Images,
) (*Instance, error) {
	in := h.newInstance(ids.Random())
	in.configure(rt, spec, images)
	in.platform = kept.PlatformOf(rt)
	err := startup{in, ForUser}.attempt(func() (err error) {
		if spec.Image != nil {
			if in.root, err = h.RootImage(ctx, spec); err != nil {
				return fmt.Errorf("fetching the template's image: %w", err)
			}
		}
		if err := errors.Join(ctx.Err(), os.Mkdir(string(in.dir), 0o700)); err != nil {
			return err
		}
		if spec.Image != nil {
			if in.rootPath, err = in.root.pathIn(in.dir); err != nil {
				return err
			}
		}
		limits := cgroup.Limits{CPUs: int(spec.Cpus), MemoryBytes: in.memory.hardLimitMB() << 20, Tasks: maxTasks}
		if err := in.group.Create(limits); err != nil {
			return err
		}
		h.resources.add(in)
		slot, err := h.hub.NewSlot()
		if err != nil {
			return err
		}
		in.setSlot(slot)
		return in.group.Track(slot.Path())
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}

// A startup takes an instance through the steps that give it a machine.
type startup struct {
	in      *Instance
	purpose Purpose
}

func (s startup) restore(
	ctx context.Context, snapshot *Snapshot, start func() (machine.Machine, error),
) (*Instance, error) {
	err := s.attempt(func() error {
		done, err := s.makeRoomFor(ctx, snapshot)
		if err != nil {
			return err
		}
		m, err := start()
		if err != nil {
			return err
		}
		s.in.attach(m)
		defer done()
		return s.in.guest.Individualise(ctx, &guestpb.RefreshRequest{
			WarmUp:  s.purpose == ForPool,
			Mark:    snapshot.Mark,
			Resumed: s.purpose == ForResume,
			Started: snapshot.Spec.GetImage() != nil,
		})
	})
	if err != nil {
		return nil, err
	}
	return s.in, nil
}

// boot starts a new kernel, on a snapshot of a disk unless that is empty, and then calls greet.
func (s startup) boot(ctx context.Context, disk string, greet func() error) (*Instance, error) {
	err := s.attempt(func() error {
		spec := runtimeSpec(s.in)
		spec.Disk = disk
		m, err := s.in.runtime.Boot(ctx, spec)
		if err != nil {
			return err
		}
		s.in.attach(m)
		return greet()
	})
	if err != nil {
		return nil, err
	}
	return s.in, nil
}

// makeRoomFor finds the disk and the memory for a restore. Call done once it has a machine.
func (s startup) makeRoomFor(ctx context.Context, snapshot *Snapshot) (done func(), err error) {
	if err := s.in.load.claim(s.in.host.Disk(), snapshot.DiskMb<<20, s.purpose == ForResume); err != nil {
		return nil, err
	}
	return s.in.memory.makeRoomToRestore(ctx, snapshot)
}

// attempt takes one step, and destroys the instance if it fails.
func (s startup) attempt(step func() error) error {
	err := s.atPriority(step)
	if err == nil {
		return nil
	}
	defer s.in.Destroy()
	switch group := s.in.group; {
	case !group.OOMKilled():
		return err
	case group.OwnLimitReached():
		return fmt.Errorf("%d MB is too little memory to start in: %w", s.in.spec.MemoryMb, err)
	default:
		return fmt.Errorf("the node ran out of memory: %w", err)
	}
}

// atPriority takes a step for the pool with only the CPU that nothing else wants.
func (s startup) atPriority(step func() error) error {
	if s.purpose != ForPool {
		return step()
	}
	if err := s.in.group.SetIdle(true); err != nil {
		return err
	}
	err := step()
	return errors.Join(err, s.in.group.SetIdle(false))
}
