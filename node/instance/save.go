package instance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"skerry.dev/skerry/node/host/diskspace"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
)

const (
	// heldFile, in a machine's directory, exists while a snapshot may be holding
	// the machine, its processes or its disk still.
	heldFile = "held"

	// guestTimeout is how long a guest can keep a snapshot or a thaw waiting.
	guestTimeout = 10 * time.Second
	// holdTimeout allows for writing out all that the guest has cached.
	holdTimeout = time.Minute
	// releaseTimeout is how long a machine may refuse to go on before it is given up.
	releaseTimeout = 5 * time.Minute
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

// Save snapshots a user's sandbox into the empty directory dir, without waiting
// for the host's disk. After an error the sandbox runs on.
func (in *Instance) Save(ctx context.Context, dir string, opts SaveOptions) (_ *nodepb.Snapshot, err error) {
	in.saving.Lock()
	defer in.saving.Unlock()
	if in.Held() && !in.Stalled() {
		return nil, errors.New("it is being paused")
	}
	if err := errors.Join(ctx.Err(), in.host.keepImages(in.images)); err != nil {
		return nil, err
	}
	done, err := in.makeRoomToSave(ctx)
	if err != nil {
		return nil, err
	}
	done = sync.OnceFunc(done)
	defer done()
	// A stalled sandbox would go on growing while its daemon is asked. A pause can do without.
	skipGuest := in.Stalled() && opts.Freeze && !opts.DiskOnly && !opts.RequireHealthy
	if err := in.unstall(ctx); err != nil {
		return nil, err
	}
	if preparer, ok := in.machine.(machine.Preparer); ok && !skipGuest && !opts.DiskOnly {
		if err := preparer.PrepareSnapshot(ctx); err != nil {
			return nil, err
		}
	}
	// Under gVisor a copy has the right time and randomness from its first instruction.
	holdProcesses := in.runtime.Info().OwnClock && !opts.DiskOnly
	if opts.Freeze || opts.DiskOnly || holdProcesses {
		if err := os.WriteFile(in.heldPath(), nil, 0o600); err != nil {
			return nil, err
		}
		defer func() {
			if err != nil || !opts.Freeze {
				err = errors.Join(err, in.Release(ctx))
			}
		}()
	}
	if !skipGuest {
		if err := in.mark(ctx, opts, holdProcesses); err != nil {
			return nil, err
		}
	}
	if opts.DiskOnly {
		if err := in.holdDisk(ctx); err != nil {
			return nil, fmt.Errorf("the guest did not write out its files: %w", err)
		}
	}
	snapshot, err := in.snapshotThen(ctx, dir, opts.SnapshotOptions, done)
	if err != nil {
		return nil, err
	}
	snapshot.Env = opts.Env
	if opts.Freeze || opts.KeepLog {
		snapshot.EgressLog = in.outlet.Journal.Log()
	}
	if !opts.DiskOnly {
		snapshot.Mark = opts.Mark.GetName()
	}
	return snapshot, nil
}

// mark fails only if the guest has to answer. Otherwise a guest that does not
// spoils its own diffs, and no more.
func (in *Instance) mark(ctx context.Context, opts SaveOptions, holdProcesses bool) error {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	if opts.RequireHealthy {
		if err := in.await(ctx, in.ping); err != nil {
			return err
		}
	}
	if opts.Mark != nil {
		_ = in.await(ctx, func(ctx context.Context) error {
			_, err := in.control().Mark(ctx, &guestpb.MarkRequest{Name: opts.Mark.Name, Kind: opts.Mark.Kind, HoldProcesses: holdProcesses})
			return err
		})
	}
	return nil
}

func (in *Instance) holdDisk(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, holdTimeout)
	defer cancel()
	return in.await(ctx, func(ctx context.Context) error {
		_, err := in.control().HoldDisk(ctx, &guestpb.HoldDiskRequest{})
		return err
	})
}

// snapshot saves a template.
func (in *Instance) snapshot(ctx context.Context, dir string, opts machine.SnapshotOptions) (*nodepb.Snapshot, error) {
	release, err := in.host.Disk().Claim(diskspace.Claim{Bytes: in.SnapshotBytes(opts), Written: diskspace.Filling(dir)})
	if err != nil {
		return nil, err
	}
	defer release()
	done, err := in.makeRoomToSave(ctx)
	if err != nil {
		return nil, err
	}
	return in.snapshotThen(ctx, dir, opts, done)
}

// snapshotThen describes what it has had the machine save. done is from makeRoomToSave.
func (in *Instance) snapshotThen(ctx context.Context, dir string, opts machine.SnapshotOptions, done func()) (*nodepb.Snapshot, error) {
	in.snapshots.Add(1)
	err := in.machine.Snapshot(ctx, dir, opts)
	in.snapshots.Add(1)
	done()

	s := &nodepb.Snapshot{
		Format: nodepb.Format, Platform: in.platform, Images: in.images, Spec: in.shape,
		DiskOnly: opts.DiskOnly, DiskMb: in.DiskBytes() >> 20,
	}
	if info := in.runtime.Info(); opts.DiskOnly {
		s.Platform, s.Images = &nodepb.Platform{Runtime: info.Name, Version: info.DiskVersion}, &nodepb.Images{Root: in.images.Root}
	} else if !info.OwnMemory {
		s.MemoryMb = in.MemoryMB() // what the snapshot lets copies share has now left it
	}
	return s, err
}

func (in *Instance) heldPath() string { return filepath.Join(in.dir(), heldFile) }

// Held reports whether a snapshot has left the instance standing still, or may have.
func (in *Instance) Held() bool {
	_, err := os.Stat(in.heldPath())
	return err == nil
}

// Release lets a sandbox go on after a snapshot that held it, with its calls as
// they were. It carries on if ctx has ended.
func (in *Instance) Release(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	err := in.thaw(ctx)
	for err != nil && in.sleep(ctx, time.Second) { // it may be slow, or still writing the snapshot
		err = in.thaw(ctx)
	}
	if err != nil {
		in.machine.Destroy() // a sandbox that is lost says so, and one that is frozen hangs
		return err
	}
	return os.Remove(in.heldPath())
}

// Ended reports whether the machine has ended. One that is ending is not seen as Done until
// its memory has been freed, so this waits for that or for a sign of life.
func (in *Instance) Ended(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), guestTimeout)
	defer cancel()
	if !in.Held() || in.group.OOMKilled() {
		_ = in.await(ctx, in.ping) // it returns as soon as the machine is done
	}
	select {
	case <-in.Done():
		return true
	default:
		return false
	}
}

// Park lets a frozen sandbox wait for Resume, with its outlet shut. If cut is set,
// calls in flight are cut.
func (in *Instance) Park(cut bool) {
	in.outlet.Shut()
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
		in.connect()
		thaw = in.thaw
	}
	if err := thaw(ctx); err != nil {
		return err
	}
	return os.Remove(in.heldPath())
}

func (in *Instance) thaw(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	if err := in.machine.Thaw(ctx); err != nil {
		return err
	}
	// This lets go of what the guest holds, and ends the calls that were cut. A
	// guest that is slow to answer is not waited for, and not given up on either.
	refreshed := make(chan struct{})
	go func() {
		defer close(refreshed)
		ctx, cancel := context.WithTimeout(context.Background(), holdTimeout)
		defer cancel()
		_ = in.refresh(ctx, &guestpb.RefreshRequest{})
	}()
	select {
	case <-refreshed:
	case <-ctx.Done():
	}
	return nil
}
