package steps

import (
	"archive/tar"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/buildpb"
)

// A record is what a file was when the last layer was taken.
type record struct {
	stamp    stamp
	children map[string]*record // of a directory
}

// A stamp changes with a file's contents or attributes.
type stamp struct {
	inode                   uint64
	size, changed, modified int64
	mode, uid, gid          uint32
}

// Layers serves buildpb.LayerPath. It looks at every file each time: a build can move
// a directory into another's place, and change no time of what is inside.
type Layers struct {
	// Root is a directory. What is mounted under it is left out.
	Root string

	mu   sync.Mutex
	last *record
}

func (l *Layers) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	reply(w, func() error { return l.Take(w) })
}

// Take writes what has changed since it was last called. The first call writes an empty layer.
func (l *Layers) Take(to io.Writer) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var stat unix.Stat_t
	if err := unix.Stat(l.Root, &stat); err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(to, 256<<10)
	w := &walk{
		Writer: tar.NewWriter(buffered), root: l.Root, device: stat.Dev,
		quiet: l.last == nil, linked: map[[2]uint64]string{},
	}
	now, err := w.visit(".", &stat, l.last)
	if err != nil {
		return err
	}
	l.last = now
	time.Sleep(10 * time.Millisecond) // files' times move in ticks, and the next change needs a later one
	return errors.Join(w.Close(), buffered.Flush())
}

type walk struct {
	*tar.Writer
	root   string
	device uint64
	quiet  bool
	linked map[[2]uint64]string // the first names of files that have several
}

// visit takes nil for what is new.
func (w *walk) visit(name string, stat *unix.Stat_t, was *record) (_ *record, err error) {
	now := &record{stamp: stamp{stat.Ino, stat.Size, stat.Ctim.Nano(), stat.Mtim.Nano(), stat.Mode, stat.Uid, stat.Gid}}
	isDirectory := stat.Mode&unix.S_IFMT == unix.S_IFDIR
	if isDirectory && stat.Dev != w.device {
		return was, nil
	}
	if isDirectory { // an overlay numbers these anew as it pleases
		now.stamp.inode = 0
	}
	if was == nil {
		was = &record{}
	}
	if !w.quiet && now.stamp != was.stamp {
		if err := w.add(name, stat); err != nil {
			return nil, err
		}
	}
	if isDirectory {
		now.children, err = w.visitChildren(name, was.children)
	}
	return now, err
}

func (w *walk) visitChildren(name string, were map[string]*record) (map[string]*record, error) {
	dir, err := os.Open(path.Join(w.root, name))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	children := make(map[string]*record, len(names))
	for _, child := range names {
		var stat unix.Stat_t
		if err := unix.Fstatat(int(dir.Fd()), child, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return nil, &fs.PathError{Op: "stat", Path: path.Join("/", name, child), Err: err}
		}
		children[child], err = w.visit(path.Join(name, child), &stat, were[child])
		if err != nil {
			return nil, err
		}
	}
	for child := range were {
		if _, kept := children[child]; !kept {
			if err := w.WriteHeader(whiteout(name, child)); err != nil {
				return nil, err
			}
		}
	}
	return children, nil
}

// whiteout returns the entry that removes a name from a directory.
func whiteout(dir, name string) *tar.Header {
	return &tar.Header{Typeflag: tar.TypeReg, Name: path.Join(dir, buildpb.WhiteoutPrefix+name)}
}

func (w *walk) add(name string, stat *unix.Stat_t) (err error) {
	// The time is cut here. The writer would round it, and Python's caches go by whole seconds.
	h := &tar.Header{
		Name: name, Mode: int64(stat.Mode & 0o7777), Uid: int(stat.Uid), Gid: int(stat.Gid),
		ModTime: time.Unix(stat.Mtim.Sec, 0),
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		h.Typeflag = tar.TypeDir
	case unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	case unix.S_IFLNK:
		h.Typeflag = tar.TypeSymlink
		h.Linkname, err = os.Readlink(path.Join(w.root, name))
	case unix.S_IFREG:
		file := [2]uint64{stat.Dev, stat.Ino}
		h.Linkname = w.linked[file]
		if h.Linkname != "" {
			h.Typeflag = tar.TypeLink
			break
		}
		if stat.Nlink > 1 {
			w.linked[file] = name
		}
		h.Typeflag = tar.TypeReg
		h.Size = stat.Size
		return w.addFile(h)
	default: // an image holds no sockets or devices, but one may have replaced a file
		h = whiteout(path.Dir(name), path.Base(name))
	}
	if err != nil {
		return err
	}
	return w.WriteHeader(h)
}

func (w *walk) addFile(h *tar.Header) error {
	f, err := os.Open(path.Join(w.root, h.Name))
	if err != nil {
		return err
	}
	defer f.Close()
	if err = w.WriteHeader(h); err == nil {
		_, err = io.CopyN(w, f, h.Size)
	}
	return err
}
