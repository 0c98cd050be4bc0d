package instance

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skerry.dev/skerry/node/host/diskspace"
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
	if s.Spec.IsIsolate() {
		return machine.PlainFiles(s.Dir)
	}
	files, err := h.kept.Runtime(s.Platform.GetVersion()).Files(s.Dir)
	delete(files, manifestFile)
	return files, err
}

// LoadsOnDemand reports whether a snapshot can be restored before its layers are complete.
func (h *Host) LoadsOnDemand(s *nodepb.Snapshot) bool {
	rt, err := h.kept.RuntimeFor(s)
	return err == nil && !s.GetDiskOnly() && !s.GetSpec().IsIsolate() && rt.Info().LoadsOnDemand
}

// SnapshotName names all that a template's snapshot depends on, so that a change
// to any of it leads to a new one.
func (h *Host) SnapshotName(spec *directorypb.MachineSpec) string {
	sum := sha256.New()
	root, _ := h.kept.RootFor(spec) // without one, Boot fails
	bootFiles := machine.DescribeFiles(h.cfg.Runtime.Info().BootFiles)
	fmt.Fprintln(sum, h.Platform().Describe(), root, h.kept.Installed().Guest, bootFiles,
		spec.Cpus, spec.MemoryMb, spec.DiskMb, spec.PreloadInterpreter)
	fmt.Fprint(sum, spec.Image.GetId())
	sum.Write(h.egress.GuestRoots())
	return fmt.Sprintf("%.10x", sum.Sum(nil))
}

// FindSnapshot returns the snapshot of a booted template, if that has been made.
func (h *Host) FindSnapshot(spec *directorypb.MachineSpec) (*Snapshot, error) {
	return readSnapshot(h.path(snapshotsDir, h.SnapshotName(spec)))
}

func readSnapshot(dir string) (*Snapshot, error) {
	s := &Snapshot{Dir: dir, Snapshot: &nodepb.Snapshot{}}
	return s, stored.Read(filepath.Join(s.Dir, manifestFile), s.Snapshot, nodepb.Format)
}

// Snapshot is FindSnapshot, but makes it first if need be. It is only a cache.
// Calls for the same spec must not overlap.
func (h *Host) Snapshot(ctx context.Context, spec *directorypb.MachineSpec) (*Snapshot, error) {
	return h.snapshotAfter(ctx, spec, func(*Instance) error { return nil })
}

func (h *Host) snapshotAfter(
	ctx context.Context, spec *directorypb.MachineSpec, start func(*Instance) error,
) (*Snapshot, error) {
	s, err := h.FindSnapshot(spec)
	if err == nil {
		return s, nil
	}
	if errors.Is(err, stored.ErrLater) {
		return nil, err
	}
	in, err := h.Boot(ctx, spec)
	if err != nil {
		return nil, fmt.Errorf("booting: %w", err)
	}
	defer in.Destroy()
	if err := start(in); err != nil {
		return nil, err
	}
	if err := writeTemplate(ctx, in, s); err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.Dir))
	}
	return s, nil
}

// writeTemplate saves an instance as s, so that it outlasts a crash.
func writeTemplate(ctx context.Context, in *Instance, s *Snapshot) error {
	if err := saveTemplate(ctx, in, s); err != nil {
		return err
	}
	if _, shares := in.machine.(machine.Sharer); shares && in.spec.PreloadInterpreter {
		// Do what each copy will do first, and save again. A restore then copies the pages that
		// this wrote all at once, and takes no fault for each.
		if err := in.guest.Individualise(ctx, &guestpb.RefreshRequest{WarmUp: true}); err != nil {
			return err
		}
		if err := saveTemplate(ctx, in, s); err != nil {
			return err
		}
	}
	if err := syncFiles(s.Dir); err != nil {
		return err
	}
	// Written last: a snapshot without it is incomplete.
	return stored.Write(filepath.Join(s.Dir, manifestFile), s.Snapshot)
}

// saveTemplate replaces what s has.
func saveTemplate(ctx context.Context, in *Instance, s *Snapshot) error {
	in.guest.CloseIdle()
	if err := errors.Join(os.RemoveAll(s.Dir), os.Mkdir(s.Dir, 0o700)); err != nil {
		return err
	}
	bytes := in.SnapshotBytes(machine.SnapshotOptions{})
	release, err := in.host.Disk().Claim(diskspace.Claim{Bytes: bytes, Written: diskspace.Filling(s.Dir)})
	if err != nil {
		return err
	}
	defer release()
	saving, err := beginSave(ctx, in, s.Dir, SaveOptions{})
	if err != nil {
		return err
	}
	s.Snapshot, err = saving.write(ctx)
	return err
}

func syncFiles(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, stored.Sync(filepath.Join(dir, entry.Name())))
	}
	return err
}

// SnapshotNames lists the templates' snapshots that are on the disk, whole or not.
func (h *Host) SnapshotNames() (names []string, _ error) {
	entries, err := os.ReadDir(h.path(snapshotsDir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

// RemoveSnapshot removes a template's snapshot. Running copies are unharmed, since they have their
// own links to the files.
func (h *Host) RemoveSnapshot(name string) error { return os.RemoveAll(h.path(snapshotsDir, name)) }

// Discard makes the next call of Host.Snapshot start afresh.
func (s *Snapshot) Discard() error { return os.Remove(filepath.Join(s.Dir, manifestFile)) }
