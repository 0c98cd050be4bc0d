package edits

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A file can change twice within one tick of the clock and keep its ctime, so that is relied on
// only if it was read longer after.
const settled = 20 * time.Millisecond

// A status is what stat says of a path.
type status struct {
	device, inode      uint64
	size, mtime, ctime int64
	uid, gid           uint32
	mode               uint16
	hasLinks           bool // it is a file with more than one name
	isSettled          bool
}

func (s *status) kind() uint16 { return s.mode & unix.S_IFMT }

func (s *status) hasContents() bool { return s.kind() == unix.S_IFREG || s.kind() == unix.S_IFLNK }

func (s *status) hasSameAccess(other *status) bool {
	return s.mode == other.mode && s.uid == other.uid && s.gid == other.gid
}

// lstat reports false for a path that has gone, or is too long to name. It does not ask a volume that
// is mounted there.
func lstat(dir int, path string) (status, bool) {
	var x unix.Statx_t
	if unix.Statx(dir, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, &x) != nil {
		return status{}, false
	}
	ctime := time.Unix(x.Ctime.Sec, int64(x.Ctime.Nsec))
	return status{
		device: unix.Mkdev(x.Dev_major, x.Dev_minor), inode: x.Ino,
		size: int64(x.Size), mtime: x.Mtime.Sec*1e9 + int64(x.Mtime.Nsec), ctime: ctime.UnixNano(),
		uid: x.Uid, gid: x.Gid, mode: x.Mode,
		hasLinks:  x.Nlink > 1 && x.Mode&unix.S_IFMT == unix.S_IFREG,
		isSettled: time.Since(ctime) > settled,
	}, true
}

// An entry is a name as it was when it was last checked.
type entry struct {
	status
	checksum uint64 // of its contents, or zero if they were not read
	kept     slot
	// below is nil unless it is a directory that has been written to, and has nothing mounted on it.
	below    *directory
	inImage  bool // it, and all under it, is as in the image
	isBinary bool
}

// A directory is one that has been written to.
type directory struct {
	prefix  string // its path from the root with a slash at the end, or empty for the root
	entries map[string]*entry
	watch   int
	checked status // by copiedUp
	isGone  bool
}

func newDirectory(path string) *directory {
	return &directory{prefix: strings.TrimPrefix(path+"/", "./"), entries: map[string]*entry{}}
}

func (d *directory) path() string { return cmp.Or(strings.TrimSuffix(d.prefix, "/"), ".") }

// list returns the names in a directory under the descriptor dir, or none if it has gone.
func list(dir int, path string) ([]string, error) {
	fd, err := unix.Openat(dir, path, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
		return nil, fmt.Errorf("opening a directory: %w", err)
	}
	if err != nil {
		return []string{}, nil
	}
	f := os.NewFile(uintptr(fd), "a directory")
	defer f.Close()
	names, err := f.Readdirnames(-1)
	if errors.Is(err, unix.ENOENT) {
		return []string{}, nil
	}
	return names, err
}

// Package managers fill these directories with many files that nobody edits.
var (
	installedNames = map[string]bool{
		"node_modules": true, "site-packages": true, "dist-packages": true, "__pycache__": true,
		".cache": true, ".npm": true, ".cargo": true, ".rustup": true, ".m2": true, ".git": true,
	}
	installedPrefixes = []string{"usr/lib/", "usr/share/", "usr/include/", "var/lib/", "var/cache/"}
)

// isInstalled reports whether a path comes last for the room in a report and in the spool.
func isInstalled(path string) bool {
	for name := range strings.SplitSeq(path, "/") {
		if installedNames[name] {
			return true
		}
	}
	for _, prefix := range installedPrefixes {
		if strings.HasPrefix(path, prefix) {
			return true
		}
	}
	return false
}
