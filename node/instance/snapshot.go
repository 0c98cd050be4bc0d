package instance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/stored"
)

const manifestFile = "manifest"

// A Snapshot is a booted template, saved once and restored for every sandbox.
// It is a cache: a node can always make it again.
type Snapshot struct {
	Dir   string
	Shape *directorypb.Shape
	// MemoryMB is what a copy uses before it has done anything.
	MemoryMB int64
}

// SnapshotName names all that a snapshot depends on, so that a change to any of
// it leads to a new one.
func (h *Host) SnapshotName(shape *directorypb.Shape) string {
	sum := sha256.New()
	fmt.Fprintln(sum, h.cfg.Runtime.Name(), h.cfg.Runtime.Version(),
		shape.Cpus, shape.MemoryMb, shape.DiskMb, shape.PreloadInterpreter)
	for _, image := range []*os.File{h.root, h.guest} {
		var stat unix.Stat_t
		_ = unix.Fstat(int(image.Fd()), &stat) // cannot fail on an open file
		fmt.Fprintln(sum, stat.Ino, stat.Size, stat.Mtim.Nano())
	}
	return fmt.Sprintf("%.10x", sum.Sum(nil))
}

// Snapshot returns the snapshot of a shape, and makes it first if need be.
// Calls for the same shape must not overlap.
func (h *Host) Snapshot(ctx context.Context, shape *directorypb.Shape) (*Snapshot, error) {
	dir := h.path(snapshotsDir, h.SnapshotName(shape))
	manifest := &nodepb.Snapshot{}
	if stored.Read(filepath.Join(dir, manifestFile), manifest, nodepb.Format) != nil {
		var err error
		if manifest, err = h.makeSnapshot(ctx, shape, dir); err != nil {
			return nil, errors.Join(err, os.RemoveAll(dir))
		}
	}
	return &Snapshot{Dir: dir, Shape: shape, MemoryMB: manifest.MemoryMb}, nil
}

func (h *Host) makeSnapshot(ctx context.Context, shape *directorypb.Shape, dir string) (*nodepb.Snapshot, error) {
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	in, err := h.boot(ctx, shape)
	if err != nil {
		return nil, fmt.Errorf("booting: %w", err)
	}
	defer in.Destroy()
	in.transport.CloseIdleConnections()

	manifest := &nodepb.Snapshot{
		Format: nodepb.Format, Runtime: h.cfg.Runtime.Name(), RuntimeVersion: h.cfg.Runtime.Version(),
		Shape: shape, MemoryMb: in.MemoryMB(),
	}
	if err := in.machine.Snapshot(ctx, dir); err != nil {
		return nil, err
	}
	if err := syncFiles(dir); err != nil {
		return nil, err
	}
	// Written last: a snapshot without it is incomplete.
	return manifest, stored.Write(filepath.Join(dir, manifestFile), manifest)
}

func syncFiles(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		f, err := os.Open(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// PruneSnapshots removes the snapshots that are not named in keep. Running
// copies are unharmed, since they hold their files open.
func (h *Host) PruneSnapshots(keep map[string]bool) error {
	entries, err := os.ReadDir(h.path(snapshotsDir))
	for _, entry := range entries {
		if !keep[entry.Name()] {
			err = errors.Join(err, os.RemoveAll(h.path(snapshotsDir, entry.Name())))
		}
	}
	return err
}

// Discard makes the next call of Host.Snapshot start afresh.
func (s *Snapshot) Discard() error { return os.Remove(filepath.Join(s.Dir, manifestFile)) }
