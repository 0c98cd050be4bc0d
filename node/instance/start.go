package instance

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"skerry.dev/skerry/node/cgroup"
	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// runtimeMemoryMB is allowed on top of a template's memory, for the runtime itself.
	runtimeMemoryMB = 64
	// pageTableShare is allowed too: one part in this many of that memory.
	pageTableShare = 64
	// maxTasks bounds the host threads of one machine.
	maxTasks = 8192
)

// Priority says who is waiting for a restore.
type Priority bool

// The priorities.
const (
	// ForUser restores as fast as possible.
	ForUser Priority = false
	// ForPool yields the CPU to running sandboxes, and also warms the copy up.
	ForPool Priority = true
)

// A Shell is an instance that lacks only its snapshot. It is used once.
type Shell struct {
	in    *Instance
	shell machine.Shell
}

// Launch makes a shell for a snapshot.
func (h *Host) Launch(ctx context.Context, snapshot *Snapshot, priority Priority) (*Shell, error) {
	if here := h.Platform(); !proto.Equal(snapshot.Platform, here) {
		return nil, fmt.Errorf("the snapshot needs %s, and this is %s", snapshot.Platform.Describe(), here.Describe())
	}
	in, err := h.allocate(ctx, snapshot.Shape, snapshot.Images)
	if err != nil {
		return nil, err
	}
	s := &Shell{in: in}
	err = in.attempt(priority, func() (err error) {
		s.shell, err = h.cfg.Runtime.Launch(ctx, in.spec())
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Destroy frees a shell that will not be used.
func (s *Shell) Destroy() { s.in.Destroy() }

// Restore starts a copy of a snapshot, with the right time and randomness of its own.
func (s *Shell) Restore(ctx context.Context, snapshot *Snapshot, priority Priority) (*Instance, error) {
	in := s.in
	err := in.attempt(priority, func() error {
		m, err := s.shell.Restore(ctx, snapshot.Dir)
		if err != nil {
			return err
		}
		in.attach(m)
		req := &guestpb.RefreshRequest{Seed: make([]byte, 32), WarmUp: priority == ForPool}
		rand.Read(req.Seed)
		if address := m.Address(); address.IsValid() {
			req.Address = address.String()
		}
		return in.await(ctx, func(ctx context.Context) error {
			// A copy is slow to answer at first, and its clock would be behind by that much.
			if err := in.ping(ctx); err != nil {
				return err
			}
			req.Now = timestamppb.Now()
			_, err := in.control.Refresh(ctx, req)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return in, nil
}

// Restore is Launch, and then Shell.Restore.
func (h *Host) Restore(ctx context.Context, snapshot *Snapshot, priority Priority) (*Instance, error) {
	shell, err := h.Launch(ctx, snapshot, priority)
	if err != nil {
		return nil, err
	}
	return shell.Restore(ctx, snapshot, priority)
}

// Boot starts a new kernel, and prepares it to be a template.
func (h *Host) Boot(ctx context.Context, shape *directorypb.Shape) (*Instance, error) {
	in, err := h.allocate(ctx, shape, h.images)
	if err != nil {
		return nil, err
	}
	return in, in.attempt(ForUser, func() error {
		m, err := h.cfg.Runtime.Boot(ctx, in.spec())
		if err != nil {
			return err
		}
		in.attach(m)
		return in.await(ctx, func(ctx context.Context) error {
			_, err := in.control.Prepare(ctx, &guestpb.PrepareRequest{PreloadInterpreter: shape.PreloadInterpreter})
			return err
		})
	})
}

// allocate makes what a machine needs from the host.
func (h *Host) allocate(ctx context.Context, shape *directorypb.Shape, images *nodepb.Images) (*Instance, error) {
	in := h.newInstance(ids.Random())
	in.shape, in.images = shape, images
	return in, in.attempt(ForUser, func() (err error) {
		if err := errors.Join(ctx.Err(), os.Mkdir(in.dir(), 0o700)); err != nil {
			return err
		}
		memoryMB := int64(shape.MemoryMb + shape.MemoryMb/pageTableShare + runtimeMemoryMB)
		limits := cgroup.Limits{CPUs: int(shape.Cpus), MemoryBytes: memoryMB << 20, Tasks: maxTasks}
		if err := in.group.Create(limits); err != nil {
			return err
		}
		in.slot, err = h.hub.NewSlot()
		return err
	})
}

// attempt takes one step of a start, and destroys the instance if it fails.
func (in *Instance) attempt(priority Priority, step func() error) (err error) {
	if priority == ForUser {
		err = step()
	} else if err = in.group.SetIdle(true); err == nil {
		err = errors.Join(step(), in.group.SetIdle(false))
	}
	if err != nil {
		if in.group.OOMKilled() {
			err = fmt.Errorf("%d MB is too little memory to start in: %w", in.shape.MemoryMb, err)
		}
		in.Destroy()
	}
	return err
}
