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

// asInImage is the record of a file, or of a whole directory, that is still the image's own.
var asInImage = &record{}

// Layers serves buildpb.LayerPath. What is mounted under the root is left out.
//
// It visits only the directories that have been written to. The root is an overlay: a write
// copies up every directory above it, which gives them another ctime than the image's.
type Layers struct {
	// Root and Image are descriptors of the overlay, and of its lower layer.
	Root, Image int
	// IsMoved tells whether the overlay shows one of the image's directories under a new name,
	// without having copied what is in it.
	IsMoved func(name string) bool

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
	was := l.last
	if was == nil {
		was, to = asInImage, io.Discard
	}
	now, err := l.write(to, was)
	if err != nil {
		return err
	}
	l.last = now
	time.Sleep(10 * time.Millisecond) // files' times move in ticks, and the next change needs a later one
	return nil
}

// write returns the root's new record.
func (l *Layers) write(to io.Writer, was *record) (*record, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(l.Root, &stat); err != nil {
		return nil, err
	}
	buffered := bufio.NewWriterSize(to, 256<<10)
	w := &walk{Writer: tar.NewWriter(buffered), layers: l, device: stat.Dev, linked: map[fileID]string{}}
	now, err := w.visit(".", &stat, was, false)
	if err != nil {
		return nil, err
	}
	// A moved directory gives a file a new name, and changes no time of its other names.
	for _, twin := range w.unchangedLinks {
		if w.linked[idOf(&twin.stat)] != "" {
			err = errors.Join(err, w.add(twin.name, &twin.stat))
		}
	}
	return now, errors.Join(err, w.Close(), buffered.Flush())
}

type fileID struct{ device, inode uint64 }

func idOf(stat *unix.Stat_t) fileID { return fileID{stat.Dev, stat.Ino} }

type namedFile struct {
	name string
	stat unix.Stat_t
}

type walk struct {
	*tar.Writer
	layers *Layers
	device uint64
	// linked has the first name in this layer of each file that has several.
	linked         map[fileID]string
	unchangedLinks []namedFile
}

func isDirectory(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

// visit takes nil for what is new. Under a directory that has been moved, a file that looks
// like the image's may be another.
func (w *walk) visit(name string, stat *unix.Stat_t, was *record, moved bool) (_ *record, err error) {
	now := &record{stamp: stamp{stat.Ino, stat.Size, stat.Ctim.Nano(), stat.Mtim.Nano(), stat.Mode, stat.Uid, stat.Gid}}
	if isDirectory(stat) && stat.Dev != w.device {
		return was, nil
	}
	if isDirectory(stat) { // an overlay numbers these anew as it pleases
		now.stamp.inode = 0
	}
	if was == asInImage {
		was, err = w.readImage(name, stat, moved)
	}
	switch {
	case err != nil:
		return nil, err
	case was == asInImage && isDirectory(stat):
		return asInImage, nil
	case was == asInImage:
		was = now
	case was == nil:
		was = &record{}
	}
	if now.stamp != was.stamp {
		err = w.add(name, stat)
	} else if stat.Nlink > 1 && stat.Mode&unix.S_IFMT == unix.S_IFREG {
		w.unchangedLinks = append(w.unchangedLinks, namedFile{name, *stat})
	}
	if err == nil && isDirectory(stat) {
		moved = moved || w.layers.IsMoved(name)
		now.children, err = w.visitChildren(name, was.children, moved)
	}
	return now, err
}

// readImage returns asInImage if a file is still that, or else a record of what it has replaced.
func (w *walk) readImage(name string, stat *unix.Stat_t, moved bool) (*record, error) {
	var original unix.Stat_t
	if err := unix.Fstatat(w.layers.Image, name, &original, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, &fs.PathError{Op: "stat in the image", Path: path.Join("/", name), Err: err}
	}
	if !moved && original.Mode == stat.Mode && original.Ctim == stat.Ctim {
		return asInImage, nil
	}
	was := &record{}
	if !isDirectory(&original) || !isDirectory(stat) {
		return was, nil
	}
	dir, err := openAt(w.layers.Image, name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	was.children = make(map[string]*record, len(names))
	for _, child := range names {
		was.children[child] = asInImage
	}
	return was, err
}

func openAt(dir int, name string) (*os.File, error) {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path.Join("/", name), Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (w *walk) visitChildren(name string, were map[string]*record, moved bool) (map[string]*record, error) {
	dir, err := openAt(w.layers.Root, name)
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
		children[child], err = w.visit(path.Join(name, child), &stat, were[child], moved)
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
		h.Linkname, err = readlinkAt(w.layers.Root, name)
	case unix.S_IFREG:
		file := idOf(stat)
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
	f, err := openAt(w.layers.Root, h.Name)
	if err != nil {
		return err
	}
	defer f.Close()
	// As in Docker, this is the only extended attribute that a layer keeps. Few files have it.
	var capabilities [64]byte
	if n, err := unix.Fgetxattr(int(f.Fd()), buildpb.CapabilityAttribute, capabilities[:]); err == nil {
		h.PAXRecords = map[string]string{buildpb.CapabilityRecord: string(capabilities[:n])}
	}
	if err = w.WriteHeader(h); err == nil {
		_, err = io.CopyN(w, f, h.Size)
	}
	return err
}

func readlinkAt(dir int, name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, target[:])
	return string(target[:max(n, 0)]), err
}
