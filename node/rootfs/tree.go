// Package rootfs turns layers of tar into the erofs image that a sandbox boots from.
//
// Layers come from strangers' registries and from guests. They are never unpacked:
// a Tree is only an index in memory, whose files point into the layers, and into the image
// that it started from. So no name or link in them can reach the host's files.
package rootfs

import (
	"bytes"
	"cmp"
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
	maxDepth = maxPath/2 + 1
	// maxIndexBytes bounds a Tree's memory, which allows about a million files.
	maxIndexBytes = 256 << 20
	inodeBytes    = 200
)

var errTooMany = errors.New("it has too many files: the limit is about a million")

// An inode is shared by its hard links. Only a directory ever changes.
type inode struct {
	mode     uint32 // with the type, as stat has it
	uid, gid uint32
	modified time.Time
	// number is the one that it has in the tree's stack, or zero if it is new or has changed.
	number uint64

	data       *io.SectionReader // of a file
	block      uint32            // where the stack has that, or zero
	capability string            // of a file: the value of security.capability
	target     string            // of a symbolic link

	// A directory has its listing in the stack until Tree.children has read that into entries.
	listing *io.SectionReader
	entries map[string]entry
	depth   int // of one from the stack
}

// An entry is a name in a directory. Its inode is nil if there is no such name.
type entry struct {
	*inode
	layer int // the last that has named it
}

func (n *inode) is(kind uint32) bool { return n != nil && n.mode&unix.S_IFMT == kind }

// A Tree is a filesystem. What it has been given to read from must stay open while it is used.
type Tree struct {
	root    *inode
	layer   int
	bytes   int // of memory, roughly
	version int

	stack  *Stack            // nil for a tree that started empty
	linked map[uint64]*inode // the stack's files that have several names, by number
	// removedFrom has the layers of the stack that hold the data of a file which has been removed.
	removedFrom map[int]bool
	err         error
}

// New returns an empty Tree.
func New() *Tree { return &Tree{root: newDirectory(0o755)} }

// Version rises with each change.
func (t *Tree) Version() int { return t.version }

// Clone returns a Tree with the same files, which changes on its own.
func (t *Tree) Clone() *Tree {
	clone := *t
	clone.root = t.root.clone()
	clone.linked = maps.Clone(t.linked)
	clone.removedFrom = maps.Clone(t.removedFrom)
	return &clone
}

func (n *inode) clone() *inode {
	if !n.is(unix.S_IFDIR) {
		return n
	}
	clone := *n
	clone.entries = maps.Clone(n.entries)
	for name, child := range n.entries {
		clone.entries[name] = entry{child.clone(), child.layer}
	}
	return &clone
}

func newDirectory(permissions uint32) *inode {
	return &inode{mode: unix.S_IFDIR | permissions, modified: time.Unix(0, 0), entries: map[string]entry{}}
}

// count books the memory of a name.
func (t *Tree) count(name string, n *inode) error {
	t.bytes += inodeBytes + len(name) + len(n.target)
	if t.bytes > maxIndexBytes {
		return errTooMany
	}
	return nil
}

// link gives n a name in a directory. A directory that replaces another keeps its files.
func (t *Tree) link(dir *inode, name string, n *inode) error {
	if err := t.count(name, n); err != nil {
		return err
	}
	if len(name) > maxName || len(n.target) > maxPath || strings.Contains(name+n.target, "\x00") {
		return errors.New("a name is too long, or has a NUL in it")
	}
	children := t.children(dir)
	if old := children[name]; old.is(unix.S_IFDIR) && n.is(unix.S_IFDIR) {
		n.entries = t.children(old.inode)
	} else if old.inode != nil && !old.is(n.mode&unix.S_IFMT) {
		t.noteRemoval(old.inode)
	}
	children[strings.Clone(name)] = entry{n, t.layer}
	dir.number = 0
	return nil
}

func (t *Tree) unlink(dir *inode, name string) {
	t.noteRemoval(t.children(dir)[name].inode)
	delete(dir.entries, name)
	dir.number = 0
}

func (t *Tree) noteRemoval(n *inode) {
	if n.block != 0 && n.data.Size() > 0 {
		t.removedFrom[t.stack.layerAt(int64(n.block)*blockSize)] = true
	}
	for _, child := range t.children(n) {
		t.noteRemoval(child.inode)
	}
}

// HasRemovedFrom reports whether one of the stack's layers has a file that has been removed from the tree.
func (t *Tree) HasRemovedFrom(layer int) bool { return t.removedFrom[layer] }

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
		case len(stack) >= maxDepth:
			return nil, unix.ENAMETOOLONG
		}
		n := t.children(dir)[part].inode
		switch {
		case n == nil && !create:
			return nil, cmp.Or(t.err, fs.ErrNotExist)
		case n == nil:
			n = newDirectory(0o755)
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
		case create && dir.entries[part].layer != t.layer:
			dir.entries[strings.Clone(part)] = entry{n, t.layer}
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
		for name := range t.children(n) {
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

// AddFile is WriteFile for a file of root's, whose data is read only when the tree is written.
func (t *Tree) AddFile(name string, data *io.SectionReader, permissions uint32) error {
	return t.put(name, NewFile(data, permissions, time.Unix(0, 0)).n)
}

// Symlink replaces whatever has that name.
func (t *Tree) Symlink(target, name string) error {
	return t.put(name, &inode{mode: unix.S_IFLNK | 0o777, modified: time.Unix(0, 0), target: target})
}

// Mkdir replaces anything but a directory, and gives that the attributes.
func (t *Tree) Mkdir(name string, a Attributes) error {
	dir := newDirectory(a.Permissions)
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
		n.entries = t.children(t.root)
		t.root = n
	default:
		err = errors.New("the root has to be a directory")
	}
	if err != nil {
		return fmt.Errorf("%.200q: %w", name, err)
	}
	return nil
}
