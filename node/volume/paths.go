package volume

import (
	"errors"
	"path"
	"slices"
	"strings"
	"syscall"

	"skerry.dev/skerry/proto/volumepb"
)

// maxSymlinks is Linux's.
const maxSymlinks = 40

// A pathEnd is where a path leads. Its inode is nil if only the last name is missing.
type pathEnd struct {
	dir  uint64 // 0 if the path does not end in a name
	name []byte
	*inode
}

// A walk says how a path is resolved.
type walk struct {
	// follow is for a symbolic link at the end. Those on the way always are.
	follow bool
	// parents, if not nil, makes the directories that are missing on the way.
	parents *volumepb.Make
}

// resolve finds nothing behind a symbolic link that leads out of the volume, as an
// absolute one does: that means a path of whichever sandbox reads it.
func (fl *files) resolve(text string, how walk) (at pathEnd, err error) {
	at.inode, err = fl.load(volumepb.Root)
	if err != nil {
		return at, err
	}
	names := namesOf(text)
	followed := 0
	for len(names) > 0 {
		name, here := names[0], at.inode
		names = names[1:]
		isLast := len(names) == 0
		at, err = fl.step(here, name)
		if errors.Is(err, errNoEntry) {
			if isLast {
				return at, nil
			}
			if how.parents != nil {
				at.inode, err = fl.make(at.dir, at.name, how.parents)
			}
		}
		switch {
		case err != nil:
			return at, err
		case !isSymlink(at.inode), isLast && !how.follow:
			continue
		case path.IsAbs(string(at.Target)):
			return at, syscall.ENOENT
		case followed == maxSymlinks:
			return at, syscall.ELOOP
		}
		names = append(namesOf(string(at.Target)), names...)
		at = pathEnd{inode: here}
		followed++
	}
	return at, fl.complete(at.inode)
}

// step goes from an inode to a name in it, or to its parent.
func (fl *files) step(here *inode, name string) (at pathEnd, err error) {
	switch {
	case name == ".." && here.Number == volumepb.Root:
		return at, syscall.ENOENT
	case !isDir(here):
		return at, syscall.ENOTDIR
	case name == "..":
		at.inode, err = fl.load(here.Parent)
		return at, err
	}
	at = pathEnd{dir: here.Number, name: []byte(name)}
	at.inode, err = fl.find(at.dir, at.name)
	return at, err
}

// existing is resolve, for a path that has to be there.
func (fl *files) existing(text string, how walk) (pathEnd, error) {
	at, err := fl.resolve(text, how)
	lacksName := err == nil && at.inode == nil
	if lacksName || errors.Is(err, syscall.ENOTDIR) {
		err = syscall.ENOENT
	}
	return at, err
}

func namesOf(text string) []string {
	return slices.DeleteFunc(strings.Split(text, "/"), func(name string) bool { return name == "" || name == "." })
}
