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

// Folders on a shelf, beside a link for each part. Their names are ours alone, since
// they are emptied, and an operator may choose a directory that has other files.
const (
	workDir  = ".skerry-work"
	partsDir = ".skerry-parts"
)

// A shelf is the directory of prepared parts. Each is a link to a folder that never
// changes, so one rename replaces all of its files, and no crash leaves a mixture.
type shelf struct {
	dir  string
	lock *os.File
}

func openShelf(dir string) (*shelf, error) {
	// The gateway's user reads here, whatever root's umask is.
	err := errors.Join(mkdirPublic(dir), mkdirPublic(filepath.Join(dir, partsDir)))
	s := &shelf{dir: dir}
	if err == nil {
		s.lock, err = stored.Lock(filepath.Join(dir, partsDir))
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%s cannot be written to; run as root, with sudo", dir)
	case errors.Is(err, unix.EWOULDBLOCK):
		return nil, fmt.Errorf("another `skerry setup` is at work in %s; wait for it", dir)
	case err != nil:
		return nil, err
	}
	if err := errors.Join(s.sweep(), os.Mkdir(filepath.Join(dir, workDir), 0o700)); err != nil {
		s.lock.Close()
		return nil, err
	}
	return s, nil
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

// stage returns a new, empty folder, which goes when the shelf is closed.
func (s *shelf) stage() (string, error) { return os.MkdirTemp(filepath.Join(s.dir, workDir), "") }

// need refuses work that would fill the disk, which a node may be using.
func (s *shelf) need(bytes int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(s.dir, &disk); err != nil {
		return err
	}
	if free := int64(disk.Bavail) * disk.Bsize; free < bytes {
		return fmt.Errorf("this needs %s in %s, which has %s free", progress.Size(bytes), s.dir, progress.Size(free))
	}
	return nil
}

// commit makes a staged folder the part.
func (s *shelf) commit(part assets.Part, staged string) error {
	entries, err := os.ReadDir(staged)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := stored.Sync(filepath.Join(staged, entry.Name())); err != nil {
			return err
		}
	}
	target := filepath.Join(partsDir, string(part)+"-"+ids.Random())
	if err := errors.Join(os.Chmod(staged, 0o755), stored.Sync(staged)); err != nil {
		return err
	}
	if err := errors.Join(os.Rename(staged, filepath.Join(s.dir, target)), stored.Sync(filepath.Join(s.dir, partsDir))); err != nil {
		return err
	}
	if err := renameio.Symlink(target, filepath.Join(s.dir, string(part))); err != nil {
		return fmt.Errorf("%w; move away what is there", err)
	}
	return stored.Sync(s.dir)
}

// sweep removes what was cut short, and parts that have been replaced. A running node
// has its image linked or open. It runs Firecracker by its real path, so those all stay.
func (s *shelf) sweep() error {
	entries, err := os.ReadDir(filepath.Join(s.dir, partsDir))
	for _, entry := range entries {
		part, _, _ := strings.Cut(entry.Name(), "-")
		folder := filepath.Join(partsDir, entry.Name())
		if current, _ := os.Readlink(filepath.Join(s.dir, part)); entry.IsDir() && current != folder && assets.Part(part) != assets.Firecracker {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, folder)))
		}
	}
	return errors.Join(err, os.RemoveAll(filepath.Join(s.dir, workDir)))
}

func (s *shelf) close() error { return errors.Join(s.sweep(), s.lock.Close()) }

// writeFile makes a new file of at most limit bytes, with that very mode.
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
