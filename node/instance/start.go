package instance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/host/cgroup"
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

// A Shell is an instance that lacks only its snapshot. It is used once.
type Shell struct {
	in    *Instance
	shell machine.Shell
}

// Launch makes a shell for a snapshot.
func (h *Host) Launch(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Shell, error) {
	in, err := h.allocateFor(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	s := &Shell{in: in}
	err = in.attempt(purpose, func() (err error) {
		s.shell, err = in.runtime.Launch(ctx, in.spec())
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Fits reports whether the shell can restore a snapshot.
func (s *Shell) Fits(snapshot *Snapshot) bool {
	return !snapshot.DiskOnly && proto.Equal(s.in.platform, snapshot.Platform) &&
		proto.Equal(s.in.images, snapshot.Images) && proto.Equal(s.in.shape, snapshot.Spec)
}

// Destroy frees a shell that will not be used.
func (s *Shell) Destroy() { s.in.Destroy() }

// Restore starts a copy of a snapshot, with the right time and randomness of its own.
func (s *Shell) Restore(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Instance, error) {
	return s.in.restore(ctx, snapshot, purpose, func() (machine.Machine, error) { return s.shell.Restore(ctx, snapshot.Dir) })
}

func (in *Instance) restore(ctx context.Context, snapshot *Snapshot, purpose Purpose, start func() (machine.Machine, error)) (*Instance, error) {
	err := in.attempt(purpose, func() error {
		done, err := in.makeRoomFor(ctx, snapshot, purpose)
		if err != nil {
			return err
		}
		m, err := start()
		if err != nil {
			return err
		}
		in.attach(m)
		defer done()
		return in.individualise(ctx, &guestpb.RefreshRequest{
			WarmUp: purpose == ForPool, Mark: snapshot.Mark, Resumed: purpose == ForResume, Started: snapshot.Spec.GetImage() != nil,
		})
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}

// makeRoomFor finds the disk and the memory for a restore. Call done once it has a machine.
func (in *Instance) makeRoomFor(ctx context.Context, snapshot *Snapshot, purpose Purpose) (done func(), err error) {
	if err := in.load.claim(in.host.Disk(), snapshot.DiskMb<<20, purpose == ForResume); err != nil {
		return nil, err
	}
	return in.makeRoomToRestore(ctx, snapshot)
}

// individualise gives a guest what it must not share with another.
func (in *Instance) individualise(ctx context.Context, req *guestpb.RefreshRequest) error {
	req.Seed = make([]byte, 32)
	rand.Read(req.Seed)
	if address := in.machine.Address(); address.IsValid() {
		req.Address = address.String()
	}
	return in.refresh(ctx, req)
}

// Restore is Launch and then Shell.Restore, or for a snapshot of a disk, a boot.
func (h *Host) Restore(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Instance, error) {
	if snapshot.DiskOnly {
		return h.bootDisk(ctx, snapshot, purpose)
	}
	in, err := h.allocateFor(ctx, snapshot)
	if err != nil {
		return nil, err
	}
	return in.restore(ctx, snapshot, purpose, func() (machine.Machine, error) { return machine.Restore(ctx, in.runtime, in.spec(), snapshot.Dir) })
}

func (h *Host) allocateFor(ctx context.Context, snapshot *Snapshot) (*Instance, error) {
	runtime, err := h.runtimeFor(snapshot)
	if err != nil {
		return nil, err
	}
	return h.allocate(ctx, runtime, snapshot.Spec, snapshot.Images)
}

// Boot starts a new kernel, and prepares it to be a template.
func (h *Host) Boot(ctx context.Context, shape *directorypb.MachineSpec) (*Instance, error) {
	in, err := h.allocate(ctx, h.cfg.Runtime, shape, h.imagesFor(shape))
	if err != nil {
		return nil, err
	}
	return in, in.boot(ctx, "", func() error {
		return in.prepare(ctx, &guestpb.PrepareRequest{PreloadInterpreter: shape.PreloadInterpreter})
	})
}

func (in *Instance) prepare(ctx context.Context, req *guestpb.PrepareRequest) error {
	req.Roots, req.MemoryMb = in.host.egress.GuestRoots(), in.shape.MemoryMb
	return in.await(ctx, func(ctx context.Context) error {
		_, err := in.control().Prepare(ctx, req)
		return err
	})
}

// bootDisk starts a new kernel, with the installed daemon, on a snapshot of a disk.
func (h *Host) bootDisk(ctx context.Context, snapshot *Snapshot, purpose Purpose) (*Instance, error) {
	runtime, err := h.runtimeFor(snapshot)
	if err != nil {
		return nil, err
	}
	in, err := h.allocate(ctx, runtime, snapshot.Spec, &nodepb.Images{Root: snapshot.Images.GetRoot(), Guest: h.images.Guest})
	if err != nil {
		return nil, err
	}
	done, err := in.makeRoomFor(ctx, snapshot, purpose)
	if err != nil {
		in.Destroy()
		return nil, err
	}
	return in, in.boot(ctx, snapshot.Dir, func() error {
		defer done()
		return in.individualise(ctx, &guestpb.RefreshRequest{MemoryMb: snapshot.Spec.GetMemoryMb()})
	})
}

func (in *Instance) boot(ctx context.Context, disk string, greet func() error) error {
	return in.attempt(ForUser, func() error {
		spec := in.spec()
		spec.Disk = disk
		m, err := in.runtime.Boot(ctx, spec)
		if err != nil {
			return err
		}
		in.attach(m)
		return greet()
	})
}

// allocate makes what a machine needs from the host.
func (h *Host) allocate(ctx context.Context, runtime machine.Runtime, shape *directorypb.MachineSpec, images *nodepb.Images) (*Instance, error) {
	in := h.newInstance(ids.Random())
	in.runtime, in.platform, in.shape, in.images = runtime, platformOf(runtime), shape, images
	return in, in.attempt(ForUser, func() (err error) {
		if shape.Image != nil {
			if in.root, err = h.RootImage(ctx, shape.Image); err != nil {
				return fmt.Errorf("fetching the template's image: %w", err)
			}
		}
		if err := errors.Join(ctx.Err(), os.Mkdir(in.dir(), 0o700)); err != nil {
			return err
		}
		limits := cgroup.Limits{CPUs: int(shape.Cpus), MemoryBytes: in.hardLimitMB() << 20, Tasks: maxTasks}
		if err := in.group.Create(limits); err != nil {
			return err
		}
		h.resources.add(in)
		slot, err := h.hub.NewSlot()
		if err == nil {
			in.setSlot(slot)
		}
		return err
	})
}

// attempt takes one step of a start, and destroys the instance if it fails.
func (in *Instance) attempt(purpose Purpose, step func() error) (err error) {
	if purpose != ForPool {
		err = step()
	} else if err = in.group.SetIdle(true); err == nil {
		err = errors.Join(step(), in.group.SetIdle(false))
	}
	if err != nil {
		if in.group.OOMKilled() && !in.group.OwnLimitReached() {
			err = fmt.Errorf("the node ran out of memory: %w", err)
		} else if in.group.OOMKilled() {
			err = fmt.Errorf("%d MB is too little memory to start in: %w", in.shape.MemoryMb, err)
		}
		in.Destroy()
	}
	return err
}
