package setup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/ids"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/tools/cli/progress"
	"skerry.dev/skerry/tools/server/assets"
)

// Folders in the asset dir, beside a link for each part. Their names are ours alone, since
// they are emptied, and an operator may choose a directory that has other files.
const (
	workDir  = ".skerry-work"
	partsDir = ".skerry-parts"
)

// An assetDir is the directory of prepared parts. Each part is a link to a folder that never
// changes, so one rename replaces all of its files, and no crash leaves a mixture.
type assetDir struct {
	dir  string
	lock *os.File
}

func openAssetDir(dir string) (*assetDir, error) {
	lock, err := lockAssetDir(dir)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s cannot be written to; run as root, with sudo", dir)
	case errors.Is(err, unix.EWOULDBLOCK):
		return nil, fmt.Errorf("another `skerry setup` is at work in %s; wait for it", dir)
	case err != nil:
		return nil, err
	}
	d := &assetDir{dir: dir, lock: lock}
	if err := errors.Join(d.sweep(), os.Mkdir(filepath.Join(dir, workDir), 0o700)); err != nil {
		d.lock.Close()
		return nil, err
	}
	return d, nil
}

func lockAssetDir(dir string) (*os.File, error) {
	parts := filepath.Join(dir, partsDir)
	// The gateway's user reads here, whatever root's umask is.
	for _, dir := range []string{dir, parts} {
		if err := mkdirPublic(dir); err != nil {
			return nil, err
		}
	}
	return stored.Lock(parts)
}

func mkdirPublic(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// stage returns a new, empty folder, which close removes unless it has been committed.
func (d *assetDir) stage() (string, error) { return os.MkdirTemp(filepath.Join(d.dir, workDir), "") }

// checkSpace refuses work that would fill the disk, which a node may be using.
func (d *assetDir) checkSpace(bytes int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(d.dir, &disk); err != nil {
		return err
	}
	if free := int64(disk.Bavail) * disk.Bsize; free < bytes {
		return fmt.Errorf("this needs %s in %s, which has %s free", progress.Size(bytes), d.dir, progress.Size(free))
	}
	return nil
}

// commit makes a staged folder the part.
func (d *assetDir) commit(part assets.Part, staged string) error {
	entries, err := os.ReadDir(staged)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := stored.Sync(filepath.Join(staged, entry.Name())); err != nil {
			return err
		}
	}
	if err := os.Chmod(staged, 0o755); err != nil {
		return err
	}
	if err := stored.Sync(staged); err != nil {
		return err
	}
	target := filepath.Join(partsDir, string(part)+"-"+ids.Random())
	if err := os.Rename(staged, filepath.Join(d.dir, target)); err != nil {
		return err
	}
	if err := stored.Sync(filepath.Join(d.dir, partsDir)); err != nil {
		return err
	}
	if err := renameio.Symlink(target, filepath.Join(d.dir, string(part))); err != nil {
		return fmt.Errorf("%w; move away what is there", err)
	}
	return stored.Sync(d.dir)
}

// sweep removes what was cut short, and parts that have been replaced. A running node
// has its image linked or open, so that can go. But a node runs Firecracker by its real path, so every
// release of Firecracker stays.
func (d *assetDir) sweep() error {
	entries, err := os.ReadDir(filepath.Join(d.dir, partsDir))
	for _, entry := range entries {
		part, _, _ := strings.Cut(entry.Name(), "-")
		folder := filepath.Join(partsDir, entry.Name())
		current, _ := os.Readlink(filepath.Join(d.dir, part))
		replaced := entry.IsDir() && folder != current
		if replaced && assets.Part(part) != assets.Firecracker {
			err = errors.Join(err, os.RemoveAll(filepath.Join(d.dir, folder)))
		}
	}
	return errors.Join(err, os.RemoveAll(filepath.Join(d.dir, workDir)))
}

func (d *assetDir) close() error { return errors.Join(d.sweep(), d.lock.Close()) }

// writeFile makes a new file of at most limit bytes, with exactly that mode, whatever the umask.
func writeFile(path string, mode fs.FileMode, from io.Reader, limit int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	n, err := io.Copy(f, io.LimitReader(from, limit+1))
	if n > limit {
		err = fmt.Errorf("%s is larger than %s", filepath.Base(path), progress.Size(limit))
	}
	return errors.Join(err, f.Chmod(mode), f.Close())
}

func writeText(dir, name, text string) error {
	return writeFile(filepath.Join(dir, name), 0o644, strings.NewReader(text+"\n"), int64(len(text))+1)
}
