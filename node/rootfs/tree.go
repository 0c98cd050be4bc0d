// Package rootfs turns layers of tar into the erofs image that a sandbox boots from.
//
// Layers come from strangers' registries and from guests. They are never unpacked:
// a Tree is only an index in memory, whose files point into the layers. So no name
// or link in them can reach the host's files.
package rootfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxName  = 255
	maxPath  = 4095
	maxLinks = 40
	// maxIndexBytes bounds a Tree's memory, which allows about a million files.
	maxIndexBytes = 256 << 20
	inodeBytes    = 200
)

var errTooMany = errors.New("it has too many files: the limit is about a million")

// An inode is shared by its hard links.
type inode struct {
	mode     uint32 // with the type, as stat has it
	uid, gid uint32
	modified time.Time
	data     *io.SectionReader // of a file
	target   string            // of a symbolic link
	children map[string]*inode // of a directory
	layer    int               // the last that has named it
}

func (n *inode) is(kind uint32) bool { return n != nil && n.mode&unix.S_IFMT == kind }

// A Tree is a filesystem. What it has been given to read from must stay open while it is used.
type Tree struct {
	root    *inode
	layer   int
	bytes   int // of memory, roughly
	version int
}

// New returns an empty Tree.
func New() *Tree {
	t := &Tree{}
	t.root = t.newDirectory(0o755)
	return t
}

// Version rises with each change.
func (t *Tree) Version() int { return t.version }

// Clone returns a Tree with the same files, which changes on its own.
func (t *Tree) Clone() *Tree {
	clone := *t
	clone.root = t.root.clone(map[*inode]*inode{})
	return &clone
}

func (n *inode) clone(clones map[*inode]*inode) *inode {
	if clones[n] == nil {
		clone := *n
		clones[n] = &clone
		clone.children = maps.Clone(n.children)
		for name, child := range clone.children {
			clone.children[name] = child.clone(clones)
		}
	}
	return clones[n]
}

func (t *Tree) newDirectory(permissions uint32) *inode {
	return &inode{
		mode: unix.S_IFDIR | permissions, modified: time.Unix(0, 0), children: map[string]*inode{}, layer: t.layer,
	}
}

// link gives n a name in a directory. A directory that replaces another keeps its files.
func (t *Tree) link(dir *inode, name string, n *inode) error {
	t.bytes += inodeBytes + len(name) + len(n.target)
	if t.bytes > maxIndexBytes {
		return errTooMany
	}
	if len(name) > maxName || len(n.target) > maxPath || strings.Contains(name+n.target, "\x00") {
		return errors.New("a name is too long, or has a NUL in it")
	}
	if old := dir.children[name]; old.is(unix.S_IFDIR) && n.is(unix.S_IFDIR) {
		n.children = old.children
	}
	n.layer = t.layer
	dir.children[strings.Clone(name)] = n
	return nil
}

// resolve follows a path as a process inside would, so that neither ".." nor a link
// leads above the root. With create, it makes the directories that are missing.
func (t *Tree) resolve(name string, create bool) (*inode, error) {
	stack := []*inode{t.root}
	rest := strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		dir, part := stack[len(stack)-1], rest[0]
		rest = rest[1:]
		switch {
		case !dir.is(unix.S_IFDIR):
			return nil, unix.ENOTDIR
		case part == "" || part == ".":
			continue
		case part == "..":
			stack = stack[:max(1, len(stack)-1)]
			continue
		case len(stack) > maxPath/2:
			return nil, unix.ENAMETOOLONG
		}
		n := dir.children[part]
		switch {
		case n == nil && !create:
			return nil, fs.ErrNotExist
		case n == nil:
			n = t.newDirectory(0o755)
			if err := t.link(dir, part, n); err != nil {
				return nil, err
			}
		case n.is(unix.S_IFLNK):
			links++
			if links > maxLinks {
				return nil, unix.ELOOP
			}
			if path.IsAbs(n.target) {
				stack = stack[:1]
			}
			rest = append(strings.Split(n.target, "/"), rest...)
			continue
		case create:
			n.layer = t.layer
		}
		stack = append(stack, n)
	}
	return stack[len(stack)-1], nil
}

// parent returns the directory of a path, and its last part.
func (t *Tree) parent(name string, create bool) (dir *inode, base string, err error) {
	above, base := path.Split(path.Clean("/" + name))
	dir, err = t.resolve(above, create) // its last slash makes it a directory
	return dir, base, err
}

// Exists follows links.
func (t *Tree) Exists(name string) bool {
	_, err := t.resolve(name, false)
	return err == nil
}

// Open returns the contents of a file. It follows links.
func (t *Tree) Open(name string) (*io.SectionReader, error) {
	n, err := t.resolve(name, false)
	if err == nil && !n.is(unix.S_IFREG) {
		err = errors.New("not a regular file")
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return io.NewSectionReader(n.data, 0, n.data.Size()), nil
}

// ReadFile refuses a file of more than limit bytes.
func (t *Tree) ReadFile(name string, limit int64) ([]byte, error) {
	r, err := t.Open(name)
	if err != nil {
		return nil, err
	}
	if r.Size() > limit {
		return nil, fmt.Errorf("%s has more than %d bytes", name, limit)
	}
	return io.ReadAll(r)
}

// Names returns those in a directory, in no order, or none if there is no such directory.
func (t *Tree) Names(dir string) (names []string) {
	if n, err := t.resolve(dir, false); err == nil {
		for name := range n.children {
			names = append(names, name)
		}
	}
	return names
}

// Attributes are those of a new file or directory.
type Attributes struct{ Permissions, UID, GID uint32 }

// WriteFile replaces whatever has that name.
func (t *Tree) WriteFile(name string, data []byte, a Attributes) error {
	contents := io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	n := &inode{mode: unix.S_IFREG | a.Permissions, uid: a.UID, gid: a.GID, modified: time.Unix(0, 0), data: contents}
	return t.put(name, n)
}

// Mkdir replaces anything but a directory, and gives that the attributes.
func (t *Tree) Mkdir(name string, a Attributes) error {
	dir := t.newDirectory(a.Permissions)
	dir.uid, dir.gid = a.UID, a.GID
	return t.put(name, dir)
}

func (t *Tree) put(name string, n *inode) error {
	t.version++
	dir, base, err := t.parent(name, true)
	switch {
	case err != nil:
	case base != "":
		err = t.link(dir, base, n)
	case n.is(unix.S_IFDIR):
		n.children = t.root.children
		t.root = n
	default:
		err = errors.New("the root has to be a directory")
	}
	if err != nil {
		return fmt.Errorf("%.200q: %w", name, err)
	}
	return nil
}
