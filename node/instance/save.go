package instance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/region/stored"
)

// spareDiskMB is left for running sandboxes by a snapshot.
const spareDiskMB = 1024

// Save snapshots a user's sandbox, which keeps running. env is recorded for its copies.
func (in *Instance) Save(ctx context.Context, id string, env map[string]string) (*Snapshot, error) {
	h := in.host
	var fs unix.Statfs_t
	if err := unix.Statfs(h.cfg.Dir, &fs); err != nil {
		return nil, err
	} else if free := int64(fs.Bavail) * fs.Bsize >> 20; free < in.MemoryMB()+spareDiskMB {
		return nil, fmt.Errorf("its node has only %d MB of free disk", free)
	}
	if err := h.keepImages(in.images); err != nil {
		return nil, err
	}
	return in.snapshot(ctx, h.path(savedDir, id), env)
}

// loadSaved returns users' snapshots by ID, and removes those that were cut short.
func (h *Host) loadSaved() (map[string]*Snapshot, error) {
	entries, err := os.ReadDir(h.path(savedDir))
	if err != nil {
		return nil, err
	}
	saved := map[string]*Snapshot{}
	for _, entry := range entries {
		s, err := readSnapshot(h.path(savedDir, entry.Name()))
		if errors.Is(err, os.ErrNotExist) {
			err = os.RemoveAll(h.path(savedDir, entry.Name()))
		} else {
			saved[entry.Name()] = s
		}
		if err != nil {
			return nil, err
		}
	}
	return saved, nil
}

func readSnapshot(dir string) (*Snapshot, error) {
	s := &Snapshot{Dir: dir, Snapshot: &nodepb.Snapshot{}}
	return s, stored.Read(filepath.Join(dir, manifestFile), s.Snapshot, nodepb.Format)
}

// Retire takes a snapshot out of use, and returns what frees its files, which
// is slow. Copies of it keep running.
func (s *Snapshot) Retire() (remove func() error, err error) {
	if err := s.Discard(); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	aside := s.Dir + "." + ids.Random()
	if err := os.Rename(s.Dir, aside); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	return func() error { return os.RemoveAll(aside) }, nil
}
