package changes

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxEntries bounds the memory of a mark.
	maxEntries = 500_000
	// A directory can change twice within one tick of the clock and keep its
	// ctime, so a listing is reused only if it was read longer after that.
	settled = 20 * time.Millisecond
)

// A directory is a listing of one that has been written to. It never changes.
type directory struct {
	stamp   stamp
	settled bool
	entries []entry // by name
	// written holds the subdirectories that are not as in the image.
	written map[string]*directory
	// pristine holds the ctimes of those that are, to save looking there again.
	pristine map[string]int64
}

type stamp struct {
	inode uint64
	ctime int64
}

type entry struct {
	name  string
	inode uint64
	kind  uint8 // as in a dirent
}

// A scan is one walk of the root. Paths are relative to that.
type scan struct {
	ctx         context.Context
	root, image int
	device      uint64
	entries     int
	buffer      []byte
}

func (t *Tracker) newScan(ctx context.Context) (*scan, error) {
	var root unix.Stat_t
	err := unix.Fstat(t.root, &root)
	return &scan{ctx: ctx, root: t.root, image: t.image, device: root.Dev, buffer: make([]byte, 16<<10)}, err
}

// lstat reports false for a path that has gone, or is too long to name. It does not
// ask a volume that is mounted there, which is frozen during a snapshot.
func lstat(dir int, name string) (stat unix.Stat_t, ok bool) {
	var x unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, &x)
	return unix.Stat_t{
		Dev: unix.Mkdev(x.Dev_major, x.Dev_minor), Ino: x.Ino, Mode: uint32(x.Mode),
		Ctim: unix.Timespec{Sec: x.Ctime.Sec, Nsec: int64(x.Ctime.Nsec)},
	}, err == nil
}

// isPristine reports whether a file or directory is as in the image.
func (s *scan) isPristine(name string, stat *unix.Stat_t) bool {
	original, ok := lstat(s.image, name)
	return ok && original.Mode == stat.Mode && original.Ctim == stat.Ctim
}

// all lists the root, with the help of an earlier listing if there is one.
func (s *scan) all(earlier *directory) (*directory, error) {
	stat, _ := lstat(s.root, ".")
	return s.directory(".", &stat, earlier)
}

func (s *scan) directory(name string, stat *unix.Stat_t, earlier *directory) (_ *directory, err error) {
	d := &directory{stamp: stamp{stat.Ino, stat.Ctim.Nano()}, settled: time.Since(time.Unix(stat.Ctim.Unix())) > settled}
	if earlier == nil {
		earlier = &directory{}
	}
	same := earlier.settled && earlier.stamp == d.stamp
	d.entries = earlier.entries
	if !same {
		d.entries, err = s.list(s.root, name)
		if err != nil {
			return nil, err
		}
	}
	s.entries += len(d.entries)
	if s.entries > maxEntries {
		return nil, fmt.Errorf("there were over %d", maxEntries)
	}

	d.written = map[string]*directory{}
	d.pristine = map[string]int64{}
	for _, e := range d.entries {
		if e.kind != unix.DT_DIR {
			continue
		}
		child := path.Join(name, e.name)
		stat, ok := lstat(s.root, child)
		ctime, wasPristine := earlier.pristine[e.name]
		switch {
		case !ok || stat.Dev != s.device:
			d.written[e.name] = unlisted
		case wasPristine && ctime == stat.Ctim.Nano(),
			earlier.written[e.name] == nil && s.isPristine(child, &stat):
			d.pristine[e.name] = stat.Ctim.Nano()
		default:
			if d.written[e.name], err = s.directory(child, &stat, earlier.written[e.name]); err != nil {
				return nil, err
			}
		}
		same = same && d.written[e.name] == earlier.written[e.name]
	}
	if same {
		return earlier, s.ctx.Err()
	}
	return d, s.ctx.Err()
}

var (
	// nothing is the listing of what is not there.
	nothing = &directory{}
	// unlisted is that of a directory where another filesystem is mounted.
	unlisted = &directory{}
)

// list reads a directory under the descriptor dir. os.ReadDir would hide the inodes.
func (s *scan) list(dir int, name string) (entries []entry, _ error) {
	fd, err := unix.Openat(dir, name, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) || errors.Is(err, unix.ENOMEM) {
		return nil, fmt.Errorf("opening /%s: %w", name, err)
	}
	if err != nil {
		return nil, nil // it has gone meanwhile
	}
	defer unix.Close(fd)
	for len(entries) <= maxEntries {
		n, err := unix.Getdents(fd, s.buffer)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return nil, fmt.Errorf("reading /%s: %w", name, err)
		}
		if n <= 0 {
			break
		}
		// A dirent is an inode (8), an offset (8), its length (2), a kind (1) and a name.
		for records := s.buffer[:n]; len(records) > 0; {
			length := binary.NativeEndian.Uint16(records[16:])
			text, _, _ := bytes.Cut(records[19:length], []byte{0})
			if name := string(text); name != "." && name != ".." {
				entries = append(entries, entry{name, binary.NativeEndian.Uint64(records), records[18]})
			}
			records = records[length:]
		}
	}
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.name, b.name) })
	return entries, nil
}
