package instance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/machine"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/stored"
)

const manifestFile = "manifest"

// A Snapshot is a machine, saved once and restored for each copy.
type Snapshot struct {
	Dir string
	*nodepb.Snapshot
}

// SnapshotName names all that a template's snapshot depends on, so that a change
// to any of it leads to a new one.
func (h *Host) SnapshotName(shape *directorypb.Shape) string {
	sum := sha256.New()
	fmt.Fprintln(sum, h.Platform().Describe(), h.images.Root, h.images.Guest,
		shape.Cpus, shape.MemoryMb, shape.DiskMb, shape.PreloadInterpreter)
	for _, path := range h.cfg.Runtime.Info().BootFiles {
		name, _ := machine.DescribeFile(path) // if it is missing, the boot says so
		fmt.Fprintln(sum, name)
	}
	return fmt.Sprintf("%.10x", sum.Sum(nil))
}

// Snapshot returns the snapshot of a booted template, and makes it first if need
// be. It is only a cache. Calls for the same shape must not overlap.
func (h *Host) Snapshot(ctx context.Context, shape *directorypb.Shape) (*Snapshot, error) {
	dir := h.path(snapshotsDir, h.SnapshotName(shape))
	if snapshot, err := readSnapshot(dir); err == nil {
		return snapshot, nil
	}
	in, err := h.Boot(ctx, shape)
	if err != nil {
		return nil, fmt.Errorf("booting: %w", err)
	}
	defer in.Destroy()
	in.transport.CloseIdleConnections()
	return in.snapshot(ctx, dir, nil)
}

// snapshot replaces dir with a snapshot that survives a power cut, or with nothing.
func (in *Instance) snapshot(ctx context.Context, dir string, env map[string]string) (_ *Snapshot, err error) {
	in.saving.Lock()
	defer in.saving.Unlock()
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()
	if err := errors.Join(ctx.Err(), os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	manifest := &nodepb.Snapshot{Format: nodepb.Format, Platform: in.host.Platform(), Images: in.images, Shape: in.shape, Env: env}
	if !in.host.cfg.Runtime.Info().SharesMemory {
		manifest.MemoryMb = in.MemoryMB()
	}
	in.snapshots.Add(1)
	err = in.machine.Snapshot(ctx, dir)
	in.snapshots.Add(1)
	if err != nil {
		return nil, err
	}
	if err := syncFiles(dir); err != nil {
		return nil, err
	}
	// Written last: a snapshot without it is incomplete.
	if err := stored.Write(filepath.Join(dir, manifestFile), manifest); err != nil {
		return nil, err
	}
	return &Snapshot{dir, manifest}, errors.Join(syncFile(dir), syncFile(filepath.Dir(dir)))
}

func syncFiles(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, syncFile(filepath.Join(dir, entry.Name())))
	}
	return err
}

func syncFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// PruneSnapshots removes the templates' snapshots that are not named in keep.
// Running copies are unharmed, since they hold their files.
func (h *Host) PruneSnapshots(keep map[string]bool) error { return h.prune(snapshotsDir, keep) }

// Discard makes the next call of Host.Snapshot start afresh.
func (s *Snapshot) Discard() error { return os.Remove(filepath.Join(s.Dir, manifestFile)) }
