package instance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
)

const manifestFile = "manifest"

// A Snapshot is a machine, saved once and restored for each copy.
type Snapshot struct {
	Dir string
	*nodepb.Snapshot
}

// Files names a snapshot's files, each with its sparse layers.
func (h *Host) Files(s *Snapshot) (map[string][]string, error) {
	files, err := h.runtimeOf(s.Platform.GetVersion()).Files(s.Dir)
	delete(files, manifestFile)
	return files, err
}

// SnapshotName names all that a template's snapshot depends on, so that a change
// to any of it leads to a new one.
func (h *Host) SnapshotName(shape *directorypb.MachineSpec) string {
	sum := sha256.New()
	fmt.Fprintln(sum, h.Platform().Describe(), h.images.Root, h.images.Guest, machine.DescribeFiles(h.cfg.Runtime.Info().BootFiles),
		shape.Cpus, shape.MemoryMb, shape.DiskMb, shape.PreloadInterpreter)
	fmt.Fprint(sum, shape.Image.GetId())
	sum.Write(h.egress.GuestRoots())
	return fmt.Sprintf("%.10x", sum.Sum(nil))
}

// FindSnapshot returns the snapshot of a booted template, if that has been made.
func (h *Host) FindSnapshot(shape *directorypb.MachineSpec) (*Snapshot, error) {
	return readSnapshot(h.path(snapshotsDir, h.SnapshotName(shape)))
}

func readSnapshot(dir string) (*Snapshot, error) {
	s := &Snapshot{Dir: dir, Snapshot: &nodepb.Snapshot{}}
	return s, stored.Read(filepath.Join(s.Dir, manifestFile), s.Snapshot, nodepb.Format)
}

// Snapshot is FindSnapshot, but makes it first if need be. It is only a cache.
// Calls for the same shape must not overlap.
func (h *Host) Snapshot(ctx context.Context, shape *directorypb.MachineSpec) (*Snapshot, error) {
	return h.snapshotAfter(ctx, shape, func(*Instance) error { return nil })
}

func (h *Host) snapshotAfter(ctx context.Context, shape *directorypb.MachineSpec, start func(*Instance) error) (*Snapshot, error) {
	s, err := h.FindSnapshot(shape)
	if err == nil {
		return s, nil
	}
	if errors.Is(err, stored.ErrLater) {
		return nil, err
	}
	in, err := h.Boot(ctx, shape)
	if err != nil {
		return nil, fmt.Errorf("booting: %w", err)
	}
	defer in.Destroy()
	if err := start(in); err != nil {
		return nil, err
	}
	err = in.saveTemplate(ctx, s)
	if _, shares := in.machine.(machine.Sharer); err == nil && shares && shape.PreloadInterpreter {
		err = in.recordFirstWrites(ctx, s)
	}
	if err == nil {
		err = syncFiles(s.Dir)
	}
	if err == nil { // written last: a snapshot without it is incomplete
		err = stored.Write(filepath.Join(s.Dir, manifestFile), s.Snapshot)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.Dir))
	}
	return s, nil
}

// saveTemplate replaces what s has.
func (in *Instance) saveTemplate(ctx context.Context, s *Snapshot) (err error) {
	in.guest.Load().transport.CloseIdleConnections()
	if err := errors.Join(os.RemoveAll(s.Dir), os.Mkdir(s.Dir, 0o700)); err != nil {
		return err
	}
	s.Snapshot, err = in.snapshot(ctx, s.Dir, machine.SnapshotOptions{})
	return err
}

// recordFirstWrites does what each copy will do first, and saves the template again. A
// restore then copies the pages that this wrote all at once, and takes no fault for each.
func (in *Instance) recordFirstWrites(ctx context.Context, s *Snapshot) error {
	if err := in.individualise(ctx, &guestpb.RefreshRequest{WarmUp: true}); err != nil {
		return err
	}
	return in.saveTemplate(ctx, s)
}

func syncFiles(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, stored.Sync(filepath.Join(dir, entry.Name())))
	}
	return err
}

// PruneSnapshots removes the templates' snapshots that are not named in keep.
// Running copies are unharmed, since they hold their files.
func (h *Host) PruneSnapshots(keep map[string]bool) error { return h.prune(snapshotsDir, keep) }

// Discard makes the next call of Host.Snapshot start afresh.
func (s *Snapshot) Discard() error { return os.Remove(filepath.Join(s.Dir, manifestFile)) }
