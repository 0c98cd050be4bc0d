package instance

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

// SaveOptions describe a snapshot of a user's sandbox.
type SaveOptions struct {
	machine.SnapshotOptions
	// Mark is how the guest is to remember the moment.
	Mark *guestpb.MarkRequest
	// RequireHealthy fails the snapshot if the guest's daemon does not answer.
	RequireHealthy bool
	// Env is recorded for the copies.
	Env map[string]string
	// KeepLog records the egress log, as Freeze does.
	KeepLog bool
}

// Save snapshots a user's sandbox into the empty directory dir. The files may not be on the host's
// disk yet, though a microVM stands still until its changed pages are. After an error the sandbox runs on.
func (in *Instance) Save(ctx context.Context, dir string, opts SaveOptions) (*nodepb.Snapshot, error) {
	if in.gpus != nil {
		return nil, errHasGPUs
	}
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.MayBeFrozen() && !in.Stalled() {
		return nil, errors.New("it is being paused")
	}
	if err := errors.Join(ctx.Err(), in.host.kept.KeepImages(in.images)); err != nil {
		return nil, err
	}
	s, err := beginSave(ctx, in, dir, opts)
	if err != nil {
		return nil, err
	}
	defer s.freeRoom()

	snapshot, err := s.saveSandbox(ctx)
	if err != nil {
		return nil, err
	}
	snapshot.Env = opts.Env
	if opts.Freeze || opts.KeepLog {
		snapshot.EgressLog = in.egress.Log()
	}
	if !opts.DiskOnly {
		snapshot.Mark = opts.Mark.GetName()
	}
	return snapshot, nil
}

// SnapshotBytes estimates what a snapshot would take of the host's disk.
func (in *Instance) SnapshotBytes(opts machine.SnapshotOptions) int64 {
	if !opts.DiskOnly {
		return in.MemoryMB()<<20 + in.DiskBytes()
	}
	// What it shares with its snapshots is copied to the writable layer first.
	bytes := in.DiskBytes() + 2*sharedBytes(in.machine, machine.Disk)
	if !in.OwnMemory() {
		bytes += in.memory.heapMB() << 20 // which has its files' names
	}
	return bytes
}

// A save is one snapshot that is being taken.
type save struct {
	in   *Instance
	dir  string
	opts SaveOptions
	// freeRoom gives back the memory that was set aside. It may be called again.
	freeRoom func()
}

// beginSave sets memory aside for a snapshot.
func beginSave(ctx context.Context, in *Instance, dir string, opts SaveOptions) (*save, error) {
	done, err := in.memory.makeRoomToSave(ctx, in.host.Memory(), in.SnapshotBytes(opts.SnapshotOptions)>>20)
	if err != nil {
		return nil, err
	}
	return &save{in: in, dir: dir, opts: opts, freeRoom: sync.OnceFunc(done)}, nil
}

// saveSandbox brings a guest to rest, and saves it. The caller has the freezer's turn.
func (s *save) saveSandbox(ctx context.Context) (_ *nodepb.Snapshot, err error) {
	in, opts := s.in, s.opts
	// A stalled sandbox would go on growing while its daemon is asked. A pause can do without.
	skipGuest := in.Stalled() && opts.Freeze && !opts.DiskOnly && !opts.RequireHealthy
	if err := in.unstallLocked(ctx); err != nil {
		return nil, err
	}
	if preparer, ok := in.machine.(machine.Preparer); ok && !skipGuest && !opts.DiskOnly {
		if err := preparer.PrepareSnapshot(ctx); err != nil {
			return nil, err
		}
	}
	// Under gVisor a copy has the right time and randomness from its first instruction.
	freezeProcesses := in.runtime.Info().OwnClock && !opts.DiskOnly
	if opts.Freeze || opts.DiskOnly || freezeProcesses {
		if err := in.writeMark(); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil || !opts.Freeze {
				err = errors.Join(err, in.Unfreeze(ctx))
			}
		}()
	}
	if !skipGuest {
		if err := s.markGuest(ctx, freezeProcesses); err != nil {
			return nil, err
		}
	}
	if err := s.freezeDisk(ctx); err != nil {
		return nil, fmt.Errorf("the guest did not write out its files: %w", err)
	}
	return s.write(ctx)
}

// markGuest fails only if the guest has to answer. Otherwise a guest that does not
// spoils its own diffs, and no more.
func (s *save) markGuest(ctx context.Context, freezeProcesses bool) error {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	if s.opts.RequireHealthy {
		if err := s.in.guest.Ping(ctx); err != nil {
			return err
		}
	}
	if mark := s.opts.Mark; mark != nil {
		_ = s.in.guest.Mark(ctx, &guestpb.MarkRequest{Name: mark.Name, Kind: mark.Kind, HoldProcesses: freezeProcesses})
	}
	return nil
}

// freezeDisk does nothing unless the disk is saved without the memory.
func (s *save) freezeDisk(ctx context.Context) error {
	if !s.opts.DiskOnly {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, diskTimeout)
	defer cancel()
	return s.in.guest.FreezeDisk(ctx)
}

// write has the machine save itself, and describes the result.
func (s *save) write(ctx context.Context) (*nodepb.Snapshot, error) {
	in := s.in
	in.guest.BeginSnapshot()
	err := in.machine.Snapshot(ctx, s.dir, s.opts.SnapshotOptions)
	in.guest.EndSnapshot()
	s.freeRoom()
	if err != nil {
		return nil, err
	}

	snapshot := &nodepb.Snapshot{
		Format:   nodepb.Format,
		Platform: in.platform,
		Images:   in.images,
		Spec:     in.spec,
		DiskOnly: s.opts.DiskOnly,
		DiskMb:   in.DiskBytes() >> 20,
	}
	switch info := in.runtime.Info(); {
	case s.opts.DiskOnly:
		snapshot.Platform = &nodepb.Platform{Runtime: info.Name, Version: info.DiskVersion}
		snapshot.Images = &nodepb.Images{Root: in.images.Root}
	case !info.OwnMemory:
		snapshot.MemoryMb = in.MemoryMB() // what the snapshot lets copies share has now left it
	}
	return snapshot, nil
}

// Park lets a frozen sandbox wait for Resume, with its egress shut. If cut is set,
// calls in flight are cut.
func (in *Instance) Park(cut bool) {
	in.egress.Shut()
	// A connection that is kept saves the first call a handshake. A microVM's have
	// been cut by the snapshot, and would keep dialling it.
	in.detached = cut || in.runtime.Info().OwnClock
	if in.detached {
		in.Detach()
	}
}

// Resume lets a sandbox go on that was saved whole, and parked.
func (in *Instance) Resume(ctx context.Context) error {
	thaw := in.machine.Thaw
	if in.detached {
		in.guest.Reconnect()
		thaw = in.thaw
	}
	if err := thaw(ctx); err != nil {
		return err
	}
	return in.removeMark()
}
