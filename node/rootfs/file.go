package rootfs

import (
	"archive/tar"
	"io"
	"io/fs"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/buildpb"
)

// A File is a view of a file, a directory or a link, for copying it out of a Tree. The names of
// one file give equal Files.
type File struct {
	n *inode
	t *Tree // nil if it is in none
}

// NewFile returns a regular file of root's, which is in no Tree.
func NewFile(data *io.SectionReader, permissions uint32, modified time.Time) File {
	return File{n: &inode{mode: unix.S_IFREG | permissions, data: data, modified: modified}}
}

// IndexBytes is roughly the memory that the tree takes.
func (t *Tree) IndexBytes() int { return t.bytes }

// Stat follows links.
func (t *Tree) Stat(name string) File {
	n, _ := t.resolve(name, false) // it is nil after an error
	return File{n, t}
}

// Lstat follows all links but one at the end of the name.
func (t *Tree) Lstat(name string) File {
	dir, base, err := t.parent(name, false)
	if err != nil || base == "" {
		return File{dir, t}
	}
	return File{t.children(dir)[base].inode, t}
}

// RealPath returns the absolute name that has no links in it. The file need not exist.
func (t *Tree) RealPath(name string) (string, error) {
	resolved, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		n := t.Lstat(next).n
		switch {
		case len(next) > maxPath:
			return "", &fs.PathError{Op: "resolve", Path: name, Err: unix.ENAMETOOLONG}
		case !n.is(unix.S_IFLNK):
			resolved = next
			continue
		case links == maxLinks:
			return "", &fs.PathError{Op: "resolve", Path: name, Err: unix.ELOOP}
		case path.IsAbs(n.target):
			resolved = "/"
		}
		links++
		rest = append(strings.Split(n.target, "/"), rest...)
	}
	return resolved, nil
}

// Exists is false of what Stat and Lstat return for a name that leads nowhere.
func (f File) Exists() bool { return f.n != nil }

// IsDir is false of a link to a directory.
func (f File) IsDir() bool { return f.n.is(unix.S_IFDIR) }

// IsRegular is false of a link to a regular file.
func (f File) IsRegular() bool { return f.n.is(unix.S_IFREG) }

// Err reports whether a directory of the file's tree could not be read, and has looked empty.
func (f File) Err() error {
	if f.t == nil {
		return nil
	}
	return f.t.err
}

// Children visits what is in a directory, in the order of names.
func (f File) Children() iter.Seq2[string, File] {
	return func(yield func(string, File) bool) {
		if !f.IsDir() {
			return
		}
		children := f.t.children(f.n)
		for _, name := range slices.Sorted(maps.Keys(children)) {
			if !yield(name, File{children[name].inode, f.t}) {
				return
			}
		}
	}
}

// Open returns the contents of a regular file.
func (f File) Open() *io.SectionReader { return io.NewSectionReader(f.n.data, 0, f.n.data.Size()) }

var tarTypes = map[uint32]byte{
	unix.S_IFREG: tar.TypeReg, unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink, unix.S_IFIFO: tar.TypeFifo,
}

// Header describes the file under a name, as Apply would read it.
func (f File) Header(name string) *tar.Header {
	n := f.n
	h := &tar.Header{
		Typeflag: tarTypes[n.mode&unix.S_IFMT], Name: name, Linkname: n.target,
		Mode: int64(n.mode & 0o7777), Uid: int(n.uid), Gid: int(n.gid), ModTime: n.modified.Truncate(time.Second),
	}
	if f.IsRegular() {
		h.Size = n.data.Size()
	}
	if n.capability != "" {
		h.PAXRecords = map[string]string{buildpb.CapabilityRecord: n.capability}
	}
	return h
}
